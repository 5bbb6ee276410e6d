// RUN: atlas-opt %s --atlas-layout --atlas-simplify | FileCheck %s

// CHECK-LABEL: func @transposes_cancel
// CHECK-NEXT: atlas.unary exp %arg0 : tensor<1x8x16xf32>
// CHECK-NEXT: atlas.pool max {{.*}} strides = array<i64: 1, 2, 1>, window = array<i64: 1, 2, 1>
// CHECK-NEXT: atlas.concat {{.*}} {axis = 2 : i64}
// CHECK-NEXT: atlas.slice {{.*}} from <"0, 0, 4">
// CHECK-NEXT: return
func.func @transposes_cancel(%x: tensor<1x8x16xf32>) -> tensor<1x4x24xf32> {
  %0 = atlas.transpose %x [0, 2, 1] : (tensor<1x8x16xf32>) -> tensor<1x16x8xf32>
  %1 = atlas.unary exp %0 : tensor<1x16x8xf32>
  %2 = atlas.pool max %1 {window = array<i64: 1, 1, 2>, strides = array<i64: 1, 1, 2>,
      dilations = array<i64: 1, 1, 1>, padding = array<i64: 0, 0, 0>} : (tensor<1x16x8xf32>) -> tensor<1x16x4xf32>
  %3 = atlas.concat %2, %2 {axis = 1} : (tensor<1x16x4xf32>, tensor<1x16x4xf32>) -> tensor<1x32x4xf32>
  %4 = atlas.slice %3 from <"0, 4, 0"> by [1, 1, 1] : (tensor<1x32x4xf32>) -> tensor<1x24x4xf32>
  %5 = atlas.transpose %4 [0, 2, 1] : (tensor<1x24x4xf32>) -> tensor<1x4x24xf32>
  return %5 : tensor<1x4x24xf32>
}

// CHECK-LABEL: func @through_a_reduction
// CHECK-NEXT: %[[SUM:.*]] = atlas.reduce sum %arg0 [0] : (tensor<2x3x4xf32>) -> tensor<3x4xf32>
// CHECK-NEXT: atlas.transpose %[[SUM]] [1, 0]
func.func @through_a_reduction(%x: tensor<2x3x4xf32>) -> tensor<4x3xf32> {
  %0 = atlas.transpose %x [2, 0, 1] : (tensor<2x3x4xf32>) -> tensor<4x2x3xf32>
  %1 = atlas.reduce sum %0 [1] : (tensor<4x2x3xf32>) -> tensor<4x3xf32>
  return %1 : tensor<4x3xf32>
}

// The bias follows the order of the larger operand.
// CHECK-LABEL: func @other_operands_follow
// CHECK-NEXT: %[[BIAS:.*]] = atlas.broadcast %arg1 [1] : (tensor<16xf32>) -> tensor<8x16xf32>
// CHECK-NEXT: %[[SUM:.*]] = atlas.binary add %[[BIAS]], %arg0
// CHECK-NEXT: atlas.transpose %[[SUM]] [1, 0]
func.func @other_operands_follow(%x: tensor<8x16xf32>, %bias: tensor<16xf32>) -> tensor<16x8xf32> {
  %0 = atlas.transpose %x [1, 0] : (tensor<8x16xf32>) -> tensor<16x8xf32>
  %1 = atlas.broadcast %bias [0] : (tensor<16xf32>) -> tensor<16x8xf32>
  %2 = atlas.binary add %1, %0 : tensor<16x8xf32>
  return %2 : tensor<16x8xf32>
}

// CHECK-LABEL: func @a_matmul_reads_it_in_place
// CHECK-NEXT: %[[VIEW:.*]] = atlas.transpose %arg0
// CHECK-NEXT: atlas.matmul %arg0, %[[VIEW]]
func.func @a_matmul_reads_it_in_place(%x: tensor<8x16xf32>) -> tensor<8x8xf32> {
  %0 = atlas.transpose %x [1, 0] : (tensor<8x16xf32>) -> tensor<16x8xf32>
  %1 = atlas.matmul %x, %0 : (tensor<8x16xf32>, tensor<16x8xf32>) -> tensor<8x8xf32>
  return %1 : tensor<8x8xf32>
}

// CHECK-LABEL: func @merged_axes_are_reduced_apart
// CHECK:     atlas.reduce sum {{.*}} [1, 2, 4] : (tensor<2x5x7x4x3xf32>) -> tensor<2x4xf32>
// CHECK-NOT: atlas.transpose
func.func @merged_axes_are_reduced_apart(%x: tensor<2x5x7x12xf32>) -> tensor<2x4xf32> {
  %0 = atlas.transpose %x [0, 3, 1, 2] : (tensor<2x5x7x12xf32>) -> tensor<2x12x5x7xf32>
  %1 = atlas.reshape %0 : (tensor<2x12x5x7xf32>) -> tensor<2x4x105xf32>
  %2 = atlas.reduce sum %1 [2] : (tensor<2x4x105xf32>) -> tensor<2x4xf32>
  return %2 : tensor<2x4xf32>
}
