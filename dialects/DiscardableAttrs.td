//===- DiscardableAttrs.td - The atlas.* attributes -----------------------===//
//
// The attributes that the dialect puts on modules, functions and ops, beside those
// that an op declares. The verifier refuses any `atlas.*` name that isn't here.
// lib/Dialect/DiscardableAttrs.h has the names for C++.
//
//===----------------------------------------------------------------------===//

#ifndef ATLAS_DISCARDABLE_ATTRS_TD
#define ATLAS_DISCARDABLE_ATTRS_TD

include "AtlasDialect.td"
include "llvm/TableGen/SearchableTable.td"

/// `on` lists where it may be: the names of ops, "argument" and "result".
class DiscardableAttr<string mnemonic, Attr type, list<string> on, string text>
    : AttrConstraint<type.predicate, type.summary, "isValid" # NAME> {
  string name = "atlas." # mnemonic;
  string places = !interleave(on, ", ");
  string meaning = text;
}

def DiscardableAttrTable : GenericTable {
  let FilterClass = "DiscardableAttr";
  let Fields = ["name", "places", "summary", "cppFunctionName"];
  string TypeOf_cppFunctionName = "code";
}

defvar Atlas_Count = ConfinedAttr<I64Attr, [IntNonNegative]>;
def Atlas_Guard : Attr<CPred<"::atlas::isGuard($_self)">>;
defvar Atlas_Guards = TypedArrayAttrBase<Atlas_Guard,
    "list of dictionaries, each with a node, a relation and two sizes">;

//===----------------------------------------------------------------------===//
// The model
//===----------------------------------------------------------------------===//

def Nodes : DiscardableAttr<"nodes", Atlas_Count, ["builtin.module"],
    "The number of nodes in the model">;
def Files : DiscardableAttr<"files", StrArrayAttr, ["builtin.module"],
    "The other files that the importer read">;
def Name : DiscardableAttr<"name", StrAttr, ["argument", "result", "func.call"],
    "An input's or an output's name; in generated code, a variable's">;
def Guards : DiscardableAttr<"guards", Atlas_Guards,
    ["func.func", "atlas.yield", "atlas.read_size", "atlas.if", "atlas.loop"],
    "What the model needs of its sizes. The host checks it before the run, on entry to the yield's region, or after the op">;
def KeepFp32 : DiscardableAttr<"keep_fp32", StrArrayAttr, ["func.func"],
    "The nodes that stay in `f32` at every precision">;
def Weight : DiscardableAttr<"weight", UnitAttr, ["argument"],
    "The input is one of the model's weights, which may differ in every run. That changes only how it is scheduled">;
def Unfused : DiscardableAttr<"unfused", UnitAttr, ["func.func"],
    "Asks for a segment for each of the model's nodes">;
def Contract : DiscardableAttr<"contract", UnitAttr, ["atlas.binary"],
    "This addition and the product on its left may be one fused multiply-add">;

//===----------------------------------------------------------------------===//
// State
//===----------------------------------------------------------------------===//

def Replaces : DiscardableAttr<"replaces", Atlas_Count, ["result"],
    "The result is the value of this argument in the next run">;
def Initial : DiscardableAttr<"initial", ElementsAttr, ["argument"],
    "The state's first value, if that isn't zeros">;
def Random : DiscardableAttr<"random", UnitAttr, ["argument"],
    "The state is a scalar `i64`, whose first value the runtime draws at random">;
def GrowingAxis : DiscardableAttr<"growing_axis", Atlas_Count, ["result"],
    "The state grows in place, along this axis of the model's, which is stored first">;

//===----------------------------------------------------------------------===//
// The plan
//===----------------------------------------------------------------------===//

def Guarded : DiscardableAttr<"guarded", UnitAttr, ["func.func"],
    "Another plan takes the runs that fail this one's guards, so its kernels may assume that open sizes are modest">;
def Workspace : DiscardableAttr<"workspace", Atlas_Count, ["func.func"],
    "The bytes of the workspace">;
def WorkspaceBound : DiscardableAttr<"workspace_bound", Atlas_Count,
    ["func.func"], "The most bytes that are live at once, in the launches' order">;
def State : DiscardableAttr<"state", Atlas_Count, ["func.func"],
    "The bytes of the kernels' counters, which are kept between runs">;

#endif // ATLAS_DISCARDABLE_ATTRS_TD
