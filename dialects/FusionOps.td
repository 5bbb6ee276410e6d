//===- FusionOps.td - Launches and their stages ---------------------------===//
//
// Included by AtlasOps.td.
//
//===----------------------------------------------------------------------===//

#ifndef ATLAS_FUSION_OPS_TD
#define ATLAS_FUSION_OPS_TD

def Atlas_FusionOp : Atlas_Op<"fusion",
    [IsolatedFromAbove, SingleBlock, Atlas_Stage], [RecursiveMemoryEffects]> {
  let summary = "The work of one launch";
  let description = [{
    The body computes the results from the inputs, and stores nothing else. It
    holds a graph of `atlas.stage` ops. Most fusions have just one stage, and hold
    its ops and its `maps` directly.

    A result may be tied to an operand of its type, and then overwrites that
    operand's buffer. `tied_operands` has the operand's position for each result,
    or -1. A fusion with an `atlas.scatter` must tie its result to the op's data,
    which nothing else in it reads. Any other with a tie must be a plain loop, in
    which the operand leads through elementwise ops to that result alone.

    A fusion of the `prelude` works on weights alone. It ends before any reader of
    its results starts, so those may load them as they would constants.

    Tiling adds the `schedule`, and the global memory that its kernel needs
    besides the tensors: `scratch_bytes`, which start uninitialised, and
    `counter_bytes`, which are zero before and after each launch. Planning adds
    `buffers`, the places of the results and then of those two, and `after`, the
    positions of the earlier fusions that must finish first.

    ```mlir
    %y = atlas.fusion %x {maps = [#atlas.map<"8 -> d0">]}
        : (tensor<8xf32>) -> tensor<8xf32> {
    ^bb0(%in: tensor<8xf32>):
      %e = atlas.unary exp %in : tensor<8xf32>
      atlas.yield %e : tensor<8xf32>
    }
    ```
  }];
  let arguments = (ins Variadic<Atlas_Tensor>:$inputs,
      DefaultValuedOptionalAttr<Atlas_MapsAttr, "{}">:$maps,
      OptionalAttr<DenseI64ArrayAttr>:$tied_operands,
      UnitAttr:$prelude,
      OptionalAttr<Atlas_ScheduleAttr>:$schedule,
      DefaultValuedOptionalAttr<ConfinedAttr<I64Attr, [IntNonNegative]>, "0">
          :$scratch_bytes,
      DefaultValuedOptionalAttr<ConfinedAttr<I64Attr, [IntNonNegative]>, "0">
          :$counter_bytes,
      OptionalAttr<TypedArrayAttrBase<Atlas_BufferAttr, "buffers">>:$buffers,
      OptionalAttr<DenseI64ArrayAttr>:$after);
  let results = (outs Variadic<Atlas_Tensor>:$results);
  let regions = (region SizedRegion<1>:$region);
  let assemblyFormat =
      "$inputs attr-dict `:` functional-type($inputs, $results) $region";
  let hasVerifier = 0;
  let hasRegionVerifier = 1;
  let extraClassDeclaration = [{
    /// Whether the body holds `atlas.stage` ops. If so, the fusion has no domain
    /// or anchor of its own.
    bool hasStageOps();
    /// The operand whose buffer `result` takes, or null.
    ::mlir::OpOperand *getTiedOperand(unsigned result);
    /// Checks `tied_operands`, once the body is known to fit the fusion.
    ::llvm::LogicalResult verifyTiedOperands();
  }];
}

def Atlas_StageOp : Atlas_Op<"stage",
    [HasParent<"FusionOp">, SingleBlock, NoRegionArguments, Atlas_Stage],
    [RecursiveMemoryEffects]> {
  let summary = "The part of a fusion that has one domain";
  let description = [{
    A stage has one anchor or one set of like reductions, with elementwise work
    before and after. It reads its fusion's arguments and the results of earlier
    stages. Stages with no path between them are independent.

    A kernel visits each point of the stage's domain: the first result of its
    anchor or of an op that owns its kernel, if it has one, else the input of its
    reductions if it has any, else any shape with as many elements as each result.
    `maps` says which element of each result is written at a point. That element
    needs that op's value, or a reduction's, at that same point alone. A stage with
    an `atlas.custom` or an `atlas.scatter` yields just that op's results. One with
    `atlas.assert`s yields just the first one's result, and computes nothing but
    their conditions.

    A stage that later ones read says where its results live meanwhile: in the
    registers of a `thread`, in a `block`, or in a `cluster` of blocks. Only what
    the fusion yields is stored in global memory.

    ```mlir
    %y = atlas.fusion %x, %w : (tensor<64x32xf16>, tensor<32x16xf16>) -> tensor<64xf16> {
    ^bb0(%a: tensor<64x32xf16>, %b: tensor<32x16xf16>):
      %h = atlas.stage thread {maps = [#atlas.map<"64, 16 -> d0, d1">]} : tensor<64x16xf16> {
        %p = atlas.matmul %a, %b : (tensor<64x32xf16>, tensor<32x16xf16>) -> tensor<64x16xf16>
        atlas.yield %p : tensor<64x16xf16>
      }
      %m = atlas.stage {maps = [#atlas.map<"64, 16 -> d0">]} : tensor<64xf16> {
        %r = atlas.reduce max %h [1] : (tensor<64x16xf16>) -> tensor<64xf16>
        atlas.yield %r : tensor<64xf16>
      }
      atlas.yield %m : tensor<64xf16>
    }
    ```
  }];
  let arguments = (ins OptionalAttr<Atlas_Scope>:$scope, Atlas_MapsAttr:$maps);
  let results = (outs Variadic<Atlas_Tensor>:$results);
  let regions = (region SizedRegion<1>:$region);
  let assemblyFormat = "($scope^)? attr-dict `:` type($results) $region";
  let hasVerifier = 0;
  let hasRegionVerifier = 1;
}

#endif // ATLAS_FUSION_OPS_TD
