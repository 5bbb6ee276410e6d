// RUN: atlas-opt %s --atlas-fuse --atlas-find-symmetry | FileCheck %s

!wide = tensor<64x96xf16>
!tall = tensor<96x64xf16>
!square = tensor<64x64xf16>

// A Gram matrix, and a polynomial of it. The last product is not symmetric.
// CHECK-LABEL: func @polynomial
// CHECK: atlas.matmul {{.*}}atlas.symmetric
// CHECK: %[[ALONG_K:.*]] = atlas.transpose
// CHECK-NEXT: atlas.matmul %{{.*}}, %[[ALONG_K]] {{.*}}atlas.symmetric
// CHECK-NOT: atlas.symmetric
func.func @polynomial(%x: !wide) -> !wide {
  %t = atlas.transpose %x [1, 0] : (!wide) -> !tall
  %a = atlas.matmul %x, %t : (!wide, !tall) -> !square
  %aa = atlas.matmul %a, %a : (!square, !square) -> !square
  %b = atlas.binary add %a, %aa : !square
  %y = atlas.matmul %b, %x : (!square, !wide) -> !wide
  return %y : !wide
}

// CHECK-LABEL: func @spoilt_by_a_bias
// CHECK-NOT: atlas.symmetric
func.func @spoilt_by_a_bias(%x: !wide, %bias: tensor<64xf16>) -> !square {
  %t = atlas.transpose %x [1, 0] : (!wide) -> !tall
  %a = atlas.matmul %x, %t : (!wide, !tall) -> !square
  %rows = atlas.broadcast %bias [1] : (tensor<64xf16>) -> !square
  %y = atlas.binary add %a, %rows : !square
  return %y : !square
}

// CHECK-LABEL: func @square_of_any_matrix
// CHECK-NOT: atlas.symmetric
func.func @square_of_any_matrix(%x: !square) -> !square {
  %y = atlas.matmul %x, %x : (!square, !square) -> !square
  return %y : !square
}
