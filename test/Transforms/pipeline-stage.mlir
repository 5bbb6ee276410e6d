// RUN: atlas-opt %s --atlas-pipeline-stage='stage=0 stages=2' | FileCheck %s --check-prefix FIRST
// RUN: atlas-opt %s --atlas-pipeline-stage='stage=1 stages=2' | FileCheck %s --check-prefix SECOND
// RUN: %status 1 atlas-opt %s --atlas-pipeline-stage='stage=2 stages=2' | FileCheck %s --check-prefix NONE

// The cut halves the matmuls, and leaves the activation with its own.
// FIRST:         -> (tensor<512x512xf16> {atlas.name = "stage.2.0"})
// FIRST-COUNT-2: atlas.matmul
// FIRST-NEXT:    atlas.unary gelu
// FIRST-NEXT:    return

// SECOND:         @main(%arg0: tensor<512x512xf16> {atlas.name = "w"}, %arg1: tensor<512x512xf16> {atlas.name = "stage.2.0"})
// SECOND-SAME:    -> (tensor<512x512xf16> {atlas.name = "y"})
// SECOND-COUNT-2: atlas.matmul
// SECOND-NEXT:    return

// NONE: there is no part 2 of 2
!t = tensor<512x512xf16>
func.func @main(%x: !t {atlas.name = "x"}, %w: !t {atlas.name = "w"}) -> (!t {atlas.name = "y"}) {
  %a = atlas.matmul %x, %w : (!t, !t) -> !t
  %b = atlas.matmul %a, %w : (!t, !t) -> !t
  %c = atlas.unary gelu %b : !t
  %d = atlas.matmul %c, %w : (!t, !t) -> !t
  %y = atlas.matmul %d, %w : (!t, !t) -> !t
  return %y : !t
}
