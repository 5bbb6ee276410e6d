// RUN: atlas-opt %s --atlas-merge-matmuls | FileCheck %s

// The projection without a bias gets -0, which changes no value.
// CHECK-LABEL: func @siblings
// CHECK:      atlas.constant dense<-0.000000e+00>
// CHECK:      %[[WEIGHTS:.*]] = atlas.concat {{.*}} -> tensor<4x24xf32>
// CHECK-NEXT: %[[PRODUCT:.*]] = atlas.matmul %arg0, %[[WEIGHTS]]
// CHECK-NOT:  atlas.matmul
// CHECK:      %[[BOTH:.*]] = atlas.binary add %[[PRODUCT]]
// CHECK-NEXT: atlas.slice %[[BOTH]] from <"0, 0"> {{.*}} -> tensor<2x8xf32>
// CHECK-NEXT: atlas.slice %[[BOTH]] from <"0, 8"> {{.*}} -> tensor<2x16xf32>
// CHECK-NEXT: return
func.func @siblings(%x: tensor<2x4xf32>) -> (tensor<2x8xf32>, tensor<2x16xf32>) {
  %u = atlas.constant dense_resource<u> : tensor<4x8xf32>
  %0 = atlas.matmul %x, %u : (tensor<2x4xf32>, tensor<4x8xf32>) -> tensor<2x8xf32>
  %bias = atlas.constant dense_resource<bias> : tensor<8xf32>
  %rows = atlas.broadcast %bias [1] : (tensor<8xf32>) -> tensor<2x8xf32>
  %1 = atlas.binary add %0, %rows : tensor<2x8xf32>
  %v = atlas.constant dense_resource<v> : tensor<4x16xf32>
  %2 = atlas.matmul %x, %v : (tensor<2x4xf32>, tensor<4x16xf32>) -> tensor<2x16xf32>
  return %1, %2 : tensor<2x8xf32>, tensor<2x16xf32>
}

// CHECK-LABEL: func @many_rows_keep_their_epilogues
// CHECK-COUNT-2: atlas.matmul
func.func @many_rows_keep_their_epilogues(%x: tensor<512x4xf32>) -> (tensor<512x8xf32>, tensor<512x8xf32>) {
  %u = atlas.constant dense_resource<u> : tensor<4x8xf32>
  %v = atlas.constant dense_resource<w> : tensor<4x8xf32>
  %0 = atlas.matmul %x, %u : (tensor<512x4xf32>, tensor<4x8xf32>) -> tensor<512x8xf32>
  %1 = atlas.matmul %x, %v : (tensor<512x4xf32>, tensor<4x8xf32>) -> tensor<512x8xf32>
  %2 = atlas.unary exp %0 : tensor<512x8xf32>
  %3 = atlas.unary tanh %1 : tensor<512x8xf32>
  return %2, %3 : tensor<512x8xf32>, tensor<512x8xf32>
}

// CHECK-LABEL: func @weights_that_are_inputs
// CHECK-COUNT-2: atlas.matmul
func.func @weights_that_are_inputs(%x: tensor<2x4xf32>, %u: tensor<4x8xf32>, %v: tensor<4x8xf32>) -> (tensor<2x8xf32>, tensor<2x8xf32>) {
  %0 = atlas.matmul %x, %u : (tensor<2x4xf32>, tensor<4x8xf32>) -> tensor<2x8xf32>
  %1 = atlas.matmul %x, %v : (tensor<2x4xf32>, tensor<4x8xf32>) -> tensor<2x8xf32>
  return %0, %1 : tensor<2x8xf32>, tensor<2x8xf32>
}
