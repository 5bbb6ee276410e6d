//===- RecurrentOps.td - A recurrent layer's sweep ------------------------===//
//
// A part of AtlasOps.td.
//
//===----------------------------------------------------------------------===//

#ifndef ATLAS_RECURRENT_OPS_TD
#define ATLAS_RECURRENT_OPS_TD

def Atlas_RecurrenceOp : Atlas_Op<"recurrence",
    [Atlas_OwnKernel, Atlas_Costs<["getFlops"]>, IsolatedFromAbove]> {
  let summary = "Every step of a recurrent layer, in each of its directions";
  let description = [{
    There are T steps, B sequences, D directions, G gates and H hidden units. The
    weights are `[D, G, H, H]`, of `f32`, `f16` or `bf16`. The `inputs` are the
    initial states, `[1, B, D, H]` of `f32`, and then any extras, `[T, B, D, H]`,
    such as the projections of the layer's input. A direction that is `reversed`
    takes its steps from last to first.

    A step applies each of the `cells` in turn. A cell takes a product for each
    gate, the states, and the step's slices of the extras, and yields the next
    states. Unit i of a product sums row i of the gate's weights times the first
    state, which is rounded to their type. `tf32` is as for `atlas.matmul`. A cell's
    values are `[1, B, D, H]`, and it holds only elementwise ops and broadcast
    scalar constants.

    The results are the first state after each step, `[T, B, D, H]`, and the last
    value of each state.

    ```mlir
    %all, %last = atlas.recurrence %w, %h0, %x {reversed = array<i1: false>}
        : (tensor<1x1x8x8xf16>, tensor<1x2x1x8xf32>, tensor<5x2x1x8xf32>)
        -> (tensor<5x2x1x8xf32>, tensor<1x2x1x8xf32>) {
    ^bb0(%product: tensor<1x2x1x8xf32>, %h: tensor<1x2x1x8xf32>,
         %extra: tensor<1x2x1x8xf32>):
      %sum = atlas.binary add %product, %extra : tensor<1x2x1x8xf32>
      %next = atlas.unary tanh %sum : tensor<1x2x1x8xf32>
      atlas.yield %next : tensor<1x2x1x8xf32>
    }
    ```
  }];
  let arguments = (ins Atlas_Tensor:$weights, Variadic<Atlas_Tensor>:$inputs,
                       DenseBoolArrayAttr:$reversed, UnitAttr:$tf32);
  let results = (outs Atlas_Tensor:$history, Variadic<Atlas_Tensor>:$last);
  let regions = (region VariadicRegion<SizedRegion<1>>:$cells);
  let assemblyFormat =
      "operands attr-dict `:` functional-type(operands, results) $cells";
  let hasRegionVerifier = 1;
  let extraClassDeclaration = [{
    /// T, B, D, G and H.
    Expr getSteps() { return shapeOf(getHistory())[0]; }
    Expr getBatch() { return shapeOf(getHistory())[1]; }
    int64_t getDirections() { return shapeOf(getWeights())[0].constantTerm(); }
    int64_t getGates() { return shapeOf(getWeights())[1].constantTerm(); }
    int64_t getUnits() { return shapeOf(getWeights())[2].constantTerm(); }

    ::mlir::OperandRange getInitial() {
      return getInputs().take_front(getLast().size());
    }
    ::mlir::OperandRange getExtras() {
      return getInputs().drop_front(getLast().size());
    }
  }];
}

#endif // ATLAS_RECURRENT_OPS_TD
