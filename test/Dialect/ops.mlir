// Every op and attribute prints as it was written, in both of MLIR's forms.
// RUN: atlas-opt %s | atlas-opt | FileCheck %s
// RUN: atlas-opt %s --mlir-print-op-generic | atlas-opt | FileCheck %s

// CHECK-LABEL: func @sources
func.func @sources() {
  // CHECK-NEXT: atlas.constant dense<[1, 2]> : tensor<2xui8>
  %0 = atlas.constant dense<[1, 2]> : tensor<2xui8>
  // CHECK-NEXT: atlas.constant dense_resource<weight> : tensor<2xf16>
  %1 = atlas.constant dense_resource<weight> : tensor<2xf16>
  // CHECK-NEXT: atlas.iota : tensor<?xi64, #atlas.sizes<"seq[1:512]">>
  %2 = atlas.iota : tensor<?xi64, #atlas.sizes<"seq[1:512]">>
  // CHECK-NEXT: atlas.size <"past[0:511] + 1"> : tensor<i64>
  %3 = atlas.size <"past[0:511] + 1"> : tensor<i64>
  return
}

// CHECK-LABEL: func @elementwise
func.func @elementwise(%x: tensor<8xf32>) {
  // CHECK-NEXT: %0 = atlas.unary exp %arg0 {approximate} : tensor<8xf32>
  %0 = atlas.unary exp %x {approximate} : tensor<8xf32>
  // CHECK-NEXT: %1 = atlas.binary max %arg0, %0 : tensor<8xf32>
  %1 = atlas.binary max %x, %0 : tensor<8xf32>
  // CHECK-NEXT: %2 = atlas.compare le %0, %1 : tensor<8xf32>
  %2 = atlas.compare le %0, %1 : tensor<8xf32>
  // CHECK-NEXT: %3 = atlas.select %2, %0, %1 : tensor<8xf32>
  %3 = atlas.select %2, %0, %1 : tensor<8xf32>
  // CHECK-NEXT: atlas.cast %3 {relaxed} : (tensor<8xf32>) -> tensor<8xbf16>
  %4 = atlas.cast %3 {relaxed} : (tensor<8xf32>) -> tensor<8xbf16>
  return
}

// CHECK-LABEL: func @views
func.func @views(%x: tensor<2x6xf32>) {
  // CHECK-NEXT: atlas.reshape %arg0 : (tensor<2x6xf32>) -> tensor<3x4xf32>
  %0 = atlas.reshape %x : (tensor<2x6xf32>) -> tensor<3x4xf32>
  // CHECK-NEXT: atlas.transpose %arg0 [1, 0] : (tensor<2x6xf32>) -> tensor<6x2xf32>
  %1 = atlas.transpose %x [1, 0] : (tensor<2x6xf32>) -> tensor<6x2xf32>
  // CHECK-NEXT: atlas.broadcast %arg0 [0, 2] : (tensor<2x6xf32>) -> tensor<2x5x6xf32>
  %2 = atlas.broadcast %x [0, 2] : (tensor<2x6xf32>) -> tensor<2x5x6xf32>
  // CHECK-NEXT: atlas.slice %arg0 from <"1, 5"> by [1, -2] : (tensor<2x6xf32>) -> tensor<1x3xf32>
  %3 = atlas.slice %x from <"1, 5"> by [1, -2] : (tensor<2x6xf32>) -> tensor<1x3xf32>
  return
}

// CHECK-LABEL: func @movement
func.func @movement(%x: tensor<8xf32>, %fill: tensor<f32>, %ids: tensor<2x3xi32>) {
  // CHECK-NEXT: atlas.materialize %arg0 : tensor<8xf32>
  %0 = atlas.materialize %x : tensor<8xf32>
  // CHECK-NEXT: atlas.pad %arg0, %arg1 from <"1"> by [2] : (tensor<8xf32>, tensor<f32>) -> tensor<17xf32>
  %1 = atlas.pad %x, %fill from <"1"> by [2] : (tensor<8xf32>, tensor<f32>) -> tensor<17xf32>
  // CHECK-NEXT: atlas.concat %0, %1 {axis = 0 : i64} : (tensor<8xf32>, tensor<17xf32>) -> tensor<25xf32>
  %2 = atlas.concat %0, %1 {axis = 0} : (tensor<8xf32>, tensor<17xf32>) -> tensor<25xf32>
  // CHECK-NEXT: atlas.gather %arg0, %arg2 {axis = 0 : i64} : (tensor<8xf32>, tensor<2x3xi32>) -> tensor<2x3xf32>
  %3 = atlas.gather %x, %ids {axis = 0} : (tensor<8xf32>, tensor<2x3xi32>) -> tensor<2x3xf32>
  return
}

