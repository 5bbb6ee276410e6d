//===- Interfaces.td - What passes ask of an op, whichever it is ----------===//

#ifndef ATLAS_INTERFACES_TD
#define ATLAS_INTERFACES_TD

include "mlir/IR/OpBase.td"

def Atlas_View : OpInterface<"ViewOpInterface"> {
  let cppNamespace = "::atlas";
  let description = [{
    Each element of the result is an element of the one operand, so a kernel
    computes the op by rewriting an index.
  }];
  let methods = [
    InterfaceMethod<"The operand's element that is element `index` of the result.",
                    "::atlas::Index", "getInputIndex",
                    (ins "::llvm::ArrayRef<::atlas::Expr>":$index)>
  ];
}

def Atlas_Rearrangement : OpInterface<"RearrangementOpInterface"> {
  let cppNamespace = "::atlas";
  let description = [{
    A view that keeps every element exactly once. An epilogue can absorb it, by
    storing each element elsewhere.
  }];
  let methods = [
    InterfaceMethod<"The inverse of `getInputIndex`.",
                    "::atlas::Index", "getResultIndex",
                    (ins "::llvm::ArrayRef<::atlas::Expr>":$index)>
  ];
}

def Atlas_Cost : OpInterface<"CostOpInterface"> {
  let cppNamespace = "::atlas";
  let description = [{
    The work that an op takes. Without this interface, views and ops with no
    operands are free, and any other op takes one instruction for each element.
  }];
  let methods = [
    InterfaceMethod<"The elements of an operand that go into one of the result.",
                    "int64_t", "getReadsPerElement", (ins), [{}], "return 1;">,
    InterfaceMethod<"Roughly the instructions for one element of the result.",
                    "int64_t", "getElementCost", (ins), [{}],
                    "return isView($_op) ? 0 : $_op.getReadsPerElement();">,
    InterfaceMethod<"At most how many elements of an operand are read at all.",
                    "::atlas::Expr", "getElementsRead", (ins "unsigned":$operand),
                    [{}], "return elementCount($_op->getOperand(operand));">,
    InterfaceMethod<"The multiplications and additions of a contraction.",
                    "::atlas::Expr", "getFlops", (ins), [{}], "return 0;">
  ];
  let extraTraitClassDeclaration = [{
    /// The element costs of a function such as `exp`, and of its fast form.
    static constexpr int64_t exactFunctionCost = 20, approximateFunctionCost = 6;
  }];
}

/// An op implements the methods of Atlas_Cost that it lists.
class Atlas_Costs<list<string> methods>
    : DeclareOpInterfaceMethods<Atlas_Cost, methods>;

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
