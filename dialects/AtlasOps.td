//===- AtlasOps.td - The operations of the dialect ------------------------===//

#ifndef ATLAS_OPS_TD
#define ATLAS_OPS_TD

include "AtlasDialect.td"
include "Interfaces.td"
include "mlir/IR/BuiltinAttributeInterfaces.td"
include "mlir/Interfaces/SideEffectInterfaces.td"

/// Each element of the result depends on the same element of each operand.
def Atlas_Elementwise : NativeOpTrait<"Elementwise"> {
  let cppNamespace = "::atlas::trait";
}
/// A contraction, around which a kernel is built. Its first result spans the
/// kernel's domain.
def Atlas_Anchor : NativeOpTrait<"Anchor"> {
  let cppNamespace = "::atlas::trait";
}

class Atlas_Op<string mnemonic, list<Trait> traits = [],
               list<Trait> effects = [Pure]>
    : Op<Atlas_Dialect, mnemonic, !listconcat(traits, effects)> {
  let results = (outs Atlas_Tensor:$result);
  let hasVerifier = 1;
  let assemblyFormat = "operands attr-dict `:` functional-type(operands, results)";
}

//===----------------------------------------------------------------------===//
// Sources
//===----------------------------------------------------------------------===//

def Atlas_ConstantOp : Atlas_Op<"constant", [AllTypesMatch<["value", "result"]>]> {
  let summary = "A tensor known at compile time";
  let description = [{
    Weights are `dense_resource`s, whose bytes stay outside the IR. There a
    Boolean takes one byte.

    ```mlir
    %w = atlas.constant dense_resource<weight> : tensor<784x256xf32>
    ```
  }];
  let arguments = (ins ElementsAttr:$value);
  let assemblyFormat = "attr-dict $value";
}

def Atlas_ParameterOp : Atlas_Op<"parameter"> {
  let summary = "A named weight that the caller can replace";
  let description = [{
    It has the same value throughout a run, and between replacements. So work on
    parameters alone is done ahead of the runs, but no rewrite may inspect the
    elements. `value` is what it holds until the first replacement. With none,
    the caller must set it before the first run. Its shape is static.

    ```mlir
    %w = atlas.parameter "fc.weight" {value = dense<1.0> : tensor<8x4xf32>}
        : tensor<8x4xf32>
    ```
  }];
  let arguments = (ins StrAttr:$name, OptionalAttr<ElementsAttr>:$value);
  let assemblyFormat = "$name attr-dict `:` type($result)";
}

def Atlas_IotaOp : Atlas_Op<"iota"> {
  let summary = "0, 1, 2...";
  let description = [{
    ```mlir
    %positions = atlas.iota : tensor<128xi64>
    ```
  }];
  let assemblyFormat = "attr-dict `:` type($result)";
}

def Atlas_SizeOp : Atlas_Op<"size"> {
  let summary = "A size expression as a scalar tensor";
  let description = [{
    ```mlir
    %n = atlas.size <"past[0:511] + 1"> : tensor<i64>
    ```
  }];
  let arguments = (ins Atlas_SizesAttr:$size);
  let assemblyFormat = "$size attr-dict `:` type($result)";
}

//===----------------------------------------------------------------------===//
// Elementwise ops
//===----------------------------------------------------------------------===//

def Atlas_UnaryOp : Atlas_Op<"unary",
    [Atlas_Elementwise, Atlas_Costs<["getElementCost"]>,
     AllTypesMatch<["input", "result"]>]> {
  let summary = "A function of one element";
  let description = [{
    `not` takes integers, `neg` and `abs` any number, and the others floats.
    `round` takes halves to the even neighbour. `gelu` is the exact form,
    x (1 + erf(x / sqrt 2)) / 2. An `approximate` op need only be as accurate as
    `f16`.

    ```mlir
    %y = atlas.unary exp %x : tensor<8xf32>
    ```
  }];
  let arguments = (ins Atlas_UnaryKind:$kind, Atlas_Tensor:$input,
                       UnitAttr:$approximate);
  let assemblyFormat = "$kind $input attr-dict `:` type($result)";
}

