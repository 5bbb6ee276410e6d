// RUN: atlas-opt %s --split-input-file --atlas-recognize-attention | FileCheck %s

!q = tensor<4x8xf32>
!kt = tensor<8x4xf32>
!s = tensor<4x4xf32>
!r = tensor<4xf32>

// A scalar factor becomes the scale, and a triangular mask the diagonal.
// CHECK-LABEL: func @causal
// CHECK-NOT:   atlas.matmul
// CHECK:       atlas.attention %arg0, %{{.*}}, %arg2 {diagonal = #atlas.sizes<"1">, scale = 5.000000e-01 : f64, softmax}
// CHECK-NEXT:  return
func.func @causal(%q: !q, %k: !kt, %v: !q) -> !q {
  %half = atlas.constant dense<0.5> : tensor<f32>
  %never = atlas.constant dense<0xFF800000> : tensor<f32>
  %keep = atlas.constant dense<[[1, 1, 0, 0], [1, 1, 1, 0], [1, 1, 1, 1], [1, 1, 1, 1]]> : tensor<4x4xi1>
  %halves = atlas.broadcast %half [] : (tensor<f32>) -> !s
  %fill = atlas.broadcast %never [] : (tensor<f32>) -> !s
  %products = atlas.matmul %q, %k : (!q, !kt) -> !s
  %scaled = atlas.binary mul %products, %halves : !s
  %scores = atlas.select %keep, %scaled, %fill : !s
  %0 = atlas.reduce max %scores [1] : (!s) -> !r
  %1 = atlas.broadcast %0 [0] : (!r) -> !s
  %2 = atlas.binary sub %scores, %1 : !s
  %3 = atlas.unary exp %2 : !s
  %4 = atlas.reduce sum %3 [1] : (!s) -> !r
  %5 = atlas.broadcast %4 [0] : (!r) -> !s
  %weights = atlas.binary div %3, %5 : !s
  %y = atlas.matmul %weights, %v : (!s, !q) -> !q
  return %y : !q
}

// -----

!q = tensor<4x1x8xf16>
!kt = tensor<4x8x6xf16>
!v = tensor<4x6x8xf16>
!s = tensor<4x1x6xf16>
!r = tensor<4x1xf16>

// Two heads that share their keys and values become two rows. A mask that is an
// input stays in the region.
// CHECK-LABEL: func @grouped_queries
// CHECK:       atlas.attention {{.*}} (tensor<2x2x8xf16>, tensor<2x6x8xf16>, tensor<2x6x8xf16>, tensor<2x2x6xf16>)
// CHECK:       atlas.binary add
// CHECK-NEXT:  atlas.yield
func.func @grouped_queries(%q: !q, %cache: tensor<2x6x8xf16>, %padding: tensor<6xf16>) -> !q {
  %repeated = atlas.broadcast %cache [0, 2, 3] : (tensor<2x6x8xf16>) -> tensor<2x2x6x8xf16>
  %v = atlas.reshape %repeated : (tensor<2x2x6x8xf16>) -> !v
  %k = atlas.transpose %v [0, 2, 1] : (!v) -> !kt
  %bias = atlas.broadcast %padding [2] : (tensor<6xf16>) -> !s
  %products = atlas.matmul %q, %k : (!q, !kt) -> !s
  %scores = atlas.binary add %products, %bias : !s
  %0 = atlas.reduce max %scores [2] : (!s) -> !r
  %1 = atlas.broadcast %0 [0, 1] : (!r) -> !s
  %2 = atlas.binary sub %scores, %1 : !s
  %3 = atlas.unary exp %2 : !s
  %4 = atlas.reduce sum %3 [2] : (!s) -> !r
  %5 = atlas.broadcast %4 [0, 1] : (!r) -> !s
  %weights = atlas.binary div %3, %5 : !s
  %y = atlas.matmul %weights, %v : (!s, !v) -> !q
  return %y : !q
}

