// RUN: atlas-opt %s --atlas-expand-recurrences=target=cpu_avx2 | FileCheck %s --check-prefix LOOP --implicit-check-not atlas.recurrence
// RUN: atlas-opt %s --atlas-expand-recurrences="target=sm_80 precision=tf32" | FileCheck %s --check-prefix LOOP --implicit-check-not atlas.recurrence
// RUN: atlas-opt %s --atlas-expand-recurrences="target=sm_80 precision=fp16" | FileCheck %s --check-prefix KEPT --implicit-check-not atlas.loop
// RUN: atlas-opt %s --atlas-pipeline="target=sm_90 precision=fp16" | FileCheck %s --check-prefix FUSED --implicit-check-not atlas.fusion
// RUN: atlas-opt %s --atlas-precision=precision=tf32 | FileCheck %s --check-prefix TF32 --implicit-check-not approximate

// A direction has 2 MiB of weights in f32. Each loop multiplies only by the gate
// that the cell uses.
// LOOP:      atlas.loop
// LOOP:      atlas.matmul {{.*}} -> tensor<3x512xf32>
// LOOP:      atlas.unary tanh {{.*}} : tensor<3x512xf32>
// LOOP:      atlas.constant dense<8>
// LOOP-NEXT: atlas.loop
// LOOP:      atlas.constant dense<-1>
// LOOP:      atlas.slice {{.*}} by [-1, 1, 1, 1]
// LOOP:      atlas.concat

// KEPT: atlas.recurrence

// TF32: atlas.recurrence {{.*}}tf32}

// The history has an epilogue, and the last state has none.
// FUSED:      :2 = atlas.fusion {{.*}}schedule<"recurrence"
// FUSED:      atlas.recurrence {{.*}} : (tensor<2x2x512x512xf16>,
// FUSED:      atlas.unary tanh {{.*}} {approximate}
// FUSED:      atlas.unary abs
// FUSED:      atlas.fusion {{.*}}schedule<"loop"
// FUSED:      atlas.unary neg

!state = tensor<1x3x2x512xf32>
!steps = tensor<9x3x2x512xf32>

func.func @layer(%h: !state, %x: !steps) -> (!steps, !state) {
  %w = atlas.constant dense<0.5> : tensor<2x2x512x512xf32>
  %all, %last = atlas.recurrence %w, %h, %x {reversed = array<i1: false, true>}
      : (tensor<2x2x512x512xf32>, !state, !steps) -> (!steps, !state) {
  ^bb0(%unused: !state, %product: !state, %state: !state, %extra: !state):
    %sum = atlas.binary add %product, %extra : !state
    %next = atlas.unary tanh %sum : !state
    atlas.yield %next : !state
  }
  %y = atlas.unary abs %all : !steps
  %z = atlas.unary neg %last : !state
  return %y, %z : !steps, !state
}
