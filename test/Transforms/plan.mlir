// RUN: atlas-opt %s --atlas-plan --atlas-verify-plan | FileCheck %s

// Each tensor takes 400 bytes, aligned to 512.
!t = tensor<100xf32>
#map = #atlas.map<"100 -> d0">
#loop = #atlas.schedule<"loop" {threads = 128, vector = 4}>

// CHECK-LABEL: func @a_chain_takes_turns
// CHECK-SAME: atlas.workspace = 1024 : i64, atlas.workspace_bound = 1024
// CHECK: after = array<i64>, buffers = [#atlas.buffer<workspace 0>]
// CHECK: after = array<i64: 0>, buffers = [#atlas.buffer<workspace 512>]
// CHECK: after = array<i64: 1>, buffers = [#atlas.buffer<workspace 0>]
// CHECK: after = array<i64: 2>, buffers = [#atlas.buffer<output 0>]
func.func @a_chain_takes_turns(%x: !t) -> !t {
  %0 = atlas.fusion %x {maps = [#map], schedule = #loop} : (!t) -> !t { ^bb0(%a: !t): atlas.yield %a : !t }
  %1 = atlas.fusion %0 {maps = [#map], schedule = #loop} : (!t) -> !t { ^bb0(%a: !t): atlas.yield %a : !t }
  %2 = atlas.fusion %1 {maps = [#map], schedule = #loop} : (!t) -> !t { ^bb0(%a: !t): atlas.yield %a : !t }
  %3 = atlas.fusion %2 {maps = [#map], schedule = #loop} : (!t) -> !t { ^bb0(%a: !t): atlas.yield %a : !t }
  return %3 : !t
}

// CHECK-LABEL: func @branches_stay_free_to_overlap
// CHECK: after = array<i64>,
// CHECK: after = array<i64>,
// CHECK: after = array<i64: {{0, 1|1, 0}}>,
func.func @branches_stay_free_to_overlap(%x: !t) -> !t {
  %0 = atlas.fusion %x {maps = [#map], schedule = #loop} : (!t) -> !t { ^bb0(%a: !t): atlas.yield %a : !t }
  %1 = atlas.fusion %x {maps = [#map], schedule = #loop} : (!t) -> !t { ^bb0(%a: !t): atlas.yield %a : !t }
  %2 = atlas.fusion %0, %1 {maps = [#map], schedule = #loop} : (!t, !t) -> !t { ^bb0(%a: !t, %b: !t): atlas.yield %a : !t }
  return %2 : !t
}

// The third launch reads nothing of the others', but takes the first one's bytes.
// CHECK-LABEL: func @reuse_waits_for_the_last_reader
// CHECK-SAME: atlas.workspace = 512
// CHECK: after = array<i64>, buffers = [#atlas.buffer<workspace 0>]
// CHECK: after = array<i64: 0>, buffers = [#atlas.buffer<output 1>]
// CHECK: after = array<i64: 1>, buffers = [#atlas.buffer<workspace 0>]
func.func @reuse_waits_for_the_last_reader(%x: !t) -> (!t, !t) {
  %0 = atlas.fusion %x {maps = [#map], schedule = #loop} : (!t) -> !t { ^bb0(%a: !t): atlas.yield %a : !t }
  %1 = atlas.fusion %0 {maps = [#map], schedule = #loop} : (!t) -> !t { ^bb0(%a: !t): atlas.yield %a : !t }
  %2 = atlas.fusion %x {maps = [#map], schedule = #loop} : (!t) -> !t { ^bb0(%a: !t): atlas.yield %a : !t }
  %3 = atlas.fusion %2 {maps = [#map], schedule = #loop} : (!t) -> !t { ^bb0(%a: !t): atlas.yield %a : !t }
  return %3, %1 : !t, !t
}

// CHECK-LABEL: func @dynamic_tensors_get_their_largest_size
// CHECK-SAME: atlas.workspace = 4096
!n = tensor<?xf32, #atlas.sizes<"n[1:1024]">>
#n = #atlas.map<"n[1:1024] -> d0">
func.func @dynamic_tensors_get_their_largest_size(%x: !n) -> !n {
  %0 = atlas.fusion %x {maps = [#n], schedule = #loop} : (!n) -> !n { ^bb0(%a: !n): atlas.yield %a : !n }
  %1 = atlas.fusion %0 {maps = [#n], schedule = #loop} : (!n) -> !n { ^bb0(%a: !n): atlas.yield %a : !n }
  return %1 : !n
}