// CHECK-LABEL: func @reductions
func.func @reductions(%x: tensor<2x6xf32>) {
  // CHECK-NEXT: %0 = atlas.reduce sum %arg0 [0] : (tensor<2x6xf32>) -> tensor<6xf32>
  %0 = atlas.reduce sum %x [0] : (tensor<2x6xf32>) -> tensor<6xf32>
  // CHECK-NEXT: atlas.pool max %0 {dilations = array<i64: 1>, padding = array<i64: 1>, strides = array<i64: 2>, window = array<i64: 3>}
  %1 = atlas.pool max %0 {window = array<i64: 3>, strides = array<i64: 2>, dilations = array<i64: 1>, padding = array<i64: 1>}
      : (tensor<6xf32>) -> tensor<3xf32>
  return
}

// CHECK-LABEL: func @contractions
func.func @contractions(%x: tensor<1x8x16xf32>, %w: tensor<16x4xf32>, %filter: tensor<32x3x8xf32>) {
  // CHECK-NEXT: atlas.matmul %arg0, %arg1 {tf32} : (tensor<1x8x16xf32>, tensor<16x4xf32>) -> tensor<1x8x4xf32>
  %0 = atlas.matmul %x, %w {tf32} : (tensor<1x8x16xf32>, tensor<16x4xf32>) -> tensor<1x8x4xf32>
  // CHECK-NEXT: atlas.conv %arg0, %arg2 {dilations = array<i64: 1>, groups = 2 : i64, padding = array<i64: 1>, strides = array<i64: 1>}
  %1 = atlas.conv %x, %filter {strides = array<i64: 1>, dilations = array<i64: 1>, padding = array<i64: 1>, groups = 2}
      : (tensor<1x8x16xf32>, tensor<32x3x8xf32>) -> tensor<1x8x32xf32>
  return
}

// CHECK-LABEL: func @attention
func.func @attention(%q: tensor<4x8xf16>, %k: tensor<6x8xf16>, %bias: tensor<4x6xf32>) {
  // CHECK-NEXT: atlas.attention %arg0, %arg1, %arg1 {diagonal = #atlas.sizes<"2">, scale = 5.000000e-01 : f64, softmax}
  %0 = atlas.attention %q, %k, %k {scale = 0.5, softmax, diagonal = #atlas.sizes<"2">}
      : (tensor<4x8xf16>, tensor<6x8xf16>, tensor<6x8xf16>) -> tensor<4x8xf16>
  // CHECK-NEXT: atlas.attention %arg0, %arg1, %arg1, %arg2 {{.*}} -> tensor<4x8xf32> {
  // CHECK-NEXT: ^bb0(%[[SCORES:.*]]: tensor<4x6xf32>, %[[EXTRA:.*]]: tensor<4x6xf32>):
  // CHECK-NEXT:   %[[SUM:.*]] = atlas.binary add %[[SCORES]], %[[EXTRA]]
  // CHECK-NEXT:   atlas.yield %[[SUM]]
  %1 = atlas.attention %q, %k, %k, %bias {scale = 1.0}
      : (tensor<4x8xf16>, tensor<6x8xf16>, tensor<6x8xf16>, tensor<4x6xf32>) -> tensor<4x8xf32> {
  ^bb0(%scores: tensor<4x6xf32>, %extra: tensor<4x6xf32>):
    %sum = atlas.binary add %scores, %extra : tensor<4x6xf32>
    atlas.yield %sum : tensor<4x6xf32>
  }
  return
}

// CHECK-LABEL: func @fusion
func.func @fusion(%x: tensor<12xf32>) {
  // CHECK-NEXT: atlas.fusion %arg0 {after = array<i64>, buffers = [#atlas.buffer<workspace 256>],
  // CHECK-SAME: maps = [#atlas.map<"12 -> floordiv(d0, 4), mod(d0, 4)">]
  // CHECK-SAME: schedule = #atlas.schedule<"loop" {threads = 128, vector = 4}>}
  %0 = atlas.fusion %x {maps = [#atlas.map<"12 -> floordiv(d0, 4), mod(d0, 4)">], after = array<i64>,
      schedule = #atlas.schedule<"loop" {vector = 4, threads = 128}>, buffers = [#atlas.buffer<workspace 256>]}
      : (tensor<12xf32>) -> tensor<3x4xf32> {
  ^bb0(%in: tensor<12xf32>):
    %y = atlas.reshape %in : (tensor<12xf32>) -> tensor<3x4xf32>
    atlas.yield %y : tensor<3x4xf32>
  }
  return
}

// Sizes that are equal as polynomials give one type.
// CHECK-LABEL: func @sizes
// CHECK-SAME: tensor<?xf32, #atlas.sizes<"n[1:8] * 2 + 2">>
func.func @sizes(%x: tensor<?xf32, #atlas.sizes<"2 * (n[1:8] + 1)">>)
    -> tensor<?xf32, #atlas.sizes<"n[1:8] + 2 + n[1:8]">> {
  return %x : tensor<?xf32, #atlas.sizes<"2 + n[1:8] * 2">>
}

// CHECK: weight: "0x02000000003C0040"
{-# dialect_resources: {builtin: {weight: "0x02000000003C0040"}} #-}
