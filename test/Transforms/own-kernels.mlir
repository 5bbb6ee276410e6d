// RUN: atlas-opt %s --atlas-fuse --atlas-merge-stages --atlas-tile --atlas-plan --atlas-verify-plan | FileCheck %s --implicit-check-not atlas.fusion

// A transform computes its input as it reads it, and has an epilogue.
// CHECK-LABEL: func @between_transforms
// CHECK-NEXT: atlas.fusion {{.*}}schedule<"fft"
// CHECK:      atlas.fft
// CHECK-NEXT: atlas.binary mul
// CHECK:      atlas.fusion {{.*}}schedule<"fft"
// CHECK:      atlas.slice
// CHECK-NEXT: atlas.fft
func.func @between_transforms(%x: tensor<4x64x1x2xf32>, %s: tensor<4x64x1x2xf32>) -> tensor<4x64x1x1xf32> {
  %0 = atlas.fft %x {length = 64} : (tensor<4x64x1x2xf32>) -> tensor<4x64x1x2xf32>
  %1 = atlas.binary mul %0, %s : tensor<4x64x1x2xf32>
  %r = atlas.slice %1 from <"0, 63, 0, 0"> by [1, -1, 1, 1] : (tensor<4x64x1x2xf32>) -> tensor<4x64x1x2xf32>
  %2 = atlas.fft %r {length = 64, inverse} : (tensor<4x64x1x2xf32>) -> tensor<4x64x1x1xf32>
  return %2 : tensor<4x64x1x1xf32>
}

// A custom kernel reads a reshape in place, and a transpose from a copy. Its
// unused result has a place too.
// CHECK-LABEL: func @custom_kernel
// CHECK-SAME: atlas.workspace = 768
// CHECK-NEXT: atlas.fusion
// CHECK:      atlas.transpose
// CHECK:      :2 = atlas.fusion {{.*}}buffers = [#atlas.buffer<workspace {{[0-9]+}}>, #atlas.buffer<workspace {{[0-9]+}}>]{{.*}}schedule<"custom"
// CHECK:      atlas.reshape
// CHECK-NEXT: atlas.custom
// CHECK:      atlas.fusion {{.*}}after = array<i64: 1>
// CHECK:      atlas.custom_elementwise
// CHECK-NEXT: atlas.unary exp
func.func @custom_kernel(%x: tensor<8x8xf32>) -> tensor<64xf32> {
  %0 = atlas.reshape %x : (tensor<8x8xf32>) -> tensor<64xf32>
  %1 = atlas.transpose %x [1, 0] : (tensor<8x8xf32>) -> tensor<8x8xf32>
  %y, %scratch = atlas.custom %0, %1 {callee = "f", cuda = "", grid = #atlas.sizes<"1">, threads = 64}
      : (tensor<64xf32>, tensor<8x8xf32>) -> (tensor<64xf32>, tensor<3xi32>)
  %2 = atlas.custom_elementwise %y {callee = "g", cuda = ""} : (tensor<64xf32>) -> tensor<64xf32>
  %3 = atlas.unary exp %2 : tensor<64xf32>
  return %3 : tensor<64xf32>
}

// Small rows would otherwise make a chain.
// CHECK-LABEL: func @beside_a_small_product
// CHECK:     atlas.fusion {{.*}}schedule<"custom"
// CHECK:     atlas.fusion
// CHECK-NOT: atlas.custom
func.func @beside_a_small_product(%x: tensor<16x4xf32>) -> tensor<16x4xf32> {
  %w = atlas.constant dense<[[1.0, 2.0, 3.0, 4.0], [0.0, 1.0, 0.0, 1.0], [2.0, 2.0, 0.0, 1.0], [5.0, 0.0, 1.0, 1.0]]> : tensor<4x4xf32>
  %0 = atlas.custom %x {callee = "f", cuda = "", grid = #atlas.sizes<"1">, threads = 64} : (tensor<16x4xf32>) -> tensor<16x4xf32>
  %1 = atlas.matmul %0, %w : (tensor<16x4xf32>, tensor<4x4xf32>) -> tensor<16x4xf32>
  return %1 : tensor<16x4xf32>
}
