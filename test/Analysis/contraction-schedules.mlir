// The schedules that the contraction families put first.
// RUN: atlas-opt %s --atlas-fuse --atlas-tile | FileCheck %s --check-prefixes=CHECK,HOPPER
// RUN: atlas-opt %s --atlas-fuse=target=sm_80 --atlas-tile=target=sm_80 | FileCheck %s --check-prefixes=CHECK,AMPERE

// CHECK-LABEL: func @large
// HOPPER: "wgmma" {{.*}}multicast = 2,{{.*}}split_k = 1,{{.*}}tile_m = 128, tile_n = 256
// AMPERE: "mma" {{.*}} copy_a = 1, copy_b = 1,{{.*}}tile_m = 128, tile_n = 128
!square = tensor<8192x8192xf16>
func.func @large(%a: !square, %b: !square) -> !square {
  %0 = atlas.matmul %a, %b : (!square, !square) -> !square
  return %0 : !square
}

// CHECK-LABEL: func @few_tiles_and_a_long_k
// HOPPER: "wgmma" {{.*}}split_k = 8
func.func @few_tiles_and_a_long_k(%a: tensor<64x16384xf16>, %b: tensor<16384x128xf16>) -> tensor<64x128xf16> {
  %0 = atlas.matmul %a, %b : (tensor<64x16384xf16>, tensor<16384x128xf16>) -> tensor<64x128xf16>
  return %0 : tensor<64x128xf16>
}

// TMA can't reach rows of 90 bytes.
// CHECK-LABEL: func @unaligned
// CHECK: "mma" {{.*}} copy_a = 0
func.func @unaligned(%a: tensor<100x45xf16>, %b: tensor<45x64xf16>) -> tensor<100x64xf16> {
  %0 = atlas.matmul %a, %b : (tensor<100x45xf16>, tensor<45x64xf16>) -> tensor<100x64xf16>
  return %0 : tensor<100x64xf16>
}

// CHECK-LABEL: func @strict
// CHECK: "fma"
!floats = tensor<512x512xf32>
func.func @strict(%a: !floats, %b: !floats) -> !floats {
  %0 = atlas.matmul %a, %b : (!floats, !floats) -> !floats
  return %0 : !floats
}

// CHECK-LABEL: func @one_row
// CHECK: "skinny" {{.*}}tile_m = 1,{{.*}}vector = 8
func.func @one_row(%x: tensor<1x8192xf16>, %lines: !square) -> tensor<1x8192xf16> {
  %w = atlas.transpose %lines [1, 0] : (!square) -> !square
  %0 = atlas.matmul %x, %w : (tensor<1x8192xf16>, !square) -> tensor<1x8192xf16>
  return %0 : tensor<1x8192xf16>
}

// CHECK-LABEL: func @depthwise
// CHECK: "tiled_depthwise"
!image = tensor<32x56x56x96xf16>
func.func @depthwise(%x: !image, %w: tensor<96x3x3x1xf16>) -> !image {
  %0 = atlas.conv %x, %w {strides = array<i64: 1, 1>, dilations = array<i64: 1, 1>, padding = array<i64: 1, 1>, groups = 96}
      : (!image, tensor<96x3x3x1xf16>) -> !image
  return %0 : !image
}