def Atlas_BinaryOp : Atlas_Op<"binary",
    [Atlas_Elementwise, Atlas_Costs<["getElementCost"]>,
     AllTypesMatch<["lhs", "rhs", "result"]>]> {
  let summary = "A function of two elements";
  let description = [{
    `max` and `min` propagate NaN. `div` truncates integers, and `rem` has the
    dividend's sign; an integer divisor of 0 fails the run. Integers wrap. A
    shift by the width or more shifts every bit out. `pow` takes floats, and the
    bit operations take integers. Booleans have `and`, `or` and `xor` alone.
    `approximate` is as for `atlas.unary`.

    ```mlir
    %z = atlas.binary add %x, %y : tensor<8xf32>
    ```
  }];
  let arguments = (ins Atlas_BinaryKind:$kind, Atlas_Tensor:$lhs,
                       Atlas_Tensor:$rhs, UnitAttr:$approximate);
  let assemblyFormat = "$kind $lhs `,` $rhs attr-dict `:` type($result)";
  let hasFolder = 1;
}

def Atlas_CompareOp : Atlas_Op<"compare",
    [Atlas_Elementwise, AllTypesMatch<["lhs", "rhs"]>,
     TypesMatchWith<"the result is Boolean", "lhs", "result",
                    "::atlas::asBoolean($_self)">]> {
  let summary = "A comparison of two elements";
  let description = [{
    Only `ne` holds for a NaN.

    ```mlir
    %nan = atlas.compare ne %x, %x : tensor<8xf32>
    ```
  }];
  let arguments = (ins Atlas_CompareKind:$kind, Atlas_Tensor:$lhs,
                       Atlas_Tensor:$rhs);
  let assemblyFormat = "$kind $lhs `,` $rhs attr-dict `:` type($lhs)";
  let hasVerifier = 0;
}

def Atlas_SelectOp : Atlas_Op<"select",
    [Atlas_Elementwise, AllTypesMatch<["onTrue", "onFalse", "result"]>,
     TypesMatchWith<"the condition is Boolean", "result", "condition",
                    "::atlas::asBoolean($_self)">]> {
  let summary = "One of two elements";
  let description = [{
    ```mlir
    %y = atlas.select %nan, %zero, %x : tensor<8xf32>
    ```
  }];
  let arguments = (ins Atlas_Tensor:$condition, Atlas_Tensor:$onTrue,
                       Atlas_Tensor:$onFalse);
  let assemblyFormat = "operands attr-dict `:` type($result)";
  let hasFolder = 1;
  let hasVerifier = 0;
}

def Atlas_CastOp : Atlas_Op<"cast", [Atlas_Elementwise]> {
  let summary = "A change of element type";
  let description = [{
    Floats truncate to integers and saturate (NaN gives 0), integers wrap, and
    all but zero is true. A `relaxed` cast between floats only says how the value
    would be stored: it may keep the precision that it has.

    ```mlir
    %h = atlas.cast %x {relaxed} : (tensor<8xf32>) -> tensor<8xf16>
    ```
  }];
  let arguments = (ins Atlas_Tensor:$input, UnitAttr:$relaxed);
  let hasFolder = 1;
}

def Atlas_BitcastOp : Atlas_Op<"bitcast", [Atlas_Elementwise]> {
  let summary = "The same bits as another element type";
  let description = [{
    The types have one width. Neither is Boolean, nor a 16-bit float, whose bits
    exist only where it is stored.

    ```mlir
    %bits = atlas.bitcast %x : (tensor<8xf32>) -> tensor<8xi32>
    ```
  }];
  let arguments = (ins Atlas_Tensor:$input);
}

//===----------------------------------------------------------------------===//
// Views
//===----------------------------------------------------------------------===//

