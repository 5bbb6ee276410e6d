//===- Interfaces.td - What passes ask of an op, whichever it is ----------===//

#ifndef ATLAS_INTERFACES_TD
#define ATLAS_INTERFACES_TD

include "mlir/IR/OpBase.td"

def Atlas_Stage : OpInterface<"Stage"> {
  let cppNamespace = "::atlas";
  let description = [{
    A body that is computed over one domain: an `atlas.stage`, or an
    `atlas.fusion` that holds its only stage's ops directly.
  }];
  let methods = [
    InterfaceMethod<"An #atlas.map for each result.",
                    "::mlir::ArrayAttr", "getMaps">
  ];
  let extraSharedClassDeclaration = [{
    ::llvm::ArrayRef<Expr> getDomain() {
      return ::llvm::cast<MapAttr>($_op.getMaps()[0]).getDomain();
    }
    /// The element of result `result` that is written at `point`.
    Index getResultIndex(unsigned result, ::llvm::ArrayRef<Expr> point) {
      return compose(::llvm::cast<MapAttr>($_op.getMaps()[result]).getIndex(),
                     point);
    }
    /// The body's values that become the results.
    ::mlir::OperandRange getYielded() {
      return $_op->getRegion(0).front().back().getOperands();
    }
    /// The body's last contraction, or null.
    ::mlir::Operation *getAnchor() {
      for (::mlir::Operation &op : ::llvm::reverse($_op->getRegion(0).front()))
        if (isAnchor(&op))
          return &op;
      return nullptr;
    }
  }];
  let extraClassDeclaration = [{
    ::mlir::Block *getBody() { return &(*this)->getRegion(0).front(); }
    template <typename Op> auto getOps() { return getBody()->getOps<Op>(); }
  }];
}

#endif // ATLAS_INTERFACES_TD
