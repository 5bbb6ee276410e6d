// RUN: atlas-opt %s --atlas-fuse --atlas-transpose-symmetric --atlas-tile='schedule=wgmma:triangle=1' | FileCheck %s

!wide = tensor<1024x1536xf16>
!tall = tensor<1536x1024xf16>
!square = tensor<1024x1024xf16>

// A Gram matrix, and a polynomial of it. The last product is not symmetric.
// CHECK-LABEL: func @polynomial
// CHECK: triangle = 1
// CHECK: triangle = 1
// CHECK: %[[ALONG_K:.*]] = atlas.transpose
// CHECK-NEXT: atlas.matmul %{{.*}}, %[[ALONG_K]]
// CHECK-NOT: triangle = 1
func.func @polynomial(%x: !wide) -> !wide {
  %t = atlas.transpose %x [1, 0] : (!wide) -> !tall
  %a = atlas.matmul %x, %t : (!wide, !tall) -> !square
  %aa = atlas.matmul %a, %a : (!square, !square) -> !square
  %b = atlas.binary add %a, %aa : !square
  %y = atlas.matmul %b, %x : (!square, !wide) -> !wide
  return %y : !wide
}

// CHECK-LABEL: func @spoilt_by_a_bias
// CHECK-NOT: triangle = 1
func.func @spoilt_by_a_bias(%x: !wide, %bias: tensor<1024xf16>) -> !square {
  %t = atlas.transpose %x [1, 0] : (!wide) -> !tall
  %a = atlas.matmul %x, %t : (!wide, !tall) -> !square
  %rows = atlas.broadcast %bias [1] : (tensor<1024xf16>) -> !square
  %y = atlas.binary add %a, %rows : !square
  return %y : !square
}

// CHECK-LABEL: func @square_of_any_matrix
// CHECK-NOT: triangle = 1
func.func @square_of_any_matrix(%x: !square) -> !square {
  %y = atlas.matmul %x, %x : (!square, !square) -> !square
  return %y : !square
}

// The last two fusions have equal bodies, but only one adds a symmetric matrix.
// CHECK-LABEL: func @equal_but_for_symmetry
// CHECK-COUNT-2: triangle = 1
// CHECK-NOT: triangle = 1
func.func @equal_but_for_symmetry(%x: !wide, %u: !wide, %v: !wide, %any: !square) -> (!square, !square, !square) {
  %xt = atlas.transpose %x [1, 0] : (!wide) -> !tall
  %gram = atlas.matmul %x, %xt : (!wide, !tall) -> !square
  %ut = atlas.transpose %u [1, 0] : (!wide) -> !tall
  %uu = atlas.matmul %u, %ut : (!wide, !tall) -> !square
  %y = atlas.binary add %uu, %gram : !square
  %vt = atlas.transpose %v [1, 0] : (!wide) -> !tall
  %vv = atlas.matmul %v, %vt : (!wide, !tall) -> !square
  %z = atlas.binary add %vv, %any : !square
  return %gram, %y, %z : !square, !square, !square
}
