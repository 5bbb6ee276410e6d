// RUN: atlas-opt %s --atlas-outline-segments | FileCheck %s
// RUN: atlas-opt %s --atlas-pipeline=target=sm_80 | atlas-opt | FileCheck %s --check-prefix=PLAN

// The constant and the view are copied into the body's segment, and the loop's
// results pass through a segment on their way out.

// CHECK-LABEL: func.func @main
// CHECK:       %[[BEFORE:.*]]:2 = atlas.segment %arg0
// CHECK:         atlas.unary exp
// CHECK:       %[[LOOP:.*]]:2 = atlas.loop %[[BEFORE]]#1
// CHECK-NEXT:  ^bb0(%[[V:.*]]: tensor<64xf32>):
// CHECK-NEXT:    %[[NEXT:.*]]:2 = atlas.segment
// CHECK-DAG:       atlas.constant dense<2.0
// CHECK-DAG:       atlas.reshape
// CHECK:           atlas.binary mul
// CHECK:         atlas.yield %[[NEXT]]#0, %[[NEXT]]#1
// CHECK:       %[[AFTER:.*]]:2 = atlas.segment
// CHECK:       return %[[AFTER]]#0, %[[AFTER]]#1

// The first value is written where the variable is. What the body reads, its
// next value, its slice and the stack are all apart from that.

// PLAN:      atlas.workspace = 2304
// PLAN:      atlas.segment %arg0 {buffers = [#atlas.buffer<workspace 0>, #atlas.buffer<workspace 256>]}
// PLAN:      atlas.loop {{.*}} {buffers = [#atlas.buffer<workspace 256>, #atlas.buffer<workspace 512>]
// PLAN:      atlas.segment {{.*}} {buffers = [#atlas.buffer<workspace 1792>, #atlas.buffer<workspace 2048>]}
// PLAN:      atlas.segment {{.*}} {buffers = [#atlas.buffer<output 0>, #atlas.buffer<output 1>]}
func.func @main(%x: tensor<8x8xf32>) -> (tensor<64xf32>, tensor<5x64xf32>) {
  %scalar = atlas.constant dense<2.0> : tensor<f32>
  %two = atlas.broadcast %scalar [] : (tensor<f32>) -> tensor<64xf32>
  %e = atlas.unary exp %x : tensor<8x8xf32>
  %flat = atlas.reshape %e : (tensor<8x8xf32>) -> tensor<64xf32>
  %last, %all = atlas.loop %two {trips = #atlas.sizes<"5">}
      : (tensor<64xf32>) -> (tensor<64xf32>, tensor<5x64xf32>) {
  ^bb0(%v: tensor<64xf32>):
    %twice = atlas.binary mul %v, %two : tensor<64xf32>
    %next = atlas.binary add %twice, %flat : tensor<64xf32>
    atlas.yield %next, %twice : tensor<64xf32>, tensor<64xf32>
  }
  return %last, %all : tensor<64xf32>, tensor<5x64xf32>
}
