// RUN: atlas-opt %s --atlas-pipeline='target=cpu_avx512' | FileCheck %s -DLANES=16 --check-prefixes CHECK,WIDE
// RUN: atlas-opt %s --atlas-pipeline='target=cpu_avx2' | FileCheck %s -DLANES=8
// RUN: atlas-opt %s --atlas-pipeline='target=cpu_sse2' | FileCheck %s -DLANES=4

// With 32 registers, a tile of 8 x 48 divides this product where 6 x 64 would not.
// CHECK-LABEL: @product
// CHECK: schedule<"cpu_product"
// WIDE-SAME: tile_rows = 8, tile_vectors = 3
// CHECK-SAME: vector = [[LANES]]
func.func @product(%a: tensor<128x768xf32>, %b: tensor<768x768xf32>) -> tensor<128x768xf32> {
  %y = atlas.matmul %a, %b : (tensor<128x768xf32>, tensor<768x768xf32>) -> tensor<128x768xf32>
  return %y : tensor<128x768xf32>
}

// CHECK-LABEL: @dot
// CHECK: schedule<"cpu_dot"{{.*}}vector = [[LANES]]
func.func @dot(%x: tensor<2x64xf32>, %w: tensor<100x64xf32>) -> tensor<2x100xf32> {
  %t = atlas.transpose %w [1, 0] : (tensor<100x64xf32>) -> tensor<64x100xf32>
  %y = atlas.matmul %x, %t : (tensor<2x64xf32>, tensor<64x100xf32>) -> tensor<2x100xf32>
  return %y : tensor<2x100xf32>
}

// Winograd's form needs packed weights, and this filter is an input.
// CHECK-LABEL: @convolution
// CHECK: schedule<"cpu_product"
func.func @convolution(%x: tensor<1x30x30x64xf32>, %w: tensor<64x3x3x64xf32>) -> tensor<1x28x28x64xf32> {
  %y = atlas.conv %x, %w {strides = array<i64: 1, 1>, dilations = array<i64: 1, 1>, padding = array<i64: 0, 0>, groups = 1}
      : (tensor<1x30x30x64xf32>, tensor<64x3x3x64xf32>) -> tensor<1x28x28x64xf32>
  return %y : tensor<1x28x28x64xf32>
}

// CHECK-LABEL: @depthwise
// CHECK: schedule<"cpu_depthwise"
// WIDE-SAME: pixels = 7
func.func @depthwise(%x: tensor<1x30x30x64xf32>, %w: tensor<64x3x3x1xf32>) -> tensor<1x28x28x64xf32> {
  %y = atlas.conv %x, %w {strides = array<i64: 1, 1>, dilations = array<i64: 1, 1>, padding = array<i64: 0, 0>, groups = 64}
      : (tensor<1x30x30x64xf32>, tensor<64x3x3x1xf32>) -> tensor<1x28x28x64xf32>
  return %y : tensor<1x28x28x64xf32>
}

// Integers take the plain loop.
// CHECK-LABEL: @integers
// CHECK: schedule<"cpu_loop"
func.func @integers(%a: tensor<40x40xi64>) -> tensor<40x40xi64> {
  %y = atlas.matmul %a, %a : (tensor<40x40xi64>, tensor<40x40xi64>) -> tensor<40x40xi64>
  return %y : tensor<40x40xi64>
}
