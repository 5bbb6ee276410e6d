//===- Narrowing.h - What guards imply of the inputs' dimensions ----------===//
//
// A guard that every run meets may say something simple of a dimension:
//
//   min(seq, 512) == seq          seq is at most 512
//   floordiv(h, 2) * 2 == h       h is a multiple of 2
//   total == past + seq           total is that sum
//
// Imported again with such dimensions, the model needs those guards no longer,
// and its sizes are short expressions that later passes see through. Each fact
// is proved, so the model takes the same inputs as before.
//
//===----------------------------------------------------------------------===//

#ifndef ATLAS_LIB_IMPORT_NARROWING_H
#define ATLAS_LIB_IMPORT_NARROWING_H

#include "lib/Analysis/Guards.h"
#include "lib/Import/Signature.h"

namespace atlas::importer {

class Narrowing {
public:
  /// Learns from `guards`, which are those of an import with what it knew
  /// so far. Returns whether they implied anything.
  bool learn(std::vector<Guard> guards, llvm::ArrayRef<Input> inputs);

  /// The type of an input, with its dimensions narrowed.
  mlir::Type typeOf(const Input &input) const;
  /// Its shape for the nodes that read it. A multiple of 32 is spelled
  /// `floordiv(h, 32) * 32`, so that its halves and its quarters are
  /// polynomials in one quotient.
  Shape shapeOf(const Input &input) const;

  /// The guards that keep those multiples, and those that tell, of a run that
  /// the narrowed types do not fit, which node is the reason.
  std::vector<Guard> guards(llvm::ArrayRef<Input> inputs) const;

private:
  class Solver;

  /// One step in narrowing the dimension `name`, and the guard that took it.
  struct Fact {
    enum Kind : uint8_t { Value, Min, Max, Divisor };
    Kind kind;
    std::string name;
    Guard cause;
  };

  Expr apply(const Expr &size) const;

  /// What each dimension that has changed stands for. Only here do dimensions
  /// have divisors.
  std::map<std::string, Expr> values;
  std::vector<Fact> facts;
};

/// The dimensions that are not worth stretching (see Broadcasting.h): those of
/// state and of attention's scores, all that `unstretched` ties to them, and
/// any crowd that it ties together.
Broadcasting::Names
rigidDimensions(mlir::func::FuncOp function, llvm::ArrayRef<Input> inputs,
                const std::set<Broadcasting::Names> &unstretched);

} // namespace atlas::importer

#endif // ATLAS_LIB_IMPORT_NARROWING_H
