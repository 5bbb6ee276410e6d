// RUN: atlas-opt %s --atlas-fuse --atlas-chain-rows | FileCheck %s
// RUN: atlas-opt %s --atlas-fuse --atlas-chain-rows=target=cpu | FileCheck %s --check-prefix=CPU

// CPU-NOT: atlas.chain

!x = tensor<16x32xf16>
!w = tensor<32x32xf16>

// Each stage ends in a materialize, and one that the caller needs is a result.
// CHECK-LABEL: func @layers
// CHECK:      atlas.fusion {{.*}} {atlas.chain,
// CHECK:      %[[X:.*]] = atlas.materialize %arg
// CHECK-NEXT: atlas.matmul %[[X]]
// CHECK-NEXT: atlas.unary tanh
// CHECK-NEXT: %[[HIDDEN:.*]] = atlas.materialize
// CHECK-NEXT: atlas.matmul %[[HIDDEN]]
// CHECK-NEXT: %[[PRODUCT:.*]] = atlas.materialize
// CHECK-NEXT: atlas.reduce max %[[PRODUCT]]
// CHECK:      %[[Y:.*]] = atlas.materialize
// CHECK-NEXT: atlas.yield %[[HIDDEN]], %[[Y]]
// CHECK-NOT:  atlas.fusion
func.func @layers(%x: !x) -> (!x, !x) {
  %u = atlas.constant dense_resource<u> : !w
  %0 = atlas.matmul %x, %u : (!x, !w) -> !x
  %1 = atlas.unary tanh %0 : !x
  %2 = atlas.matmul %1, %u : (!x, !w) -> !x
  %3 = atlas.reduce max %2 [1] : (!x) -> tensor<16xf16>
  %4 = atlas.broadcast %3 [0] : (tensor<16xf16>) -> !x
  %5 = atlas.binary sub %2, %4 : !x
  return %1, %5 : !x, !x
}

// CHECK-LABEL: func @reads_other_rows
// CHECK-NOT:   atlas.chain
func.func @reads_other_rows(%x: !w) -> !w {
  %u = atlas.constant dense_resource<u> : !w
  %0 = atlas.matmul %x, %u : (!w, !w) -> !w
  %1 = atlas.transpose %0 [1, 0] : (!w) -> !w
  %2 = atlas.matmul %1, %u : (!w, !w) -> !w
  return %2 : !w
}

// CHECK-LABEL: func @weights_that_are_inputs
// CHECK-NOT:   atlas.chain
func.func @weights_that_are_inputs(%x: !x, %u: !w) -> !x {
  %0 = atlas.matmul %x, %u : (!x, !w) -> !x
  %1 = atlas.matmul %0, %u : (!x, !w) -> !x
  return %1 : !x
}

// CHECK-LABEL: func @too_many_rows_to_gain
// CHECK-NOT:   atlas.chain
!tall = tensor<65536x256xf16>
!square = tensor<256x256xf16>
func.func @too_many_rows_to_gain(%x: !tall) -> !tall {
  %u = atlas.constant dense_resource<v> : !square
  %0 = atlas.matmul %x, %u : (!tall, !square) -> !tall
  %1 = atlas.matmul %0, %u : (!tall, !square) -> !tall
  return %1 : !tall
}
