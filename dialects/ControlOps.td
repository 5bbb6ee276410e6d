//===- ControlOps.td - The operations that the host takes part in ---------===//

#ifndef ATLAS_CONTROL_OPS_TD
#define ATLAS_CONTROL_OPS_TD

include "AtlasDialect.td"
include "mlir/IR/SymbolInterfaces.td"

/// These ops run in the order of their block, since they may give a value to a
/// dimension that later types use.
class Atlas_ControlOp<string mnemonic, list<Trait> traits = []>
    : Op<Atlas_Dialect, mnemonic, traits>;

defvar Atlas_Buffers =
    OptionalAttr<TypedArrayAttrBase<Atlas_BufferAttr, "buffers">>;

def Atlas_ReadSizeOp : Atlas_ControlOp<"read_size"> {
  let summary = "Gives a dimension its value, from data";
  let description = [{
    The run fails if the value is outside the dimension's bounds.

    ```mlir
    atlas.read_size <"found[0:100]"> = %count : tensor<i64>
    ```
  }];
  let arguments = (ins Atlas_SizesAttr:$dimension, Atlas_Tensor:$value);
  let assemblyFormat = "$dimension `=` $value attr-dict `:` type($value)";
  let hasVerifier = 1;
}

def Atlas_CheckSizeOp : Atlas_ControlOp<"check_size"> {
  let summary = "Fails the run unless data agrees with a size";
  let description = [{
    ```mlir
    atlas.check_size <"seq[1:512]"> = %count : tensor<i64>
    ```
  }];
  let arguments = (ins Atlas_SizesAttr:$size, Atlas_Tensor:$value);
  let assemblyFormat = "$size `=` $value attr-dict `:` type($value)";
  let hasVerifier = 1;
}

def Atlas_IfOp : Atlas_ControlOp<"if"> {
  let summary = "Runs one of two regions";
  let description = [{
    Where the regions yield different extents, the result's extent is one of the
    dimensions that the op `defines`.

    ```mlir
    %y = atlas.if %c : (tensor<i1>) -> tensor<8xf32> {
      atlas.yield %a : tensor<8xf32>
    } else {
      atlas.yield %b : tensor<8xf32>
    }
    ```
  }];
  let arguments = (ins Atlas_Tensor:$condition,
                       OptionalAttr<Atlas_SizesAttr>:$defines);
  let results = (outs Variadic<Atlas_Tensor>:$results);
  let regions = (region SizedRegion<1>:$onTrue, SizedRegion<1>:$onFalse);
  let assemblyFormat = [{
    $condition attr-dict `:` functional-type(operands, results)
    $onTrue `else` $onFalse
  }];
  let hasRegionVerifier = 1;
}

def Atlas_LoopOp : Atlas_ControlOp<"loop"> {
  let summary = "Runs a region again and again";
  let description = [{
    The body's arguments are the loop's variables, which start as `initial`. It
    yields their next values, and then any number of slices. The results are the
    variables' last values, and then each slice's values along a new first axis.

    The loop ends after `trips` iterations, if that is given. A `conditional` one
    also ends when its first variable, a Boolean, is false. The results' new axis
    is then the dimension `count`; the run fails if the loop would pass its bound.

    An extent of a variable that changes from one iteration to the next is one of
    the dimensions that the op `defines`.

    ```mlir
    %last, %all = atlas.loop %x {trips = #atlas.sizes<"5">}
        : (tensor<8xf32>) -> (tensor<8xf32>, tensor<5x8xf32>) {
    ^bb0(%v: tensor<8xf32>):
      %next = atlas.binary add %v, %v : tensor<8xf32>
      atlas.yield %next, %v : tensor<8xf32>, tensor<8xf32>
    }
    ```
  }];
  let arguments = (ins Variadic<Atlas_Tensor>:$initial,
                       OptionalAttr<Atlas_SizesAttr>:$trips,
                       UnitAttr:$conditional,
                       OptionalAttr<Atlas_SizesAttr>:$count,
                       OptionalAttr<Atlas_SizesAttr>:$defines,
                       Atlas_Buffers:$buffers);
  let results = (outs Variadic<Atlas_Tensor>:$results);
  let regions = (region SizedRegion<1>:$body);
  let assemblyFormat =
      "$initial attr-dict `:` functional-type($initial, $results) $body";
  let hasRegionVerifier = 1;
}

class Atlas_CollectiveOp<string mnemonic> : Atlas_ControlOp<mnemonic> {
  let arguments = (ins Atlas_Tensor:$input, Atlas_Buffers:$buffers);
  let results = (outs Atlas_Tensor:$result);
  let assemblyFormat = "$input attr-dict `:` functional-type(operands, results)";
  let hasVerifier = 1;
}

def Atlas_AllReduceOp : Atlas_CollectiveOp<"all_reduce"> {
  let summary = "The sum of every rank's tensor";
  let description = [{
    The elements are `f32`, as partial sums always are.

    ```mlir
    %sum = atlas.all_reduce %part : (tensor<8xf32>) -> tensor<8xf32>
    ```
  }];
}

def Atlas_AllGatherOp : Atlas_CollectiveOp<"all_gather"> {
  let summary = "Every rank's tensor, along a new first axis";
  let description = [{
    ```mlir
    %all = atlas.all_gather %part : (tensor<8xf16>) -> tensor<4x8xf16>
    ```
  }];
}

def Atlas_SegmentOp : Atlas_ControlOp<"segment",
    [IsolatedFromAbove, NoTerminator, SingleBlock, SymbolTable]> {
  let summary = "Calls the straight-line function that it holds";
  let description = [{
    Planning adds `buffers`, the places of the results.

    ```mlir
    %y = atlas.segment %x : (tensor<8xf32>) -> tensor<8xf32> {
      func.func @segment(%in: tensor<8xf32>) -> tensor<8xf32> {
        %e = atlas.unary exp %in : tensor<8xf32>
        return %e : tensor<8xf32>
      }
    }
    ```
  }];
  let arguments = (ins Variadic<Atlas_Tensor>:$inputs, Atlas_Buffers:$buffers);
  let results = (outs Variadic<Atlas_Tensor>:$results);
  let regions = (region SizedRegion<1>:$region);
  let assemblyFormat =
      "$inputs attr-dict `:` functional-type($inputs, $results) $region";
  let hasRegionVerifier = 1;
  let extraClassDeclaration = [{
    ::mlir::func::FuncOp getFunction();
  }];
}

#endif // ATLAS_CONTROL_OPS_TD
