// RUN: atlas-compile %s --target sm_90 --emit cuda | FileCheck %s --check-prefix=HOPPER
// RUN: atlas-compile %s --target sm_80 --emit cuda | FileCheck %s --check-prefix=AMPERE
// RUN: atlas-compile %s --target portable --emit cuda | FileCheck %s --check-prefix=PORTABLE

// Nine taps of two steps each. TMA supplies the padding's zeros on
// sm_90; elsewhere a hook says where they are. The residual is fetched early.
// HOPPER:   Index steps() const { return 18; }
// HOPPER:   Pixels<2> boxA(Index b, Index m, Index step)
// HOPPER:   Fetched fetch(
// HOPPER:   load<{{[248]}}>(in2
// HOPPER:   finish(
// HOPPER:   __grid_constant__ TensorMap mapA
// HOPPER:   contractWithWgmma(WithMaps<Op>{op, {&mapA}, &mapB,
// AMPERE:   const f16 *{{ ?}}addressA(
// AMPERE:   bool hasA(
// AMPERE:   contractWithMma(op);
// PORTABLE: using Accumulator = float;
// PORTABLE: Vec<f16, 8> loadA(
// PORTABLE: contractWithFma<FmaTile>(op);
!image = tensor<2x20x20x128xf16>
func.func @f(%x: !image, %w: tensor<128x3x3x128xf16>, %residual: !image) -> !image {
  %0 = atlas.conv %x, %w {strides = array<i64: 1, 1>, dilations = array<i64: 1, 1>, padding = array<i64: 1, 1>, groups = 1}
      : (!image, tensor<128x3x3x128xf16>) -> !image
  %1 = atlas.binary add %0, %residual : !image
  return %1 : !image
}
