// RUN: atlas-opt %s --atlas-lay-out-state --atlas-simplify | FileCheck %s --check-prefix=LAYOUT
// RUN: atlas-opt %s --atlas-lay-out-state --atlas-simplify --atlas-fuse --atlas-copy-tied-operands | FileCheck %s

!past = tensor<2x?x8xf32, #atlas.sizes<"2, past[0:9], 8">>
!present = tensor<2x?x8xf32, #atlas.sizes<"2, past[0:9] + 1, 8">>
!narrow = tensor<2x?x8xf16, #atlas.sizes<"2, past[0:9] + 1, 8">>

// The growing axis comes first, and the type is the one that it is read in.
// LAYOUT-LABEL: func.func @cache(%arg0: tensor<?x2x8xf16
// LAYOUT-SAME: -> (tensor<?x2x8xf16, {{.*}}> {atlas.growing_axis = 1 : i64, atlas.replaces = 0 : i64}

// Nothing copies it, and its reader comes after the writer of its new row.
// CHECK-LABEL: func.func @cache(
// CHECK: %[[ROW:.*]] = atlas.fusion %arg1 {
// CHECK-NOT: atlas.fusion
// CHECK: %[[PRESENT:.*]] = atlas.append %arg0, %[[ROW]]
// CHECK-NEXT: atlas.fusion %[[PRESENT]] {
// CHECK-NOT: atlas.fusion
// CHECK: return %[[PRESENT]],
func.func @cache(%past: !past, %x: tensor<2x1x8xf32>) -> (!present {atlas.replaces = 0 : i64}, !narrow) {
  %present = atlas.concat %past, %x {axis = 1} : (!past, tensor<2x1x8xf32>) -> !present
  %read = atlas.cast %present {relaxed} : (!present) -> !narrow
  %y = atlas.unary exp %read : !narrow
  return %present, %y : !present, !narrow
}

!short = tensor<?xf32, #atlas.sizes<"past[0:9]">>
!longer = tensor<?xf32, #atlas.sizes<"past[0:9] + 1">>

// A new row would not start on a 16-byte boundary.
// CHECK-LABEL: func.func @misaligned(
// CHECK-SAME: {atlas.replaces = 0 : i64}
// CHECK: atlas.concat
func.func @misaligned(%past: !short, %x: tensor<1xf32>) -> (!longer {atlas.replaces = 0 : i64}) {
  %present = atlas.concat %past, %x {axis = 0} : (!short, tensor<1xf32>) -> !longer
  return %present : !longer
}
