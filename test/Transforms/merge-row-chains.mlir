// RUN: atlas-opt %s --atlas-fuse --atlas-merge-stages | atlas-opt --atlas-tile | FileCheck %s
// RUN: atlas-opt %s --atlas-fuse --atlas-merge-stages=target=sm_80 | FileCheck %s --check-prefix=NO-CLUSTERS
// RUN: atlas-opt %s --atlas-fuse --atlas-merge-stages=target=cpu | FileCheck %s --check-prefix=APART
// RUN: atlas-opt %s --atlas-fuse --atlas-merge-stages=schedule=fma | FileCheck %s --check-prefix=APART

// NO-CLUSTERS: atlas.stage block
// APART-NOT: atlas.stage

!x = tensor<16x2xf16>
!w = tensor<2x2xf16>

// A stage's result is stored only if the caller needs it.
// CHECK-LABEL: func @layers
// CHECK:      atlas.fusion {{.*}}"row_chain"
// CHECK:      %[[HIDDEN:.*]] = atlas.stage cluster
// CHECK:        atlas.matmul %arg
// CHECK-NEXT:   atlas.unary tanh
// CHECK:      atlas.matmul %[[HIDDEN]]
// CHECK:      atlas.reduce max
// CHECK:      atlas.yield %[[HIDDEN]], %{{[0-9]+}} :
// CHECK-NOT:  atlas.fusion
func.func @layers(%x: !x) -> (!x, !x) {
  %u = atlas.constant dense<[[1.0, 2.0], [3.0, 4.0]]> : !w
  %0 = atlas.matmul %x, %u : (!x, !w) -> !x
  %1 = atlas.unary tanh %0 : !x
  %2 = atlas.matmul %1, %u : (!x, !w) -> !x
  %3 = atlas.reduce max %2 [1] : (!x) -> tensor<16xf16>
  %4 = atlas.broadcast %3 [0] : (tensor<16xf16>) -> !x
  %5 = atlas.binary sub %2, %4 : !x
  return %1, %5 : !x, !x
}

// CHECK-LABEL: func @reads_other_rows
// CHECK-NOT:   atlas.stage
func.func @reads_other_rows(%x: !w) -> !w {
  %u = atlas.constant dense<[[1.0, 2.0], [3.0, 4.0]]> : !w
  %0 = atlas.matmul %x, %u : (!w, !w) -> !w
  %1 = atlas.transpose %0 [1, 0] : (!w) -> !w
  %2 = atlas.matmul %1, %u : (!w, !w) -> !w
  return %2 : !w
}

// CHECK-LABEL: func @weights_that_are_inputs
// CHECK-NOT:   atlas.stage
func.func @weights_that_are_inputs(%x: !x, %u: !w) -> !x {
  %0 = atlas.matmul %x, %u : (!x, !w) -> !x
  %1 = atlas.matmul %0, %u : (!x, !w) -> !x
  return %1 : !x
}

// TF32 weights are rounded, and stored in f16 where a power of two makes them fit.
// CHECK-LABEL: func @tf32
// CHECK:       atlas.constant {{.*}} : tensor<1x1x1x8x4x4x2x1xf16>
// CHECK-NEXT:  atlas.constant {{.*}} : tensor<1x1x2x8x4x2x2x1xf32>
// CHECK:       atlas.constant dense<6.250000e-02> : tensor<f32>
!wide = tensor<2x2xf32>
func.func @tf32(%x: !wide) -> !wide {
  %small = atlas.constant dense<[[1.0, 0.0], [3.0, 4.0e-6]]> : !wide
  %spread = atlas.constant dense<[[1.0, 2.0], [3.0, 4.0e-12]]> : !wide
  %0 = atlas.matmul %x, %small {tf32} : (!wide, !wide) -> !wide
  %1 = atlas.matmul %0, %spread {tf32} : (!wide, !wide) -> !wide
  return %1 : !wide
}

// CHECK-LABEL: func @too_many_rows_to_gain
// CHECK-NOT:   atlas.stage
!tall = tensor<1048576x2xf16>
func.func @too_many_rows_to_gain(%x: !tall) -> !tall {
  %u = atlas.constant dense<[[1.0, 2.0], [3.0, 4.0]]> : !w
  %0 = atlas.matmul %x, %u : (!tall, !w) -> !tall
  %1 = atlas.matmul %0, %u : (!tall, !w) -> !tall
  return %1 : !tall
}
