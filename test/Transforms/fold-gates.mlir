// RUN: atlas-opt %s --atlas-fold-gates | FileCheck %s

// CHECK-LABEL: func @each_image_gets_its_weights
// CHECK-NOT: atlas.binary mul {{.*}} tensor<2x512x32xf16>
// CHECK:     atlas.binary mul {{.*}} tensor<2x16x32xf16>
// CHECK:     atlas.matmul %arg0, {{.*}} (tensor<2x512x32xf16>, tensor<2x32x16xf16>)
func.func @each_image_gets_its_weights(%x: tensor<2x512x32xf16>, %z: tensor<2x32xf16>, %w: tensor<32x16xf16>) -> tensor<2x512x16xf16> {
  %0 = atlas.unary sigmoid %z : tensor<2x32xf16>
  %1 = atlas.broadcast %0 [0, 2] : (tensor<2x32xf16>) -> tensor<2x512x32xf16>
  %2 = atlas.binary mul %x, %1 : tensor<2x512x32xf16>
  %3 = atlas.matmul %2, %w : (tensor<2x512x32xf16>, tensor<32x16xf16>) -> tensor<2x512x16xf16>
  return %3 : tensor<2x512x16xf16>
}

// CHECK-LABEL: func @other_factors_could_overflow_the_weights
// CHECK: atlas.matmul {{.*}}, %arg2
func.func @other_factors_could_overflow_the_weights(%x: tensor<2x512x32xf16>, %z: tensor<2x32xf16>, %w: tensor<32x16xf16>) -> tensor<2x512x16xf16> {
  %1 = atlas.broadcast %z [0, 2] : (tensor<2x32xf16>) -> tensor<2x512x32xf16>
  %2 = atlas.binary mul %x, %1 : tensor<2x512x32xf16>
  %3 = atlas.matmul %2, %w : (tensor<2x512x32xf16>, tensor<32x16xf16>) -> tensor<2x512x16xf16>
  return %3 : tensor<2x512x16xf16>
}

// CHECK-LABEL: func @large_weights_are_not_copied
// CHECK: atlas.matmul {{.*}}, %arg2
func.func @large_weights_are_not_copied(%x: tensor<2x512x32xf16>, %z: tensor<2x32xf16>, %w: tensor<32x512xf16>) -> tensor<2x512x512xf16> {
  %0 = atlas.unary sigmoid %z : tensor<2x32xf16>
  %1 = atlas.broadcast %0 [0, 2] : (tensor<2x32xf16>) -> tensor<2x512x32xf16>
  %2 = atlas.binary mul %x, %1 : tensor<2x512x32xf16>
  %3 = atlas.matmul %2, %w : (tensor<2x512x32xf16>, tensor<32x512xf16>) -> tensor<2x512x512xf16>
  return %3 : tensor<2x512x512xf16>
}
