// RUN: atlas-opt %s --atlas-split-batches=target=sm_90 | FileCheck %s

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