class Atlas_ViewOp<string mnemonic, list<Trait> traits = []>
    : Atlas_Op<mnemonic, traits # [DeclareOpInterfaceMethods<Atlas_View>]> {
  let hasCanonicalizeMethod = 1;
  let hasFolder = 1;
}

def Atlas_ReshapeOp : Atlas_ViewOp<"reshape",
    [DeclareOpInterfaceMethods<Atlas_Rearrangement>]> {
  let summary = "The same elements, in row-major order, with another shape";
  let description = [{
    ```mlir
    %y = atlas.reshape %x : (tensor<2x6xf32>) -> tensor<3x4xf32>
    ```
  }];
  let arguments = (ins Atlas_Tensor:$input);
}

def Atlas_TransposeOp : Atlas_ViewOp<"transpose",
    [DeclareOpInterfaceMethods<Atlas_Rearrangement>]> {
  let summary = "A permutation of the axes";
  let description = [{
    Axis i of the result is axis `permutation[i]` of the input.

    ```mlir
    %y = atlas.transpose %x [1, 0] : (tensor<2x6xf32>) -> tensor<6x2xf32>
    ```
  }];
  let arguments = (ins Atlas_Tensor:$input, DenseI64ArrayAttr:$permutation);
  let assemblyFormat =
      "$input $permutation attr-dict `:` functional-type(operands, results)";
}

def Atlas_BroadcastOp : Atlas_ViewOp<"broadcast"> {
  let summary = "Repetition along new axes";
  let description = [{
    Axis i of the input is axis `axes[i]` of the result, with the same extent.
    `axes` increases.

    ```mlir
    %y = atlas.broadcast %bias [1] : (tensor<6xf32>) -> tensor<2x6xf32>
    ```
  }];
  let arguments = (ins Atlas_Tensor:$input, DenseI64ArrayAttr:$axes);
  let assemblyFormat =
      "$input $axes attr-dict `:` functional-type(operands, results)";
}

def Atlas_SliceOp : Atlas_ViewOp<"slice", [Atlas_Costs<["getElementsRead"]>]> {
  let summary = "An evenly spaced part";
  let description = [{
    Element i of the result is element `starts + i * steps` of the input. A step
    may be negative.

    ```mlir
    %y = atlas.slice %x from <"9"> by [-3] : (tensor<10xf32>) -> tensor<3xf32>
    ```
  }];
  let arguments = (ins Atlas_Tensor:$input, Atlas_SizesAttr:$starts,
                       DenseI64ArrayAttr:$steps);
  let assemblyFormat = [{
    $input `from` $starts `by` $steps attr-dict `:`
    functional-type(operands, results)
  }];
}

//===----------------------------------------------------------------------===//
// Data movement
//===----------------------------------------------------------------------===//

def Atlas_MaterializeOp : Atlas_Op<"materialize",
    [AllTypesMatch<["input", "result"]>]> {
  let summary = "The input, stored densely in row-major order";
  let description = [{
    Views cost nothing, and so change no layout. This op fixes one: for a
    constant, at compile time.

    ```mlir
    %packed = atlas.materialize %transposed : tensor<256x784xf32>
    ```
  }];
  let arguments = (ins Atlas_Tensor:$input);
  let assemblyFormat = "$input attr-dict `:` type($result)";
  let hasVerifier = 0;
}

def Atlas_PadOp : Atlas_Op<"pad"> {
  let summary = "A tensor set in a larger one";
  let description = [{
    Element i of the input lands at `low + i * steps`, if the result has that
    place. The scalar `fill` is everywhere else. Steps are positive.

    ```mlir
    %y = atlas.pad %x, %zero from <"1"> by [1]
        : (tensor<8xf32>, tensor<f32>) -> tensor<10xf32>
    ```
  }];
  let arguments = (ins Atlas_Tensor:$input, Atlas_Tensor:$fill,
                       Atlas_SizesAttr:$low, DenseI64ArrayAttr:$steps);
  let assemblyFormat = [{
    $input `,` $fill `from` $low `by` $steps attr-dict `:`
    functional-type(operands, results)
  }];
}

