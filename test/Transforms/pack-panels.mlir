// RUN: atlas-opt %s --atlas-pack-panels | FileCheck %s

// 20 columns are padded to two panels. The matmul still sees [3, 20].
// CHECK-LABEL: @matmul
// CHECK: atlas.pad {{.*}} -> tensor<32x3xf32>
// CHECK: atlas.materialize {{.*}} : tensor<2x3x16x1xf32>
// CHECK: atlas.slice {{.*}} -> tensor<20x3xf32>
// CHECK: atlas.matmul {{.*}} (tensor<8x3xf32>, tensor<3x20xf32>)
func.func @matmul(%x: tensor<8x3xf32>) -> tensor<8x20xf32> {
  %w = atlas.constant dense_resource<w> : tensor<3x20xf32>
  %y = atlas.matmul %x, %w : (tensor<8x3xf32>, tensor<3x20xf32>) -> tensor<8x20xf32>
  return %y : tensor<8x20xf32>
}

// A few rows take dot products, and an input is packed at run time.
// CHECK-LABEL: @left_alone
// CHECK-NOT: atlas.materialize
// CHECK: return
func.func @left_alone(%row: tensor<1x3xf32>, %x: tensor<8x3xf32>, %v: tensor<3x20xf32>)
    -> (tensor<1x20xf32>, tensor<8x20xf32>) {
  %w = atlas.constant dense_resource<w> : tensor<3x20xf32>
  %y = atlas.matmul %row, %w : (tensor<1x3xf32>, tensor<3x20xf32>) -> tensor<1x20xf32>
  %z = atlas.matmul %x, %v : (tensor<8x3xf32>, tensor<3x20xf32>) -> tensor<8x20xf32>
  return %y, %z : tensor<1x20xf32>, tensor<8x20xf32>
}

// CHECK-LABEL: @convolutions
// CHECK: atlas.materialize {{.*}} : tensor<2x15x16x1xf32>
// CHECK: atlas.conv
// CHECK: atlas.materialize {{.*}} : tensor<3x32xf32>
// CHECK: atlas.conv {{.*}}groups = 32
func.func @convolutions(%x: tensor<1x9x5xf32>) -> tensor<1x5x32xf32> {
  %dense = atlas.constant dense_resource<dense> : tensor<32x3x5xf32>
  %y = atlas.conv %x, %dense {strides = array<i64: 1>, dilations = array<i64: 1>, padding = array<i64: 0>, groups = 1}
      : (tensor<1x9x5xf32>, tensor<32x3x5xf32>) -> tensor<1x7x32xf32>
  %depthwise = atlas.constant dense_resource<depthwise> : tensor<32x3x1xf32>
  %z = atlas.conv %y, %depthwise {strides = array<i64: 1>, dilations = array<i64: 1>, padding = array<i64: 0>, groups = 32}
      : (tensor<1x7x32xf32>, tensor<32x3x1xf32>) -> tensor<1x5x32xf32>
  return %z : tensor<1x5x32xf32>
}

// Bytes go four to a word, even for one row. A depth of 7 is padded to two words.
// CHECK-LABEL: @bytes
// CHECK: atlas.materialize {{.*}} : tensor<2x2x16x4xi8>
// CHECK: atlas.matmul {{.*}} (tensor<1x7xi8>, tensor<7x20xi8>)
func.func @bytes(%x: tensor<1x7xi8>) -> tensor<1x20xi32> {
  %w = atlas.constant dense_resource<codes> : tensor<7x20xi8>
  %y = atlas.matmul %x, %w : (tensor<1x7xi8>, tensor<7x20xi8>) -> tensor<1x20xi32>
  return %y : tensor<1x20xi32>
}
