// RUN: atlas-opt %s --atlas-recognize-attention | FileCheck %s
// RUN: atlas-opt %s --atlas-precision=precision=fp16 | FileCheck %s --check-prefix NARROW

// A factor on the points scales their distances by its square, so it stays where it is.
// CHECK-LABEL: func @distances
// CHECK:     atlas.binary mul
// CHECK-NOT: atlas.reduce
// CHECK:     atlas.attention {{.*}} {distances, scale = 1.000000e+00 : f64}
// CHECK:     atlas.unary exp
func.func @distances(%x: tensor<64x3xf32>, %y: tensor<80x3xf32>, %v: tensor<80x2xf32>) -> tensor<64x2xf32> {
  %two = atlas.constant dense<2.0> : tensor<f32>
  %twos = atlas.broadcast %two [] : (tensor<f32>) -> tensor<64x3xf32>
  %scaled = atlas.binary mul %x, %twos : tensor<64x3xf32>
  %rows = atlas.broadcast %scaled [0, 2] : (tensor<64x3xf32>) -> tensor<64x80x3xf32>
  %columns = atlas.broadcast %y [1, 2] : (tensor<80x3xf32>) -> tensor<64x80x3xf32>
  %0 = atlas.binary sub %columns, %rows : tensor<64x80x3xf32>
  %1 = atlas.binary mul %0, %0 : tensor<64x80x3xf32>
  %2 = atlas.reduce sum %1 [2] : (tensor<64x80x3xf32>) -> tensor<64x80xf32>
  %3 = atlas.unary exp %2 : tensor<64x80xf32>
  %4 = atlas.matmul %3, %v : (tensor<64x80xf32>, tensor<80x2xf32>) -> tensor<64x2xf32>
  return %4 : tensor<64x2xf32>
}

// CHECK-LABEL: func @distances_that_are_needed
// CHECK:     %[[SUM:.*]] = atlas.reduce sum
// CHECK-NOT: atlas.attention
// CHECK:     return {{.*}}, %[[SUM]]
func.func @distances_that_are_needed(%x: tensor<64x3xf32>) -> (tensor<64x3xf32>, tensor<64x64xf32>) {
  %rows = atlas.broadcast %x [0, 2] : (tensor<64x3xf32>) -> tensor<64x64x3xf32>
  %columns = atlas.broadcast %x [1, 2] : (tensor<64x3xf32>) -> tensor<64x64x3xf32>
  %0 = atlas.binary sub %rows, %columns : tensor<64x64x3xf32>
  %1 = atlas.binary mul %0, %0 : tensor<64x64x3xf32>
  %2 = atlas.reduce sum %1 [2] : (tensor<64x64x3xf32>) -> tensor<64x64xf32>
  %3 = atlas.matmul %2, %x : (tensor<64x64xf32>, tensor<64x3xf32>) -> tensor<64x3xf32>
  return %3, %2 : tensor<64x3xf32>, tensor<64x64xf32>
}

// A strict product reads the wide value, though another product has it narrowed.
// CHECK-LABEL: func @strict
// CHECK-NOT: atlas.attention
// NARROW-LABEL: func @strict
// NARROW: %[[WIDE:.*]] = atlas.unary exp
// NARROW: %[[FIRST:.*]] = atlas.matmul {{.*}} : (tensor<64x4xf16>, tensor<4x64xf16>)
// NARROW: atlas.matmul %[[FIRST]], %[[WIDE]] {strict} : (tensor<64x64xf32>, tensor<64x4xf32>)
func.func @strict(%x: tensor<64x4xf32>, %y: tensor<4x64xf32>) -> tensor<64x4xf32> {
  %0 = atlas.unary exp %x : tensor<64x4xf32>
  %1 = atlas.matmul %0, %y : (tensor<64x4xf32>, tensor<4x64xf32>) -> tensor<64x64xf32>
  %2 = atlas.matmul %1, %0 {strict} : (tensor<64x64xf32>, tensor<64x4xf32>) -> tensor<64x4xf32>
  return %2 : tensor<64x4xf32>
}
