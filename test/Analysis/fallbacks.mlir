// RUN: atlas-opt %s --atlas-fuse=target=sm_80 --atlas-tile=target=sm_80 --verify-diagnostics | FileCheck %s

// CHECK-LABEL: func @contraction_in_a_loop
// CHECK: #atlas.schedule<"loop"
!image = tensor<1x8x8x4xf64>
func.func @contraction_in_a_loop(%x: !image, %w: tensor<4x1x1x1xf64>) -> !image {
  // expected-warning @below {{no tiled kernel takes this matmul or convolution}}
  %0 = atlas.conv %x, %w {strides = array<i64: 1, 1>, dilations = array<i64: 1, 1>, padding = array<i64: 0, 0>, groups = 4}
      : (!image, tensor<4x1x1x1xf64>) -> !image
  return %0 : !image
}

// An A100 has this much shared memory, though other cards that run sm_80 code don't.
// CHECK-LABEL: func @custom_kernel_for_a_large_card
// CHECK: #atlas.schedule<"custom"
func.func @custom_kernel_for_a_large_card(%x: tensor<8xf32>) -> tensor<8xf32> {
  %y = atlas.custom %x {cuda = "", callee = "f", grid = #atlas.sizes<"1">, threads = 8, shared_bytes = 131072} : (tensor<8xf32>) -> tensor<8xf32>
  return %y : tensor<8xf32>
}
