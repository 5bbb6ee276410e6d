//===- IrregularOps.td - Scans, sorts and scatters ------------------------===//
//
// A part of AtlasOps.td. Front ends build the first three ops, and
// `expand-scatters` and `expand-sorts` make the last two of those.
//
//===----------------------------------------------------------------------===//

#ifndef ATLAS_IRREGULAR_OPS_TD
#define ATLAS_IRREGULAR_OPS_TD

def Atlas_ScanOp : Atlas_Op<"scan",
    [Atlas_OwnKernel, AllTypesMatch<["input", "result"]>]> {
  let summary = "Running totals along an axis";
  let description = [{
    Element i of the result reduces the input's elements 0 to i. The elements are
    neither Booleans nor 16-bit floats.

    ```mlir
    %totals = atlas.scan sum %x {axis = 1} : tensor<2x6xf32>
    ```
  }];
  let arguments = (ins Atlas_ReduceKind:$kind, Atlas_Tensor:$input,
                       I64Attr:$axis);
  let assemblyFormat = "$kind $input attr-dict `:` type($result)";
  let extraClassDeclaration = [{
    /// The input's shape as `[outer, length, inner]`, around the axis.
    Shape getLineShape();
    /// The input's index for one in that shape.
    Index getIndex(const Expr &outer, const Expr &position, const Expr &inner);
  }];
}

def Atlas_SortOp : Atlas_Op<"sort", [Atlas_OwnKernel]> {
  let summary = "The positions of each row's least keys, in order";
  let description = [{
    `[R, N] -> [R, K]`, from `i32` or `i64` to `i64`. Equal keys keep their order.
    N is less than 2^31. If K is over N, the rest of a row is unspecified. `bits`
    promises that the keys are not negative, and have no more bits than that.

    ```mlir
    %top = atlas.sort %keys : (tensor<8x1000xi32>) -> tensor<8x5xi64>
    ```
  }];
  let arguments = (ins Atlas_Tensor:$keys, OptionalAttr<I64Attr>:$bits);
  let extraClassDeclaration = [{
    /// A kernel holds a row of up to this many keys, or selects half as many
    /// from a row of any length.
    static constexpr int64_t kernelCapacity = 4096;
    /// Whether that is enough, and the keys are `i32`.
    bool fitsKernel();
  }];
}

def Atlas_ScatterOp : Atlas_Op<"scatter",
    [Atlas_OwnKernel, AllTypesMatch<["data", "result"]>]> {
  let summary = "A tensor with slices replaced or combined, by index";
  let description = [{
    The `i64` indices are `[B, U]` and the updates `[B, U, S]`. The data, whatever
    its shape, is taken as `[B, N, S]`, where N is `slices`. Update `[b, u]` replaces
    slice `[b, indices[b, u]]`, or with a `kind` is combined with it. Of updates that
    replace one slice, the last wins. Those whose index is not from 0 to N - 1 are
    dropped. 16-bit floats can only be replaced. U is less than 2^31, and so is N
    if there is a `kind`.

    The result is tied to the data, so the kernel writes only the updates.

    ```mlir
    %y = atlas.scatter sum %data, %indices, %updates {slices = #atlas.sizes<"100">}
        : (tensor<100x8xf32>, tensor<1x500xi64>, tensor<1x500x8xf32>)
        -> tensor<100x8xf32>
    ```
  }];
  let arguments = (ins OptionalAttr<Atlas_ReduceKind>:$kind, Atlas_Tensor:$data,
                       Atlas_Tensor:$indices, Atlas_Tensor:$updates,
                       Atlas_SizesAttr:$slices);
  let assemblyFormat =
      "($kind^)? operands attr-dict `:` functional-type(operands, results)";
  let extraClassDeclaration = [{
    /// `[B, N, S]`
    Shape getSliceShape();
    /// Whether atomic instructions can apply the updates, in any order, to the
    /// same effect: they are `i32` or `i64`, and the kind is sum, max or min.
    bool commutes();
  }];
}

def Atlas_RadixPassOp : Atlas_Op<"radix_pass",
    [Atlas_OwnKernel, AllTypesMatch<["words", "result"]>]> {
  let summary = "A stable sort by one digit";
  let description = [{
    The words are `[R, N]` of `i64`, and `totals` is `[R, D, T]` of `i32`. A word's
    digit is `(word >> shift) % D`, where D is a power of two, up to 512. A row is T
    tiles of `tile` words, which is a multiple of 256. Element `[r, d, t]` of `totals`
    must be the number of words with the digit d in the tiles 0 to t.

    ```mlir
    %sorted = atlas.radix_pass %words, %totals {shift = 32, tile = 2048}
        : (tensor<1x5000xi64>, tensor<1x256x3xi32>) -> tensor<1x5000xi64>
    ```
  }];
  let arguments = (ins Atlas_Tensor:$words, Atlas_Tensor:$totals,
                       I64Attr:$shift, I64Attr:$tile);
  let extraClassDeclaration = [{
    static constexpr int64_t maxDigitBits = 9, tileMultiple = 256;
    /// D
    int64_t getRadix();
  }];
}

def Atlas_SegmentReduceOp : Atlas_Op<"segment_reduce",
    [Atlas_Costs<["getReadsPerElement"]>]> {
  let summary = "Reductions over ranges of rows";
  let description = [{
    `[U, S], [N], [N] -> [N, S]`: row n of the result reduces the input's rows from
    `begins[n]` to before `ends[n]`, in order. Those are `i64`, and are clamped to the
    input. Costs take a range to have `length_hint` rows.

    ```mlir
    %sums = atlas.segment_reduce sum %x, %begins, %ends {length_hint = 5}
        : (tensor<500x8xf32>, tensor<100xi64>, tensor<100xi64>) -> tensor<100x8xf32>
    ```
  }];
  let arguments = (ins Atlas_ReduceKind:$kind, Atlas_Tensor:$input,
                       Atlas_Tensor:$begins, Atlas_Tensor:$ends,
                       ConfinedAttr<I64Attr, [IntNonNegative]>:$length_hint);
  let assemblyFormat =
      "$kind operands attr-dict `:` functional-type(operands, results)";
}

#endif // ATLAS_IRREGULAR_OPS_TD
