// RUN: atlas-opt %s --atlas-store-weight-work --atlas-fuse --atlas-form-prelude | FileCheck %s

// CHECK-LABEL: func @two_layers_share_a_launch
// CHECK:       %[[SCALES:.*]]:2 = atlas.fusion %arg1, %arg2 {prelude}
// CHECK:       atlas.fusion {{.*}}%[[SCALES]]#0
// CHECK-NOT:   prelude
// CHECK-NOT:   sqrt
func.func @two_layers_share_a_launch(%x: tensor<64x8xf32>, %v: tensor<8xf32> {atlas.weight}, %w: tensor<64xf32> {atlas.weight}) -> tensor<64xf32> {
  %0 = atlas.unary sqrt %v : tensor<8xf32>
  %1 = atlas.broadcast %0 [1] : (tensor<8xf32>) -> tensor<64x8xf32>
  %2 = atlas.binary mul %x, %1 : tensor<64x8xf32>
  %3 = atlas.reduce sum %2 [1] : (tensor<64x8xf32>) -> tensor<64xf32>
  %4 = atlas.unary sqrt %w : tensor<64xf32>
  %5 = atlas.broadcast %4 [1] : (tensor<64xf32>) -> tensor<64x64xf32>
  %6 = atlas.broadcast %3 [0] : (tensor<64xf32>) -> tensor<64x64xf32>
  %7 = atlas.binary mul %5, %6 : tensor<64x64xf32>
  %8 = atlas.reduce max %7 [1] : (tensor<64x64xf32>) -> tensor<64xf32>
  return %8 : tensor<64xf32>
}

// CHECK-LABEL: func @other_arguments_are_data
// CHECK-NOT:   prelude
func.func @other_arguments_are_data(%x: tensor<64x8xf32> {atlas.weight}, %v: tensor<8xf32>) -> tensor<64x8xf32> {
  %0 = atlas.unary sqrt %v : tensor<8xf32>
  %1 = atlas.broadcast %0 [1] : (tensor<8xf32>) -> tensor<64x8xf32>
  %2 = atlas.binary mul %x, %1 : tensor<64x8xf32>
  return %2 : tensor<64x8xf32>
}

// CHECK-LABEL: func @a_large_copy_stays_with_its_reader
// CHECK:       atlas.fusion %arg2 {{.*}}prelude
// CHECK:       atlas.fusion %arg1
// CHECK-NOT:   prelude
func.func @a_large_copy_stays_with_its_reader(%x: tensor<8x8192xf32>, %w: tensor<8192x8192xf32> {atlas.weight}, %v: tensor<16x8192xf32> {atlas.weight}) -> tensor<8x16xf32> {
  %0 = atlas.unary abs %w : tensor<8192x8192xf32>
  %1 = atlas.matmul %x, %0 : (tensor<8x8192xf32>, tensor<8192x8192xf32>) -> tensor<8x8192xf32>
  %2 = atlas.unary abs %v : tensor<16x8192xf32>
  %3 = atlas.transpose %2 [1, 0] : (tensor<16x8192xf32>) -> tensor<8192x16xf32>
  %4 = atlas.matmul %1, %3 : (tensor<8x8192xf32>, tensor<8192x16xf32>) -> tensor<8x16xf32>
  return %4 : tensor<8x16xf32>
}
