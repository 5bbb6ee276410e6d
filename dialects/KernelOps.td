//===- KernelOps.td - The operations that own their kernels ---------------===//
//
// A part of AtlasOps.td.
//
//===----------------------------------------------------------------------===//

#ifndef ATLAS_KERNEL_OPS_TD
#define ATLAS_KERNEL_OPS_TD

/// A kernel is built around the op, by families of its own.
def Atlas_OwnKernel : NativeOpTrait<"OwnKernel"> {
  let cppNamespace = "::atlas::trait";
}

def Atlas_AssertOp : Atlas_Op<"assert", [Atlas_OwnKernel],
                              [MemoryEffects<[MemWrite]>]> {
  let summary = "Fails the run unless a condition holds everywhere";
  let description = [{
    The run's error names the op's node, and gives the `cause`. Where several fail,
    it is the first one's. The rest of the run may go on, so other ops must stay
    within their buffers whatever this one finds.

    The result stands for the run's error word, and no op reads it.

    ```mlir
    %word = atlas.assert %nonzero {cause = "a divisor is 0"}
        : (tensor<8xi1>) -> tensor<i32>
    ```
  }];
  let arguments = (ins Atlas_Tensor:$condition, StrAttr:$cause);
}

def Atlas_FftOp : Atlas_Op<"fft", [Atlas_OwnKernel]> {
  let summary = "A discrete Fourier transform that fits on the chip";
  let description = [{
    `[A, N, B, P] -> [A, M, B, Q]` in `f32`, along the second axis. The last axis
    holds a real part and, if its extent is 2, an imaginary one. The input is
    padded with zeros to `length`, a power of two from 2 to 4096, and the result
    is the first M bins. The exponent is negative unless the transform is
    `inverse`. Neither direction divides by the length.

    ```mlir
    %bins = atlas.fft %signal {length = 512}
        : (tensor<8x400x1x1xf32>) -> tensor<8x257x1x2xf32>
    ```
  }];
  let arguments = (ins Atlas_Tensor:$input, I64Attr:$length, UnitAttr:$inverse);
  let extraClassDeclaration = [{
    static constexpr int64_t maxLength = 4096;
    /// The number of transforms: A * B.
    Expr getLines();
  }];
}

def Atlas_CustomOp : Atlas_Op<"custom",
    [Atlas_OwnKernel, Atlas_Costs<["getElementCost"]>]> {
  let summary = "A kernel of the user's";
  let description = [{
    `cuda` is the source of a `__global__` function called `callee`. It takes a
    pointer to each input and each result, all dense and row-major, and then the
    `sizes`. `grid` has one to three extents. `cpu`, if there is one, is C++
    source for a function of the same name and parameters, which is called once.

    The results depend on the inputs alone, so a kernel whose results are unused
    is not launched. A result that nothing reads serves as scratch memory.

    ```mlir
    %y = atlas.custom %x {callee = "reverse", grid = #atlas.sizes<"1">,
        threads = 8, sizes = #atlas.sizes<"8">,
        cuda = "__global__ void reverse(const float *x, float *y, int n) {...}"}
        : (tensor<8xf32>) -> tensor<8xf32>
    ```
  }];
  let arguments = (ins Variadic<Atlas_Tensor>:$inputs, StrAttr:$callee,
                       StrAttr:$cuda, OptionalAttr<StrAttr>:$cpu,
                       Atlas_SizesAttr:$grid, I64Attr:$threads,
                       DefaultValuedAttr<I64Attr, "0">:$shared_bytes,
                       OptionalAttr<Atlas_SizesAttr>:$sizes);
  let results = (outs Variadic<Atlas_Tensor>:$results);
}

def Atlas_CustomElementwiseOp : Atlas_Op<"custom_elementwise",
    [Atlas_Elementwise, Atlas_Costs<["getElementCost"]>]> {
  let summary = "A function of the user's, applied to each element";
  let description = [{
    `cuda` is the source of a `__device__` function called `callee`, which takes
    an element of each input and returns one. `cpu` is as for `atlas.custom`.
    Elements are floats, `i32` or `i64`; 16-bit floats are passed as `float`. The
    op fuses as any elementwise op does.

    ```mlir
    %y = atlas.custom_elementwise %x {callee = "cube",
        cuda = "__device__ float cube(float x) { return x * x * x; }"}
        : (tensor<8xf16>) -> tensor<8xf16>
    ```
  }];
  let arguments = (ins Variadic<Atlas_Tensor>:$inputs, StrAttr:$callee,
                       StrAttr:$cuda, OptionalAttr<StrAttr>:$cpu);
}

#endif // ATLAS_KERNEL_OPS_TD
