//===- AtlasDialect.td - The dialect, its types and attributes ------------===//

#ifndef ATLAS_DIALECT_TD
#define ATLAS_DIALECT_TD

include "mlir/IR/AttrTypeBase.td"
include "mlir/IR/EnumAttr.td"
include "mlir/IR/OpBase.td"
include "mlir/IR/TensorEncoding.td"

def Atlas_Dialect : Dialect {
  let name = "atlas";
  let cppNamespace = "::atlas";
  let summary = "Tensor programs, from import to launch plan";
  let description = [{
    Every op is a pure function of ranked tensors, but for failing the run on bad
    data. Nothing broadcasts implicitly. Signless integers are signed; `i1` is
    Boolean.

    Arithmetic on `f16` and `bf16` is done in `f32`. A value is rounded to its
    type where it is stored, feeds a tensor core, or is the result of an
    `atlas.cast` that isn't `relaxed`. If one kernel stores it for another, all its
    readers get the rounded number. No product is contracted into a later sum.
  }];
  let useDefaultAttributePrinterParser = 1;
  let hasOperationAttrVerify = 1;
  let hasRegionArgAttrVerify = 1;
  let hasRegionResultAttrVerify = 1;
  let extraClassDeclaration = [{
  private:
    void addControlOps();
  }];
}

def Atlas_Tensor : Type<CPred<"::atlas::isValidTensor($_self)">,
    "ranked tensor of a supported element type, with an #atlas.sizes if dynamic",
    "::mlir::RankedTensorType">;

//===----------------------------------------------------------------------===//
// Attributes
//===----------------------------------------------------------------------===//

class Atlas_Attr<string name, string spelling>
    : AttrDef<Atlas_Dialect, name> {
  let mnemonic = spelling;
}

// An attribute owns its expressions. A copy in the context's arena, which is
// what an ArrayRefParameter gets, would never release their terms.
defvar Atlas_Exprs = "::llvm::ArrayRef<::atlas::Expr>";
def Atlas_ExprListParameter
    : AttrParameter<"::atlas::Shape", "expressions", Atlas_Exprs>;

def Atlas_SizesAttr : Atlas_Attr<"Sizes", "sizes"> {
  let summary = "A list of size expressions";
  let description = [{
    A tensor with dynamic extents has all its extents in this attribute, as its
    encoding. Each named dimension carries its range, as `[min:max]`. A divisor and
    a hint may follow: `seq[32:512:32@128]` is a multiple of 32 from 32 to 512, and
    costs are estimated where it is 128. A run with any other value is refused.

    ```mlir
    tensor<?x768xf16, #atlas.sizes<"batch[1:32] * 128, 768">>
    ```
  }];
  let parameters = (ins Atlas_ExprListParameter:$values);
  let skipDefaultBuilders = 1;
  let builders = [AttrBuilder<(ins Atlas_Exprs:$values), [{
    return $_get($_ctxt, Shape(values));
  }]>];
  let hasCustomAssemblyFormat = 1;
}

def Atlas_MapAttr : Atlas_Attr<"Map", "map"> {
  let summary = "An index as a function of the points of a domain";
  let description = [{
    The variable `d<i>` ranges over extent i of the domain.

    ```mlir
    #atlas.map<"128, 768 -> floordiv(d1, 64), d0, mod(d1, 64)">
    ```
  }];
  let parameters = (ins Atlas_ExprListParameter:$domain,
                        Atlas_ExprListParameter:$index);
  let skipDefaultBuilders = 1;
  let builders = [AttrBuilder<(ins Atlas_Exprs:$domain, Atlas_Exprs:$index), [{
    return $_get($_ctxt, Shape(domain), Index(index));
  }]>];
  let hasCustomAssemblyFormat = 1;
}

def Atlas_MapsAttr : TypedArrayAttrBase<Atlas_MapAttr, "index maps">;

def Atlas_ScheduleAttr : Atlas_Attr<"Schedule", "schedule"> {
  let summary = "How a fusion is computed";
  let description = [{
    The name of a kernel family, and the integer fields of its schedule. A field
    that the family lacks is an error.

    ```mlir
    #atlas.schedule<"loop" {threads = 256, vector = 8}>
    ```
  }];
  let parameters = (ins StringRefParameter<>:$family,
                        "::mlir::DictionaryAttr":$parameters);
  let hasCustomAssemblyFormat = 1;
  let extraClassDeclaration = [{
    using Parameter = std::pair<::llvm::StringRef, int64_t>;
    static ScheduleAttr get(::mlir::MLIRContext *context,
                            ::llvm::StringRef family,
                            ::llvm::ArrayRef<Parameter> parameters);
    /// The parameter's value; 0 if it is absent.
    int64_t operator[](::llvm::StringRef name) const;
  }];
}

//===----------------------------------------------------------------------===//
// Enumerations
//===----------------------------------------------------------------------===//

/// An enumeration whose cases are spelled in lower case.
class Atlas_Enum<string name, string summary, list<string> cases>
    : I32EnumAttr<name, summary, !foreach(i, !range(cases),
        I32EnumAttrCase<cases[i], i, !tolower(cases[i])>)> {
  let cppNamespace = "::atlas";
}

def Atlas_UnaryKind : Atlas_Enum<"UnaryKind", "unary function", [
  "Neg", "Abs", "Not", "Floor", "Ceil", "Round", "Sqrt", "Rsqrt", "Exp", "Log",
  "Expm1", "Log1p", "Sin", "Cos", "Tan", "Asin", "Acos", "Atan", "Sinh", "Cosh",
  "Tanh", "Asinh", "Acosh", "Atanh", "Erf", "Sigmoid", "Gelu"]>;

def Atlas_BinaryKind : Atlas_Enum<"BinaryKind", "binary function", [
  "Add", "Sub", "Mul", "Div", "Rem", "Pow", "Max", "Min", "And", "Or", "Xor",
  "Shl", "Shr"]>;

def Atlas_CompareKind : Atlas_Enum<"CompareKind", "comparison", [
  "Eq", "Ne", "Lt", "Le", "Gt", "Ge"]>;

def Atlas_ReduceKind : Atlas_Enum<"ReduceKind", "reduction", [
  "Sum", "Prod", "Max", "Min"]>;

def Atlas_Scope : Atlas_Enum<"Scope", "group of threads that share a value", [
  "Thread", "Block", "Cluster"]>;

def Atlas_BufferKind : Atlas_Enum<"BufferKind", "kind of buffer", [
  "Output", "Workspace", "State", "Error"]>;

def Atlas_BufferAttr : Atlas_Attr<"Buffer", "buffer"> {
  let summary = "Where the plan puts a tensor";
  let description = [{
    One of the function's outputs, a byte offset in the workspace or in the
    state, or the run's error word.

    ```mlir
    #atlas.buffer<workspace 4096>
    ```
  }];
  let parameters = (ins EnumParameter<Atlas_BufferKind>:$kind,
                        "int64_t":$position);
  let assemblyFormat = "`<` $kind $position `>`";
}

#endif // ATLAS_DIALECT_TD
