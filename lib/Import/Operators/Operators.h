//===- Operators.h - The table of ONNX's operators ------------------------===//
//
// A converter builds one node's outputs from its inputs. Each file here holds
// one family, and ends with its rows of the table:
//
//   static Results softsign(const Node &node) {
//     Tensor x = node.input(0);
//     return x / (x.apply(UnaryKind::Abs) + 1);
//   }
//   OperatorTable activationOperators() { return {{"Softsign", softsign}}; }
//
// One converter serves every opset, and asks `node.version()` where they
// differ. An operator that isn't in the table falls back on ONNX's own
// definition of it, if it has one. docs/operators.md lists both kinds.
//
//===----------------------------------------------------------------------===//

#ifndef ATLAS_LIB_IMPORT_OPERATORS_H
#define ATLAS_LIB_IMPORT_OPERATORS_H

#include "lib/Frontend/Agreement.h"
#include "lib/Import/Node.h"

#include <functional>
#include <map>

namespace atlas::importer {

/// A node's outputs. It may hold more than the node names.
struct Results : Tensors {
  using SmallVector::SmallVector;
  Results(const Tensor &only) { push_back(only); }
};

using Converter = std::function<Results(const Node &)>;
using OperatorTable = std::map<llvm::StringRef, Converter>;

/// An activation that an attribute names.
struct Activation {
  llvm::StringRef name;
  /// Selu's gamma is `beta`, and Clip's bounds are both.
  double alpha = 0, beta = 0;

  Tensor apply(const Tensor &x) const;
};

/// Null if the table has no such operator.
const Converter *findConverter(llvm::StringRef name);
/// The first result that the operator `name` has for the inputs and attributes
/// of `node`.
Tensor convertAs(llvm::StringRef name, const Node &node);

/// The position of the first or `last` Max or Min along `axis`, which stays,
/// with extent 1. A NaN counts as the extreme.
Tensor argExtreme(const Tensor &x, ReduceKind kind, int64_t axis, bool last);
/// The slices of `x` at `coordinates`, which are of its first axes and
/// broadcast together.
Tensor gatherAt(const Tensor &x, llvm::ArrayRef<Tensor> coordinates);
/// Indices as i64, where the negative ones counted from the end. One that is
/// out of range fails the run.
Tensor checkedIndices(const Tensor &indices, const Expr &extent);
/// Refuses the model, or fails the run, where `indices` are longer than `data`
/// along `axis`.
void requireWithin(const Tensor &indices, const Tensor &data, int64_t axis);
/// `cache` with `update` written along `axis`, from each batch's own start.
Tensor overwrite(const Tensor &cache, const Tensor &update,
                 const Tensor &starts, int64_t axis, bool wraps = false);
/// `x`, cut along `axis` into `parts`, which must add up to it.
Results splitInto(const Tensor &x, int64_t axis, Sizes parts);
/// The sum or the product of each element and all before it.
Tensor runningTotal(ReduceKind kind, const Tensor &x, int64_t axis);
/// From [batch, tokens, heads * features] to [batch, heads, tokens, features],
/// and back.
Tensor splitHeads(const Tensor &x, int64_t heads);
Tensor mergeHeads(const Tensor &x);
/// Keys or values, with a head for each of the queries' `heads`.
Tensor shareHeads(const Tensor &x, const Expr &heads);
/// These compute in the type of `x`, which should be f32 or f64.
Tensor softmaxOver(const Tensor &x, Axes axes);
Tensor logSoftmaxOver(const Tensor &x, Axes axes);
/// Gelu's approximation by tanh.
Tensor tanhGelu(const Tensor &x);
/// Keys' cubic with the coefficient `a`, at a distance of `d`.
Tensor cubicWeight(const Tensor &d, double a);
/// A convolution in ONNX's layout, by the attributes of `node`, with `fill` in
/// the padding. It accumulates in `element`.
Tensor convolve(const Node &node, const Tensor &x, const Tensor &filter,
                const Tensor &fill, mlir::Type element);
/// The sum of each window that the attributes of `node`, a pool, lay over its
/// first input.
Tensor sumWindows(const Node &node);
/// The input `index`, which must be a matrix, transposed if the attribute
/// `transposed` is set.
Tensor gemmOperand(const Node &node, size_t index, llvm::StringRef transposed);
/// The int32 product of two matrices of codes, less their zero points, which
/// broadcast against them.
Tensor multiplyCodes(const Tensor &lhs, const std::optional<Tensor> &lhsZero,
                     const Tensor &rhs, const std::optional<Tensor> &rhsZero);
/// Such a product times the scales of its operands, in the type of the second.
Tensor scaledSums(const Tensor &sums, const Tensor &lhsScale,
                  const Tensor &rhsScale);
/// The weights whose codes, of 2, 4 or 8 `bits`, fill each row of `bytes`. The
/// scales are [rows, blocks]. Integer zero points are packed like the codes,
/// and are the middle code by default.
Tensor dequantizePacked(const Tensor &bytes, const Tensor &scales,
                        const std::optional<Tensor> &zeroPoints, int64_t bits);
/// The codes, scale and zero point that DynamicQuantizeLinear gives.
Results quantizeDynamically(const Tensor &x);
/// Where both operands were dequantised from 8 bits, their product or
/// convolution computed in integers. Either matrix may be transposed.
std::optional<Tensor> quantizedProduct(const Tensor &lhs, const Tensor &rhs);
std::optional<Tensor> quantizedConv(const Node &node);

OperatorTable activationOperators();
OperatorTable attentionOperators();
OperatorTable bitOperators();
OperatorTable blockedOperators();
OperatorTable constantOperators();
OperatorTable contractionOperators();
OperatorTable convolutionOperators();
OperatorTable detectionOperators();
OperatorTable elementwiseOperators();
OperatorTable expertOperators();
OperatorTable extensionOperators();
OperatorTable fusedOperators();
OperatorTable gridSampleOperators();
OperatorTable indexingOperators();
OperatorTable integerProductOperators();
OperatorTable legacyOperators();
OperatorTable lossOperators();
OperatorTable nGramOperators();
OperatorTable normalizationOperators();
OperatorTable poolOperators();
OperatorTable qLinearOperators();
OperatorTable quantizationOperators();
OperatorTable randomOperators();
OperatorTable recurrentOperators();
OperatorTable reductionOperators();
OperatorTable resizeOperators();
OperatorTable scatterOperators();
OperatorTable sequenceOperators();
OperatorTable shapeOperators();
OperatorTable signalOperators();
OperatorTable sortingOperators();
OperatorTable transformerOperators();

} // namespace atlas::importer

#endif // ATLAS_LIB_IMPORT_OPERATORS_H