// -----

!x = tensor<64x8xf16>
!xt = tensor<8x64xf16>
!m = tensor<64x64xf16>

// CHECK-LABEL: func @no_softmax
// CHECK:       atlas.attention {{.*}} {scale = 1.000000e+00 : f64}
// CHECK:       atlas.unary cos
// CHECK-NEXT:  atlas.yield
func.func @no_softmax(%x: !x, %w: !xt, %v: !x) -> !x {
  %0 = atlas.matmul %x, %w : (!x, !xt) -> !m
  %1 = atlas.unary cos %0 : !m
  %2 = atlas.matmul %1, %v : (!m, !x) -> !x
  return %2 : !x
}

// CHECK-LABEL: func @middle_matrix_is_needed
// CHECK-NOT:   atlas.attention
func.func @middle_matrix_is_needed(%x: !x, %w: !xt, %v: !x) -> (!x, !m) {
  %0 = atlas.matmul %x, %w : (!x, !xt) -> !m
  %1 = atlas.unary cos %0 : !m
  %2 = atlas.matmul %1, %v : (!m, !x) -> !x
  return %2, %1 : !x, !m
}

// CHECK-LABEL: func @middle_matrix_is_small
// CHECK-NOT:   atlas.attention
func.func @middle_matrix_is_small(%x: !m, %w: !m, %v: !m) -> !m {
  %0 = atlas.matmul %x, %w : (!m, !m) -> !m
  %1 = atlas.unary cos %0 : !m
  %2 = atlas.matmul %1, %v : (!m, !m) -> !m
  return %2 : !m
}

// -----

!q = tensor<4x8xf32>
!kt = tensor<8x4xf32>
!s = tensor<4x4xf32>
!r = tensor<4xf32>
!positions = tensor<4x4xi64>

// A finite fill gives no diagonal, as padding may hide a whole row. The dense
// mask is taken apart, and is never stored.
// CHECK-LABEL: func @causal_with_padding
// CHECK:       atlas.attention {{.*}} {key_mask, mask_diagonal = #atlas.sizes<"0">, scale
// CHECK:       atlas.binary and
// CHECK:       atlas.select
// CHECK-NEXT:  atlas.binary add
func.func @causal_with_padding(%q: !q, %k: !kt, %v: !q, %real: tensor<4xi1>) -> !q {
  %zero = atlas.constant dense<0.0> : tensor<f32>
  %lowest = atlas.constant dense<-3.0e38> : tensor<f32>
  %zeros = atlas.broadcast %zero [] : (tensor<f32>) -> !s
  %fill = atlas.broadcast %lowest [] : (tensor<f32>) -> !s
  %range = atlas.iota : tensor<4xi64>
  %i = atlas.broadcast %range [0] : (tensor<4xi64>) -> !positions
  %j = atlas.broadcast %range [1] : (tensor<4xi64>) -> !positions
  %seen = atlas.compare le %j, %i : !positions
  %wide = atlas.broadcast %real [1] : (tensor<4xi1>) -> tensor<4x4xi1>
  %kept = atlas.binary and %seen, %wide : tensor<4x4xi1>
  %bias = atlas.select %kept, %zeros, %fill : !s
  %products = atlas.matmul %q, %k : (!q, !kt) -> !s
  %scores = atlas.binary add %products, %bias : !s
  %0 = atlas.reduce max %scores [1] : (!s) -> !r
  %1 = atlas.broadcast %0 [0] : (!r) -> !s
  %2 = atlas.binary sub %scores, %1 : !s
  %3 = atlas.unary exp %2 : !s
  %4 = atlas.reduce sum %3 [1] : (!s) -> !r
  %5 = atlas.broadcast %4 [0] : (!r) -> !s
  %weights = atlas.binary div %3, %5 : !s
  %y = atlas.matmul %weights, %v : (!s, !q) -> !q
  return %y : !q
}
