// RUN: atlas-opt %s --atlas-split-matmuls=target=sm_90 | FileCheck %s

// CHECK-LABEL: func @samples_and_heads
// CHECK: atlas.matmul {{.*}} (tensor<2x3x40x16xf16>, tensor<2x3x16x24xf16>)
func.func @samples_and_heads(%x: tensor<2x40x3x16xf16>, %k: tensor<6x16x24xf16>) -> tensor<6x40x24xf16> {
  %0 = atlas.transpose %x [0, 2, 1, 3] : (tensor<2x40x3x16xf16>) -> tensor<2x3x40x16xf16>
  %1 = atlas.reshape %0 : (tensor<2x3x40x16xf16>) -> tensor<6x40x16xf16>
  %2 = atlas.matmul %1, %k : (tensor<6x40x16xf16>, tensor<6x16x24xf16>) -> tensor<6x40x24xf16>
  return %2 : tensor<6x40x24xf16>
}

// CHECK-LABEL: func @one_stride_is_enough
// CHECK-NEXT: atlas.reshape
// CHECK-NEXT: atlas.matmul {{.*}} (tensor<6x40x16xf16>, tensor<6x16x24xf16>)
func.func @one_stride_is_enough(%x: tensor<2x3x40x16xf16>, %k: tensor<6x16x24xf16>) -> tensor<6x40x24xf16> {
  %1 = atlas.reshape %x : (tensor<2x3x40x16xf16>) -> tensor<6x40x16xf16>
  %2 = atlas.matmul %1, %k : (tensor<6x40x16xf16>, tensor<6x16x24xf16>) -> tensor<6x40x24xf16>
  return %2 : tensor<6x40x24xf16>
}

// CHECK-LABEL: func @gated_halves
// CHECK-COUNT-2: atlas.matmul {{.*}} -> tensor<512x8xf16>
// CHECK-NOT: atlas.matmul
func.func @gated_halves(%x: tensor<512x32xf16>, %w: tensor<32x16xf16>) -> tensor<512x8xf16> {
  %0 = atlas.matmul %x, %w : (tensor<512x32xf16>, tensor<32x16xf16>) -> tensor<512x16xf16>
  %1 = atlas.slice %0 from <"0, 0"> by [1, 1] : (tensor<512x16xf16>) -> tensor<512x8xf16>
  %2 = atlas.slice %0 from <"0, 8"> by [1, 1] : (tensor<512x16xf16>) -> tensor<512x8xf16>
  %3 = atlas.unary sigmoid %2 : tensor<512x8xf16>
  %4 = atlas.binary mul %1, %3 : tensor<512x8xf16>
  return %4 : tensor<512x8xf16>
}

// CHECK-LABEL: func @halves_that_never_meet
// CHECK-NEXT: atlas.matmul {{.*}} -> tensor<512x16xf16>
func.func @halves_that_never_meet(%x: tensor<512x32xf16>, %w: tensor<32x16xf16>) -> (tensor<512x8xf16>, tensor<512x8xf16>) {
  %0 = atlas.matmul %x, %w : (tensor<512x32xf16>, tensor<32x16xf16>) -> tensor<512x16xf16>
  %1 = atlas.slice %0 from <"0, 0"> by [1, 1] : (tensor<512x16xf16>) -> tensor<512x8xf16>
  %2 = atlas.slice %0 from <"0, 8"> by [1, 1] : (tensor<512x16xf16>) -> tensor<512x8xf16>
  return %1, %2 : tensor<512x8xf16>, tensor<512x8xf16>
}
