// RUN: atlas-opt %s --atlas-split-reductions=target=sm_90 | FileCheck %s

// CHECK-LABEL: func @partial_sums_are_wide
// CHECK:      atlas.reduce sum {{.*}} [2] : (tensor<2x128x8192xf32>) -> tensor<2x128xf32>
// CHECK-NEXT: atlas.reduce sum {{.*}} [1] : (tensor<2x128xf32>) -> tensor<2xf32>
// CHECK-NEXT: atlas.cast {{.*}} -> tensor<2xf16>
func.func @partial_sums_are_wide(%x: tensor<2x1048576xf16>) -> tensor<2xf16> {
  %0 = atlas.reduce sum %x [1] : (tensor<2x1048576xf16>) -> tensor<2xf16>
  return %0 : tensor<2xf16>
}

// CHECK-LABEL: func @uneven_parts_are_padded_with_the_identity
// CHECK-NEXT: %[[LEAST:.*]] = atlas.constant dense<0xFF800000>
// CHECK-NEXT: atlas.pad %arg0, %[[LEAST]]
// CHECK-COUNT-2: atlas.reduce max
func.func @uneven_parts_are_padded_with_the_identity(%x: tensor<1000003xf32>) -> tensor<f32> {
  %0 = atlas.reduce max %x [0] : (tensor<1000003xf32>) -> tensor<f32>
  return %0 : tensor<f32>
}

// CHECK-LABEL: func @many_rows_or_short_ones_stay_whole
// CHECK-NEXT: atlas.reduce sum %arg0
// CHECK-NEXT: atlas.reduce sum %arg1
// CHECK-NEXT: return
func.func @many_rows_or_short_ones_stay_whole(%x: tensor<512x65536xf32>, %y: tensor<1024xf32>) -> (tensor<512xf32>, tensor<f32>) {
  %0 = atlas.reduce sum %x [1] : (tensor<512x65536xf32>) -> tensor<512xf32>
  %1 = atlas.reduce sum %y [0] : (tensor<1024xf32>) -> tensor<f32>
  return %0, %1 : tensor<512xf32>, tensor<f32>
}

// CHECK-LABEL: func @a_short_tail_is_reduced_last
// CHECK:      atlas.reduce sum {{.*}} [2] : (tensor<4x128x512x64xf32>) -> tensor<4x128x64xf32>
// CHECK:      atlas.reduce sum {{.*}} [1, 3] : (tensor<4x128x32x2xf32>) -> tensor<4x32xf32>
func.func @a_short_tail_is_reduced_last(%x: tensor<4x65536x32x2xf32>) -> tensor<4x32xf32> {
  %0 = atlas.reduce sum %x [1, 3] : (tensor<4x65536x32x2xf32>) -> tensor<4x32xf32>
  return %0 : tensor<4x32xf32>
}
