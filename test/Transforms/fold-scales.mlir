// RUN: atlas-opt %s --atlas-fold-scales --atlas-fold-constants | FileCheck %s

// CHECK-LABEL: func @batch_norm
// CHECK:      %[[FILTER:.*]] = atlas.constant dense<{{\[+}}2.000000e+00]], {{\[+}}-6.000000e+00]]]>
// CHECK-NEXT: %[[CONV:.*]] = atlas.conv %arg0, %[[FILTER]]
// CHECK-NEXT: %[[TURNED:.*]] = atlas.transpose %[[CONV]]
// CHECK-NEXT: %[[SHIFT:.*]] = atlas.constant dense<[2.000000e+01, -6.000000e+01]>
// CHECK-NEXT: %[[SPREAD:.*]] = atlas.broadcast %[[SHIFT]] [1]
// CHECK-NEXT: %[[SUM:.*]] = atlas.binary add %[[TURNED]], %[[SPREAD]]
// CHECK-NEXT: return %[[SUM]]
func.func @batch_norm(%x: tensor<1x4x1xf32>) -> tensor<1x2x4xf32> {
  %w = atlas.constant dense<[[[1.0]], [[2.0]]]> : tensor<2x1x1xf32>
  %0 = atlas.conv %x, %w {strides = array<i64: 1>, dilations = array<i64: 1>, padding = array<i64: 0>, groups = 1}
      : (tensor<1x4x1xf32>, tensor<2x1x1xf32>) -> tensor<1x4x2xf32>
  %1 = atlas.transpose %0 [0, 2, 1] : (tensor<1x4x2xf32>) -> tensor<1x2x4xf32>
  %b = atlas.constant dense<[10.0, 20.0]> : tensor<2xf32>
  %bias = atlas.broadcast %b [1] : (tensor<2xf32>) -> tensor<1x2x4xf32>
  %2 = atlas.binary add %1, %bias : tensor<1x2x4xf32>
  %s = atlas.constant dense<[2.0, -3.0]> : tensor<2xf32>
  %scale = atlas.broadcast %s [1] : (tensor<2xf32>) -> tensor<1x2x4xf32>
  %3 = atlas.binary mul %scale, %2 : tensor<1x2x4xf32>
  return %3 : tensor<1x2x4xf32>
}

// CHECK-LABEL: func @scale_of_pixels
// CHECK:     atlas.conv
// CHECK:     atlas.binary mul
func.func @scale_of_pixels(%x: tensor<1x2x1xf32>) -> tensor<1x2x2xf32> {
  %w = atlas.constant dense<[[[1.0]], [[-2.0]]]> : tensor<2x1x1xf32>
  %0 = atlas.conv %x, %w {strides = array<i64: 1>, dilations = array<i64: 1>, padding = array<i64: 0>, groups = 1}
      : (tensor<1x2x1xf32>, tensor<2x1x1xf32>) -> tensor<1x2x2xf32>
  %s = atlas.constant dense<[2.0, 3.0]> : tensor<2xf32>
  %scale = atlas.broadcast %s [1] : (tensor<2xf32>) -> tensor<1x2x2xf32>
  %1 = atlas.binary mul %0, %scale : tensor<1x2x2xf32>
  return %1 : tensor<1x2x2xf32>
}

// CHECK-LABEL: func @weights_would_overflow
// CHECK:     atlas.conv
// CHECK:     atlas.binary mul
func.func @weights_would_overflow(%x: tensor<1x2x1xf32>) -> tensor<1x2x2xf32> {
  %w = atlas.constant dense<[[[1.0]], [[-2.0]]]> : tensor<2x1x1xf32>
  %0 = atlas.conv %x, %w {strides = array<i64: 1>, dilations = array<i64: 1>, padding = array<i64: 0>, groups = 1}
      : (tensor<1x2x1xf32>, tensor<2x1x1xf32>) -> tensor<1x2x2xf32>
  %s = atlas.constant dense<[2.0, 4.0e4]> : tensor<2xf32>
  %scale = atlas.broadcast %s [2] : (tensor<2xf32>) -> tensor<1x2x2xf32>
  %1 = atlas.binary mul %0, %scale : tensor<1x2x2xf32>
  return %1 : tensor<1x2x2xf32>
}

// CHECK-LABEL: func @weights_would_vanish
// CHECK:     atlas.conv
// CHECK:     atlas.binary mul
func.func @weights_would_vanish(%x: tensor<1x2x1xf32>) -> tensor<1x2x2xf32> {
  %w = atlas.constant dense<[[[1.0]], [[-2.0]]]> : tensor<2x1x1xf32>
  %0 = atlas.conv %x, %w {strides = array<i64: 1>, dilations = array<i64: 1>, padding = array<i64: 0>, groups = 1}
      : (tensor<1x2x1xf32>, tensor<2x1x1xf32>) -> tensor<1x2x2xf32>
  %s = atlas.constant dense<[2.0, 1.0e-6]> : tensor<2xf32>
  %scale = atlas.broadcast %s [2] : (tensor<2xf32>) -> tensor<1x2x2xf32>
  %1 = atlas.binary mul %0, %scale : tensor<1x2x2xf32>
  return %1 : tensor<1x2x2xf32>
}

// CHECK-LABEL: func @unscaled_result_is_needed
// CHECK:     atlas.conv
// CHECK:     atlas.binary mul
func.func @unscaled_result_is_needed(%x: tensor<1x2x1xf32>) -> (tensor<1x2x2xf32>, tensor<1x2x2xf32>) {
  %w = atlas.constant dense<[[[1.0]], [[-2.0]]]> : tensor<2x1x1xf32>
  %0 = atlas.conv %x, %w {strides = array<i64: 1>, dilations = array<i64: 1>, padding = array<i64: 0>, groups = 1}
      : (tensor<1x2x1xf32>, tensor<2x1x1xf32>) -> tensor<1x2x2xf32>
  %s = atlas.constant dense<[2.0, 3.0]> : tensor<2xf32>
  %scale = atlas.broadcast %s [2] : (tensor<2xf32>) -> tensor<1x2x2xf32>
  %1 = atlas.binary mul %0, %scale : tensor<1x2x2xf32>
  return %0, %1 : tensor<1x2x2xf32>, tensor<1x2x2xf32>
}
