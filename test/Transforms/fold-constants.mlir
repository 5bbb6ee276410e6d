// RUN: atlas-opt %s --atlas-fold-constants | FileCheck %s

// CHECK-LABEL: func @arithmetic
// CHECK-NEXT: %[[FOLDED:.*]] = atlas.constant dense<[-7, -15]> : tensor<2xi32>
// CHECK-NEXT: atlas.binary add %arg0, %[[FOLDED]]
// CHECK-NEXT: return
func.func @arithmetic(%x: tensor<2xi32>) -> tensor<2xi32> {
  %w = atlas.constant dense<[[3, 4], [7, 8]]> : tensor<2x2xi32>
  %0 = atlas.reduce sum %w [1] : (tensor<2x2xi32>) -> tensor<2xi32>
  %1 = atlas.unary neg %0 : tensor<2xi32>
  %2 = atlas.binary add %x, %1 : tensor<2xi32>
  return %2 : tensor<2xi32>
}

// CHECK-LABEL: func @views_stay
// CHECK-NEXT: atlas.constant dense<{{\[\[}}1, 2], [3, 4]]>
// CHECK-NEXT: atlas.transpose
func.func @views_stay() -> tensor<2x2xi32> {
  %w = atlas.constant dense<[[1, 2], [3, 4]]> : tensor<2x2xi32>
  %0 = atlas.transpose %w [1, 0] : (tensor<2x2xi32>) -> tensor<2x2xi32>
  return %0 : tensor<2x2xi32>
}

// CHECK-LABEL: func @materialize_packs
// CHECK-NEXT: atlas.constant dense<{{\[\[}}1, 3], [2, 4]]>
// CHECK-NEXT: return
func.func @materialize_packs() -> tensor<2x2xi32> {
  %w = atlas.constant dense<[[1, 2], [3, 4]]> : tensor<2x2xi32>
  %0 = atlas.transpose %w [1, 0] : (tensor<2x2xi32>) -> tensor<2x2xi32>
  %1 = atlas.materialize %0 : tensor<2x2xi32>
  return %1 : tensor<2x2xi32>
}

// CHECK-LABEL: func @little_data_stays_little
// CHECK: atlas.unary neg
func.func @little_data_stays_little() -> tensor<1048576xi64> {
  %0 = atlas.iota : tensor<1048576xi64>
  %1 = atlas.unary neg %0 : tensor<1048576xi64>
  return %1 : tensor<1048576xi64>
}

// CHECK-LABEL: func @sizes_wait_for_the_run
// CHECK: atlas.unary neg
func.func @sizes_wait_for_the_run() -> tensor<i64> {
  %0 = atlas.size <"n[1:8]"> : tensor<i64>
  %1 = atlas.unary neg %0 : tensor<i64>
  return %1 : tensor<i64>
}
