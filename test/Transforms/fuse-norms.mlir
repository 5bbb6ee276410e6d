// RUN: atlas-opt %s --atlas-fuse --atlas-fuse-norms --atlas-tile | FileCheck %s

// CHECK-LABEL: func @one_row
// CHECK:     atlas.fusion {{.*}}atlas.prologue{{.*}}"skinny"
// CHECK:     atlas.reduce sum
// CHECK:     atlas.matmul
// CHECK-NOT: atlas.fusion
func.func @one_row(%x: tensor<1x512xf32>, %lines: tensor<64x512xf32>) -> tensor<1x64xf32> {
  %0 = atlas.reduce sum %x [1] : (tensor<1x512xf32>) -> tensor<1xf32>
  %1 = atlas.broadcast %0 [0] : (tensor<1xf32>) -> tensor<1x512xf32>
  %2 = atlas.binary div %x, %1 : tensor<1x512xf32>
  %w = atlas.transpose %lines [1, 0] : (tensor<64x512xf32>) -> tensor<512x64xf32>
  %3 = atlas.matmul %2, %w : (tensor<1x512xf32>, tensor<512x64xf32>) -> tensor<1x64xf32>
  return %3 : tensor<1x64xf32>
}

// CHECK-LABEL: func @many_rows
// CHECK-NOT: atlas.prologue
func.func @many_rows(%x: tensor<32x512xf32>, %lines: tensor<64x512xf32>) -> tensor<32x64xf32> {
  %0 = atlas.reduce sum %x [1] : (tensor<32x512xf32>) -> tensor<32xf32>
  %1 = atlas.broadcast %0 [0] : (tensor<32xf32>) -> tensor<32x512xf32>
  %2 = atlas.binary div %x, %1 : tensor<32x512xf32>
  %w = atlas.transpose %lines [1, 0] : (tensor<64x512xf32>) -> tensor<512x64xf32>
  %3 = atlas.matmul %2, %w : (tensor<32x512xf32>, tensor<512x64xf32>) -> tensor<32x64xf32>
  return %3 : tensor<32x64xf32>
}
