//===- Guards.h - Saying what a node needs of its sizes -------------------===//
//
// Each function here makes the runs that reach the node being imported fail
// unless two sizes are related so. The host checks that, with no wait for the
// device; see lib/Analysis/Guards.h. What always holds costs nothing, and what
// never does is refused.
//
//   checkMultiple(graph, x.extent(-1), 2, {"cannot halve {0} features"});
//
//===----------------------------------------------------------------------===//

#ifndef ATLAS_LIB_FRONTEND_GUARDS_H
#define ATLAS_LIB_FRONTEND_GUARDS_H

#include "lib/Analysis/Guards.h"
#include "lib/Frontend/Tensor.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"

namespace atlas::importer {

/// As Guard::need and Guard::isAssumed.
struct Need {
  std::string text;
  bool isAssumed = false;
};

void checkEqual(Graph &graph, const Expr &a, const Expr &b,
                const Need &need = {"needs {0} to equal {1}"});
void checkAtMost(Graph &graph, const Expr &a, const Expr &b,
                 const Need &need = {"needs {0} to be at most {1}"});
void checkMultiple(Graph &graph, const Expr &a, const Expr &factor,
                   const Need &need = {"needs {0} to be a multiple of {1}"});
void check(Graph &graph, Guard::Relation relation, const Expr &lhs,
           const Expr &rhs, const Need &need);

/// For a shape of the model's choosing: as checkShape, and no extent may be
/// negative in a run.
void checkExtents(Graph &graph, Sizes shape);
/// For a number that is about to be used: see Number::premises.
void checkPremises(Graph &graph, const Number &number);

/// False only if the ranks differ, or some pair of extents in every run.
bool mayBeEqual(Sizes a, Sizes b);

/// The guards so far that every run of `function` meets, and that only its
/// inputs' shapes decide.
std::vector<Guard> guardsAtStart(mlir::func::FuncOp function);

/// Finishes a function: moves each guard to the first point of its block where
/// its dimensions are known. `implied` go first on the function itself.
void placeGuards(mlir::func::FuncOp function,
                 llvm::ArrayRef<Guard> implied = {});

} // namespace atlas::importer

#endif // ATLAS_LIB_FRONTEND_GUARDS_H
