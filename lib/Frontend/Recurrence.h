//===- Recurrence.h - Building a recurrent layer's sweep ------------------===//
//
// A converter describes a layer by its cells, which it writes as functions:
//
//   Recurrence rnn{.steps = t, .reversed = {false}, .initial = {h},
//                  .extras = {projections}};
//   rnn.cells.push_back([](const CellInputs &in) {
//     return Tensors{(in.products[0] + in.extras[0]).apply(UnaryKind::Tanh)};
//   });
//   Tensors results = rnn.sweep(weights);
//
// The terms, and the shapes in T, B, D, G and H, are those of
// `atlas.recurrence`.
//
//===----------------------------------------------------------------------===//

#ifndef ATLAS_LIB_FRONTEND_RECURRENCE_H
#define ATLAS_LIB_FRONTEND_RECURRENCE_H

#include "lib/Frontend/Tensor.h"

#include <functional>

namespace atlas::importer {

/// These have one shape, and none is a 16-bit float.
struct CellInputs {
  Tensors products, states, extras;
};

struct Recurrence {
  /// Gives the next states, by elementwise ops on its inputs and on numbers.
  using Cell = std::function<Tensors(const CellInputs &)>;
  /// The [B, G * H] products of one direction's [B, H] state.
  using Product = llvm::function_ref<Tensor(int64_t direction, const Tensor &)>;

  /// The history of the first state, and then the last value of each.
  Tensors sweep(const Tensor &weights) const;
  /// The same for products that are no plain matmul, a step at a time.
  Tensors sweep(int64_t gates, Product multiply) const;

  Expr steps;
  llvm::SmallVector<bool, 2> reversed;
  /// The states are no 16-bit floats. The extras broadcast to [T, B, D, H].
  Tensors initial, extras;
  llvm::SmallVector<Cell, 2> cells;
};

} // namespace atlas::importer

#endif // ATLAS_LIB_FRONTEND_RECURRENCE_H