def Atlas_ConcatOp : Atlas_Op<"concat"> {
  let summary = "Tensors joined along an axis";
  let description = [{
    ```mlir
    %z = atlas.concat %x, %y {axis = 0}
        : (tensor<2xf32>, tensor<3xf32>) -> tensor<5xf32>
    ```
  }];
  let arguments = (ins Variadic<Atlas_Tensor>:$inputs, I64Attr:$axis);
}

def Atlas_AppendOp : Atlas_Op<"append"> {
  let summary = "A concatenation along the first axis, in place";
  let description = [{
    The result is tied to the input: it takes the input's buffer, and the launch
    that computes `rows` writes them straight to that buffer's end. So the op
    stays outside of fusions and has no launch, and the input keeps its value. The
    input's size is a multiple of 16 bytes.

    ```mlir
    %cache = atlas.append %past, %new
        : (tensor<7x8xf16>, tensor<1x8xf16>) -> tensor<8x8xf16>
    ```
  }];
  let arguments = (ins Atlas_Tensor:$input, Atlas_Tensor:$rows);
  let extraClassDeclaration = [{
    /// Every tensor starts at a multiple of this many bytes.
    static constexpr int64_t alignment = 16;
  }];
}

def Atlas_GatherOp : Atlas_Op<"gather", [Atlas_Costs<["getElementsRead"]>]> {
  let summary = "Slices picked by index";
  let description = [{
    The axes of `indices` take the place of `axis`. A negative index counts from
    the end. One that is still out of range fails the run, or with `clamp` is
    taken as the nearest that is in range.

    ```mlir
    %rows = atlas.gather %table, %ids {axis = 0}
        : (tensor<1000x64xf16>, tensor<7xi64>) -> tensor<7x64xf16>
    ```
  }];
  let arguments = (ins Atlas_Tensor:$input, Atlas_Tensor:$indices,
                       I64Attr:$axis, UnitAttr:$clamp);
}

def Atlas_SearchOp : Atlas_Op<"search", [Atlas_Costs<["getReadsPerElement"]>]> {
  let summary = "A binary search";
  let description = [{
    `[B..., N], [B..., M] -> [B..., M]`: how many elements of its row of `sorted`
    are less than each value, or with `inclusive` at most that. Both hold one
    type of integer. If a row isn't sorted, the count is still from 0 to N.

    ```mlir
    %n = atlas.search %sorted, %values
        : (tensor<2x100xi32>, tensor<2x7xi32>) -> tensor<2x7xi64>
    ```
  }];
  let arguments = (ins Atlas_Tensor:$sorted, Atlas_Tensor:$values,
                       UnitAttr:$inclusive);
}

def Atlas_DequantizeOp : Atlas_Op<"dequantize"> {
  let summary = "Weights that are stored in 4 or 8 bits";
  let description = [{
    Element k of a row of the `[N, K]` result is `(code - zero) * scale`. The
    codes are the quantised weights: unsigned, in `[N, K * bits / 8]` bytes, the
    low half of a byte first. The scales and zeros are `[N, G]`, each for K / G
    neighbours. They and the result are `f32`, `f16` or `bf16`. The op is never
    folded, so the weights stay quantised in memory.

    ```mlir
    %w = atlas.dequantize %codes, %scales, %zeros {bits = 4}
        : (tensor<16x32xui8>, tensor<16x2xf16>, tensor<16x2xf16>)
        -> tensor<16x64xf16>
    ```
  }];
  let arguments = (ins Atlas_Tensor:$codes, Atlas_Tensor:$scales,
                       Atlas_Tensor:$zeros, I64Attr:$bits);
  let extraClassDeclaration = [{
    /// K / G
    int64_t getBlockSize();
  }];
}

//===----------------------------------------------------------------------===//
// Reductions
//===----------------------------------------------------------------------===//

