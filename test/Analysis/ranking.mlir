// Of the families that accept a fusion, the one with the least estimated time is taken.
// RUN: atlas-opt %s --atlas-fuse --atlas-tile | FileCheck %s

// A 16x16 matrix would leave most of a transposing block idle.
// CHECK-LABEL: func @many_small_transposes
// CHECK: #atlas.schedule<"loop"
!small = tensor<4096x16x16xf16>
func.func @many_small_transposes(%x: !small) -> !small {
  %0 = atlas.transpose %x [0, 2, 1] : (!small) -> !small
  return %0 : !small
}

// CHECK-LABEL: func @one_large_transpose
// CHECK: #atlas.schedule<"transpose"
!large = tensor<1024x1024xf16>
func.func @one_large_transpose(%x: !large) -> !large {
  %0 = atlas.transpose %x [1, 0] : (!large) -> !large
  return %0 : !large
}

// Each product would fill a small part of a wgmma tile.
// CHECK-LABEL: func @many_small_matmuls
// CHECK: #atlas.schedule<"mma"
!rows = tensor<4096x27x64xf16>
!columns = tensor<4096x64x27xf16>
func.func @many_small_matmuls(%a: !rows) -> tensor<4096x27x27xf16> {
  %b = atlas.transpose %a [0, 2, 1] : (!rows) -> !columns
  %0 = atlas.matmul %a, %b : (!rows, !columns) -> tensor<4096x27x27xf16>
  return %0 : tensor<4096x27x27xf16>
}

// The two estimates are within their error of each other.
// CHECK-LABEL: func @one_small_matmul
// CHECK: #atlas.schedule<"wgmma"
!square = tensor<64x64xf16>
func.func @one_small_matmul(%a: !square, %b: !square) -> !square {
  %0 = atlas.matmul %a, %b : (!square, !square) -> !square
  return %0 : !square
}
