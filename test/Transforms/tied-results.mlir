// RUN: atlas-opt %s --atlas-copy-tied-operands --atlas-plan --atlas-verify-plan | FileCheck %s

!t = tensor<100xf32>
!twice = tensor<200xf32>
#map = #atlas.map<"100 -> d0">
#twice = #atlas.map<"200 -> d0">
#loop = #atlas.schedule<"loop" {threads = 128, vector = 4}>

// CHECK-LABEL: func @overwrites_after_the_other_reader
// CHECK-SAME: atlas.workspace = 512
// CHECK: after = array<i64>, buffers = [#atlas.buffer<workspace 0>]
// CHECK: after = array<i64: 0>, buffers = [#atlas.buffer<output 0>]
// CHECK: after = array<i64: 1>, buffers = [#atlas.buffer<workspace 0>]
// CHECK: after = array<i64: 2>, buffers = [#atlas.buffer<output 1>]
func.func @overwrites_after_the_other_reader(%x: !t) -> (!t, !t) {
  %0 = atlas.fusion %x {maps = [#map], schedule = #loop} : (!t) -> !t { ^bb0(%a: !t): atlas.yield %a : !t }
  %1 = atlas.fusion %0 {maps = [#map], schedule = #loop} : (!t) -> !t { ^bb0(%a: !t): atlas.yield %a : !t }
  %2 = atlas.fusion %0 {maps = [#map], schedule = #loop, tied_operands = array<i64: 0>} : (!t) -> !t { ^bb0(%a: !t): atlas.yield %a : !t }
  %3 = atlas.fusion %2 {maps = [#map], schedule = #loop} : (!t) -> !t { ^bb0(%a: !t): atlas.yield %a : !t }
  return %1, %3 : !t, !t
}

// CHECK-LABEL: func @copies_what_is_read_later
// CHECK: %[[OLD:.*]] = atlas.fusion %arg0 {{.*}}<workspace 0>
// CHECK: %[[COPY:.*]] = atlas.fusion %[[OLD]] {{.*}}<output 0>
// CHECK: atlas.fusion %[[COPY]] {{.*}}<output 0>{{.*}}tied_operands
// CHECK: atlas.fusion %[[OLD]] {{.*}}<output 1>
func.func @copies_what_is_read_later(%x: !t) -> (!t, !t) {
  %0 = atlas.fusion %x {maps = [#map], schedule = #loop} : (!t) -> !t { ^bb0(%a: !t): atlas.yield %a : !t }
  %1 = atlas.fusion %0 {maps = [#map], schedule = #loop, tied_operands = array<i64: 0>} : (!t) -> !t { ^bb0(%a: !t): atlas.yield %a : !t }
  %2 = atlas.fusion %0 {maps = [#map], schedule = #loop} : (!t) -> !t { ^bb0(%a: !t): atlas.yield %a : !t }
  return %1, %2 : !t, !t
}

// CHECK-LABEL: func @leaves_an_input_alone
// CHECK: %[[COPY:.*]] = atlas.fusion %arg0 {{.*}}<output 0>
// CHECK: atlas.fusion %[[COPY]] {{.*}}tied_operands
func.func @leaves_an_input_alone(%x: !t) -> !t {
  %0 = atlas.fusion %x {maps = [#map], schedule = #loop, tied_operands = array<i64: 0>} : (!t) -> !t { ^bb0(%a: !t): atlas.yield %a : !t }
  return %0 : !t
}

// CHECK-LABEL: func @appends_with_no_launch
// CHECK-SAME: atlas.workspace = 1024
// CHECK: after = array<i64>, buffers = [#atlas.buffer<workspace 0>]
// CHECK: after = array<i64: 0>, buffers = [#atlas.buffer<workspace 0>]
// CHECK: atlas.append
// CHECK: after = array<i64: 1>, buffers = [#atlas.buffer<output 0>]
func.func @appends_with_no_launch(%x: !t) -> !twice {
  %0 = atlas.fusion %x {maps = [#map], schedule = #loop} : (!t) -> !t { ^bb0(%a: !t): atlas.yield %a : !t }
  %1 = atlas.fusion %x {maps = [#map], schedule = #loop} : (!t) -> !t { ^bb0(%a: !t): atlas.yield %a : !t }
  %2 = atlas.append %0, %1 : (!t, !t) -> !twice
  %3 = atlas.fusion %2 {maps = [#twice], schedule = #loop} : (!twice) -> !twice { ^bb0(%a: !twice): atlas.yield %a : !twice }
  return %3 : !twice
}

// CHECK-LABEL: func @appends_a_tensor_to_itself
// CHECK: %[[FIRST:.*]] = atlas.fusion %arg0
// CHECK: %[[COPY:.*]] = atlas.fusion %[[FIRST]]
// CHECK: atlas.append %[[FIRST]], %[[COPY]]
func.func @appends_a_tensor_to_itself(%x: !t) -> !twice {
  %0 = atlas.fusion %x {maps = [#map], schedule = #loop} : (!t) -> !t { ^bb0(%a: !t): atlas.yield %a : !t }
  %1 = atlas.append %0, %0 : (!t, !t) -> !twice
  return %1 : !twice
}