def Atlas_ReduceOp : Atlas_Op<"reduce"> {
  let summary = "A reduction that removes axes";
  let description = [{
    `axes` increases. Reducing nothing gives the identity: 0, 1, or the type's
    least or greatest value. Booleans have `max` and `min` alone.

    ```mlir
    %s = atlas.reduce sum %x [1] : (tensor<2x6xf32>) -> tensor<2xf32>
    ```
  }];
  let arguments = (ins Atlas_ReduceKind:$kind, Atlas_Tensor:$input,
                       DenseI64ArrayAttr:$axes);
  let assemblyFormat =
      "$kind $input $axes attr-dict `:` functional-type(operands, results)";
}

def Atlas_PoolOp : Atlas_Op<"pool", [Atlas_Costs<["getReadsPerElement"]>]> {
  let summary = "A reduction over a sliding window";
  let description = [{
    Element i of the result reduces the input's elements
    `i * strides - padding + j * dilations`, for each j below `window`, leaving
    out those that don't exist. The lists have an entry for every axis.

    ```mlir
    %y = atlas.pool max %x {window = array<i64: 3>, strides = array<i64: 2>,
        dilations = array<i64: 1>, padding = array<i64: 1>}
        : (tensor<8xf32>) -> tensor<4xf32>
    ```
  }];
  let arguments = (ins Atlas_ReduceKind:$kind, Atlas_Tensor:$input,
                       DenseI64ArrayAttr:$window, DenseI64ArrayAttr:$strides,
                       DenseI64ArrayAttr:$dilations, DenseI64ArrayAttr:$padding);
  let assemblyFormat =
      "$kind $input attr-dict `:` functional-type(operands, results)";
}

//===----------------------------------------------------------------------===//
// Contractions
//===----------------------------------------------------------------------===//

def Atlas_MatmulOp : Atlas_Op<"matmul",
    [Atlas_Anchor, Atlas_Costs<["getFlops"]>]> {
  let summary = "A matrix product";
  let description = [{
    `[B..., M, K] x [B..., K, N] -> [B..., M, N]`, or with one matrix on the
    right, `[M..., K] x [K, N] -> [M..., N]`. The operands share an element type;
    where it is a 16-bit float, the result may be `f32`, and where it is `i8`,
    `i32`. With `tf32`, `f32` operands may be cut to TF32. No choice of precision
    downcasts a `strict` product, or gives it `tf32`.

    ```mlir
    %y = atlas.matmul %x, %w
        : (tensor<4x8x16xf16>, tensor<16x32xf16>) -> tensor<4x8x32xf16>
    ```
  }];
  let arguments = (ins Atlas_Tensor:$lhs, Atlas_Tensor:$rhs, UnitAttr:$tf32,
                       UnitAttr:$strict);
}

def Atlas_ConvOp : Atlas_Op<"conv", [Atlas_Anchor, Atlas_Costs<["getFlops"]>]> {
  let summary = "A channels-last convolution";
  let description = [{
    The input is `[N, spatial..., C]`, the filter `[O, window..., C / groups]` and
    the result `[N, spatial..., O]`. The lists have an entry for each spatial
    axis. `padding` is the zeros before the first element; the result's extents
    imply those after the last. Types and `tf32` are as for `atlas.matmul`.

    Attributes may say that parts of the filter are zeros which the model doesn't
    have. A kernel may multiply by those, but must not let an infinity or a NaN
    pass through them. With `blocks`, each group's filter is that many blocks on a
    diagonal. With `subpixels`, a pixel's channels are those of a block of finer
    pixels, `[subpixels..., channels]`, and the filter ends after `fine_window` of
    those along each axis.

    ```mlir
    %y = atlas.conv %x, %w {strides = array<i64: 1, 1>,
        dilations = array<i64: 1, 1>, padding = array<i64: 1, 1>, groups = 1}
        : (tensor<1x8x8x16xf16>, tensor<32x3x3x16xf16>) -> tensor<1x8x8x32xf16>
    ```
  }];
  let arguments = (ins Atlas_Tensor:$input, Atlas_Tensor:$filter,
                       DenseI64ArrayAttr:$strides, DenseI64ArrayAttr:$dilations,
                       DenseI64ArrayAttr:$padding, I64Attr:$groups,
                       UnitAttr:$tf32, OptionalAttr<I64Attr>:$blocks,
                       OptionalAttr<DenseI64ArrayAttr>:$subpixels,
                       OptionalAttr<DenseI64ArrayAttr>:$fine_window);
}

