// RUN: atlas-opt %s --atlas-fuse --atlas-merge-stages | atlas-opt --atlas-tile | FileCheck %s
// RUN: atlas-opt %s --atlas-fuse --atlas-merge-stages=remarks 2>&1 >/dev/null | FileCheck %s --check-prefix=WHY

!row = tensor<1x512xf32>
!rows = tensor<32x512xf32>
!weights = tensor<64x512xf32>
!matrix = tensor<512x64xf32>

// The norm is copied into both matmuls, and never stored.
// CHECK-LABEL: func @norm_before_two_matmuls
// CHECK-COUNT-2: atlas.stage block
// CHECK-NOT:   atlas.fusion
// CHECK:       return
func.func @norm_before_two_matmuls(%x: !row, %u: !weights, %v: !weights) -> (tensor<1x64xf32>, tensor<1x64xf32>) {
  %0 = atlas.reduce sum %x [1] : (tensor<1x512xf32>) -> tensor<1xf32>
  %1 = atlas.broadcast %0 [0] : (tensor<1xf32>) -> tensor<1x512xf32>
  %2 = atlas.binary div %x, %1 : tensor<1x512xf32>
  %3 = atlas.transpose %u [1, 0] : (!weights) -> !matrix
  %4 = atlas.matmul %2, %3 : (!row, !matrix) -> tensor<1x64xf32>
  %5 = atlas.transpose %v [1, 0] : (!weights) -> !matrix
  %6 = atlas.matmul %2, %5 : (!row, !matrix) -> tensor<1x64xf32>
  return %4, %6 : tensor<1x64xf32>, tensor<1x64xf32>
}

// CHECK-LABEL: func @norm_that_is_an_output
// CHECK-NOT:   atlas.stage
// WHY: not merged with a producer: skinny needs a norm that only matmuls read
func.func @norm_that_is_an_output(%x: !row, %u: !weights) -> (!row, tensor<1x64xf32>) {
  %0 = atlas.reduce sum %x [1] : (tensor<1x512xf32>) -> tensor<1xf32>
  %1 = atlas.broadcast %0 [0] : (tensor<1xf32>) -> tensor<1x512xf32>
  %2 = atlas.binary div %x, %1 : tensor<1x512xf32>
  %3 = atlas.transpose %u [1, 0] : (!weights) -> !matrix
  %4 = atlas.matmul %2, %3 : (!row, !matrix) -> tensor<1x64xf32>
  return %2, %4 : !row, tensor<1x64xf32>
}

// CHECK-LABEL: func @norm_of_many_rows
// CHECK-NOT:   atlas.stage
// WHY: not merged with a producer: no kernel family takes such stages together
func.func @norm_of_many_rows(%x: !rows, %u: !weights) -> tensor<32x64xf32> {
  %0 = atlas.reduce sum %x [1] : (tensor<32x512xf32>) -> tensor<32xf32>
  %1 = atlas.broadcast %0 [0] : (tensor<32xf32>) -> tensor<32x512xf32>
  %2 = atlas.binary div %x, %1 : tensor<32x512xf32>
  %3 = atlas.transpose %u [1, 0] : (!weights) -> !matrix
  %4 = atlas.matmul %2, %3 : (!rows, !matrix) -> tensor<32x64xf32>
  return %4 : tensor<32x64xf32>
}

!tall = tensor<2048x256xf16>
!short = tensor<512x256xf16>
!w = tensor<256x256xf16>

// The second matmul shares a launch with one of the others, which can't share one.
// CHECK-LABEL: func @independent_matmuls
// CHECK:       :2 = atlas.fusion {{.*}}"wgmma"
// CHECK-COUNT-2: = atlas.stage {maps
// CHECK-NOT:   atlas.stage
// WHY: not merged with a producer: wgmma loads a contraction's inputs from global memory alone
func.func @independent_matmuls(%a: !tall, %b: !short, %w: !w) -> (!short, !tall) {
  %0 = atlas.matmul %a, %w : (!tall, !w) -> !tall
  %1 = atlas.matmul %b, %w : (!short, !w) -> !short
  %2 = atlas.matmul %0, %w : (!tall, !w) -> !tall
  return %1, %2 : !short, !tall
}

!y = tensor<32768x64xf16>
!z = tensor<1024x64xf16>
!square = tensor<64x64xf16>

// Merges compose: each matmul gets its norm, and then both share a launch.
// CHECK-LABEL: func @independent_matmuls_with_norms
// CHECK-NEXT:  atlas.fusion {{.*}}"wgmma"
// CHECK-COUNT-2: atlas.stage thread
// CHECK-NOT:   atlas.fusion
// CHECK:       return
func.func @independent_matmuls_with_norms(%a: !y, %b: !z, %w: !square) -> (!y, !z) {
  %0 = atlas.matmul %a, %w : (!y, !square) -> !y
  %1 = atlas.reduce sum %0 [1] : (!y) -> tensor<32768xf16>
  %2 = atlas.broadcast %1 [0] : (tensor<32768xf16>) -> !y
  %3 = atlas.binary div %0, %2 : !y
  %4 = atlas.matmul %b, %w : (!z, !square) -> !z
  %5 = atlas.reduce sum %4 [1] : (!z) -> tensor<1024xf16>
  %6 = atlas.broadcast %5 [0] : (tensor<1024xf16>) -> !z
  %7 = atlas.binary div %4, %6 : !z
  return %3, %7 : !y, !z
}

// CHECK-LABEL: func @reduces_columns
// CHECK-NOT:   atlas.stage
// WHY: not merged with a producer: wgmma follows a contraction only with reductions along its rows
func.func @reduces_columns(%a: !square, %w: !square) -> tensor<64xf16> {
  %0 = atlas.matmul %a, %w : (!square, !square) -> !square
  %1 = atlas.reduce sum %0 [0] : (!square) -> tensor<64xf16>
  return %1 : tensor<64xf16>
}

// CHECK-LABEL: func @cycle
// CHECK-NOT:   atlas.stage
// WHY: not merged with a producer: a launch between them reads one and feeds the other
func.func @cycle(%a: !square, %w: !square) -> !square {
  %0 = atlas.matmul %a, %w : (!square, !square) -> !square
  %1 = atlas.matmul %w, %0 : (!square, !square) -> !square
  %2 = atlas.matmul %0, %1 : (!square, !square) -> !square
  return %2 : !square
}