def Atlas_AttentionOp : Atlas_Op<"attention",
    [Atlas_Anchor, Atlas_Costs<["getFlops"]>, IsolatedFromAbove]> {
  let summary = "Two chained products, whose middle matrix is never stored";
  let description = [{
    The query is `[B..., M, D]`, the key `[B..., N, D]`, the value `[B..., N, W]`
    and the result `[B..., M, W]`: the product of `[B..., M, N]` weights and the
    value. Types and `tf32` are as for `atlas.matmul`, less integers and `f64`.

    The scores are `scale` (which is positive) times the products of queries and
    keys, in `f32`; with `distances`, times their squared distances, which are
    summed from the differences. If there is a region, it takes those and the
    `extras`, and yields other scores. All of these are `[B..., M, N]`, and the
    region holds only elementwise ops and broadcast scalar constants.

    Without `softmax` the weights are the scores. With it they are the softmax of
    each row; where that is NaN, as when every score is minus infinity,
    `zero_undefined` makes the result's row zero. With a `diagonal`, row i leaves
    out the keys after `i + diagonal`.

    Two attributes change no result, but let a kernel do less. `key_mask` promises
    that the region only adds to the scores or selects among them, and treats each
    row like the last. `mask_diagonal` makes one exception: the keys after that
    diagonal get scores that weigh nothing beside an unmasked one.

    ```mlir
    %y = atlas.attention %q, %k, %v, %bias {scale = 0.125, softmax}
        : (tensor<4x8xf32>, tensor<6x8xf32>, tensor<6x2xf32>, tensor<4x6xf32>)
        -> tensor<4x2xf32> {
    ^bb0(%scores: tensor<4x6xf32>, %extra: tensor<4x6xf32>):
      %sum = atlas.binary add %scores, %extra : tensor<4x6xf32>
      atlas.yield %sum : tensor<4x6xf32>
    }
    ```
  }];
  let arguments = (ins Atlas_Tensor:$query, Atlas_Tensor:$key,
                       Atlas_Tensor:$value, Variadic<Atlas_Tensor>:$extras,
                       F64Attr:$scale, UnitAttr:$softmax,
                       UnitAttr:$zero_undefined,
                       OptionalAttr<Atlas_SizesAttr>:$diagonal, UnitAttr:$tf32,
                       UnitAttr:$distances, UnitAttr:$key_mask,
                       OptionalAttr<Atlas_SizesAttr>:$mask_diagonal);
  let regions = (region MaxSizedRegion<1>:$score);
  let assemblyFormat = [{
    operands attr-dict `:` functional-type(operands, results) ($score^)?
  }];
  let hasRegionVerifier = 1;
  let extraClassDeclaration = [{
    /// `[B..., M, N]`
    Shape getScoreShape();
    /// What the region yields; null if there is no region.
    ::mlir::Value getYieldedScore();
    /// The diagonal, if there is one.
    std::optional<Expr> getCausalOffset();
  }];
}

include "KernelOps.td"
include "RecurrentOps.td"
include "IrregularOps.td"
include "FusionOps.td"

def Atlas_YieldOp : Op<Atlas_Dialect, "yield", [Pure, Terminator]> {
  let summary = "The results of a region";
  let arguments = (ins Variadic<Atlas_Tensor>:$values);
  let assemblyFormat = "attr-dict ($values^ `:` type($values))?";
}

#endif // ATLAS_OPS_TD
