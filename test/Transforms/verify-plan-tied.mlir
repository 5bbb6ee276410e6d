// RUN: atlas-opt %s --atlas-verify-plan --verify-diagnostics --mlir-disable-threading

!t = tensor<100xf32>
!twice = tensor<200xf32>
#map = #atlas.map<"100 -> d0">
#twice = #atlas.map<"200 -> d0">
#loop = #atlas.schedule<"loop" {threads = 128, vector = 4}>

func.func @overwrites_an_input(%x: !t) -> (!t) attributes {atlas.workspace = 2048} {
  // expected-error @+1 {{cannot take the buffer of operand 0, since it is an argument or a constant}}
  %0 = atlas.fusion %x {maps = [#map], schedule = #loop,
      after = array<i64>, buffers = [#atlas.buffer<output 0>], tied_operands = array<i64: 0>} : (!t) -> !t { ^bb0(%a: !t): atlas.yield %a : !t }
  return %0 : !t
}

func.func @overwrites_an_output(%x: !t) -> (!t, !t) attributes {atlas.workspace = 2048} {
  %0 = atlas.fusion %x {maps = [#map], schedule = #loop,
      after = array<i64>, buffers = [#atlas.buffer<output 0>]} : (!t) -> !t { ^bb0(%a: !t): atlas.yield %a : !t }
  // expected-error @+1 {{since it is an output}}
  %1 = atlas.fusion %0 {maps = [#map], schedule = #loop,
      after = array<i64: 0>, buffers = [#atlas.buffer<output 1>], tied_operands = array<i64: 0>} : (!t) -> !t { ^bb0(%a: !t): atlas.yield %a : !t }
  return %0, %1 : !t, !t
}

func.func @old_value_is_read_later(%x: !t) -> (!t, !t) attributes {atlas.workspace = 2048} {
  %0 = atlas.fusion %x {maps = [#map], schedule = #loop,
      after = array<i64>, buffers = [#atlas.buffer<output 0>]} : (!t) -> !t { ^bb0(%a: !t): atlas.yield %a : !t }
  // expected-error @+1 {{since its old value is still needed}}
  %1 = atlas.fusion %0 {maps = [#map], schedule = #loop,
      after = array<i64: 0>, buffers = [#atlas.buffer<output 0>], tied_operands = array<i64: 0>} : (!t) -> !t { ^bb0(%a: !t): atlas.yield %a : !t }
  %2 = atlas.fusion %0 {maps = [#map], schedule = #loop,
      after = array<i64: 0>, buffers = [#atlas.buffer<output 1>]} : (!t) -> !t { ^bb0(%a: !t): atlas.yield %a : !t }
  return %1, %2 : !t, !t
}

func.func @taken_twice(%x: !t) -> (!twice) attributes {atlas.workspace = 2048} {
  %0 = atlas.fusion %x {maps = [#map], schedule = #loop,
      after = array<i64>, buffers = [#atlas.buffer<output 0>]} : (!t) -> !t { ^bb0(%a: !t): atlas.yield %a : !t }
  // expected-error @+1 {{operand 1, since another result is tied to it}}
  %1 = atlas.append %0, %0 : (!t, !t) -> !twice
  return %1 : !twice
}

func.func @overwrites_an_append(%x: !t) -> (!twice) attributes {atlas.workspace = 2048} {
  %0 = atlas.fusion %x {maps = [#map], schedule = #loop,
      after = array<i64>, buffers = [#atlas.buffer<output 0>]} : (!t) -> !t { ^bb0(%a: !t): atlas.yield %a : !t }
  %1 = atlas.fusion %x {maps = [#map], schedule = #loop,
      after = array<i64>, buffers = [#atlas.buffer<output 0>]} : (!t) -> !t { ^bb0(%a: !t): atlas.yield %a : !t }
  %2 = atlas.append %0, %1 : (!t, !t) -> !twice
  // expected-error @+1 {{since it holds the operands of an atlas.append}}
  %3 = atlas.fusion %2 {maps = [#twice], schedule = #loop,
      after = array<i64: 0, 1>, buffers = [#atlas.buffer<output 0>], tied_operands = array<i64: 0>} : (!twice) -> !twice { ^bb0(%a: !twice): atlas.yield %a : !twice }
  return %3 : !twice
}

func.func @no_wait_for_a_reader(%x: !t) -> (!t, !t) attributes {atlas.workspace = 2048} {
  %0 = atlas.fusion %x {maps = [#map], schedule = #loop,
      after = array<i64>, buffers = [#atlas.buffer<output 1>]} : (!t) -> !t { ^bb0(%a: !t): atlas.yield %a : !t }
  %1 = atlas.fusion %0 {maps = [#map], schedule = #loop,
      after = array<i64: 0>, buffers = [#atlas.buffer<output 0>]} : (!t) -> !t { ^bb0(%a: !t): atlas.yield %a : !t }
  // expected-error @+1 {{may overwrite its operand while it is read}}
  %2 = atlas.fusion %0 {maps = [#map], schedule = #loop,
      after = array<i64: 0>, buffers = [#atlas.buffer<output 1>], tied_operands = array<i64: 0>} : (!t) -> !t { ^bb0(%a: !t): atlas.yield %a : !t }
  return %1, %2 : !t, !t
}

func.func @another_buffer(%x: !t) -> (!t) attributes {atlas.workspace = 2048} {
  %0 = atlas.fusion %x {maps = [#map], schedule = #loop,
      after = array<i64>, buffers = [#atlas.buffer<workspace 0>]} : (!t) -> !t { ^bb0(%a: !t): atlas.yield %a : !t }
  // expected-error @+1 {{a tied result must be in its operand's buffer}}
  %1 = atlas.fusion %0 {maps = [#map], schedule = #loop,
      after = array<i64: 0>, buffers = [#atlas.buffer<workspace 512>], tied_operands = array<i64: 0>} : (!t) -> !t { ^bb0(%a: !t): atlas.yield %a : !t }
  %2 = atlas.fusion %1 {maps = [#map], schedule = #loop,
      after = array<i64: 1>, buffers = [#atlas.buffer<output 0>]} : (!t) -> !t { ^bb0(%a: !t): atlas.yield %a : !t }
  return %2 : !t
}

func.func @no_wait_for_the_rows(%x: !t) -> (!twice, !twice) attributes {atlas.workspace = 2048} {
  %0 = atlas.fusion %x {maps = [#map], schedule = #loop,
      after = array<i64>, buffers = [#atlas.buffer<output 0>]} : (!t) -> !t { ^bb0(%a: !t): atlas.yield %a : !t }
  %1 = atlas.fusion %x {maps = [#map], schedule = #loop,
      after = array<i64>, buffers = [#atlas.buffer<output 0>]} : (!t) -> !t { ^bb0(%a: !t): atlas.yield %a : !t }
  %2 = atlas.append %0, %1 : (!t, !t) -> !twice
  // expected-error @+1 {{may start before its input is written}}
  %3 = atlas.fusion %2 {maps = [#twice], schedule = #loop,
      after = array<i64: 0>, buffers = [#atlas.buffer<output 1>]} : (!twice) -> !twice { ^bb0(%a: !twice): atlas.yield %a : !twice }
  return %2, %3 : !twice, !twice
}

func.func @rows_before_the_buffer_is_free(%x: !t) -> (!twice) attributes {atlas.workspace = 2048} {
  %0 = atlas.fusion %x {maps = [#map], schedule = #loop,
      after = array<i64>, buffers = [#atlas.buffer<workspace 0>]} : (!t) -> !t { ^bb0(%a: !t): atlas.yield %a : !t }
  // expected-error @+1 {{may write a buffer before its first writer}}
  %1 = atlas.fusion %x {maps = [#map], schedule = #loop,
      after = array<i64>, buffers = [#atlas.buffer<workspace 0>]} : (!t) -> !t { ^bb0(%a: !t): atlas.yield %a : !t }
  %2 = atlas.append %0, %1 : (!t, !t) -> !twice
  %3 = atlas.fusion %2 {maps = [#twice], schedule = #loop,
      after = array<i64: 0, 1>, buffers = [#atlas.buffer<output 0>]} : (!twice) -> !twice { ^bb0(%a: !twice): atlas.yield %a : !twice }
  return %3 : !twice
}

func.func @reuses_the_bytes_of_a_tied_result(%x: !t) -> (!t, !t) attributes {atlas.workspace = 2048} {
  %0 = atlas.fusion %x {maps = [#map], schedule = #loop,
      after = array<i64>, buffers = [#atlas.buffer<workspace 0>]} : (!t) -> !t { ^bb0(%a: !t): atlas.yield %a : !t }
  %1 = atlas.fusion %0 {maps = [#map], schedule = #loop,
      after = array<i64: 0>, buffers = [#atlas.buffer<workspace 0>], tied_operands = array<i64: 0>} : (!t) -> !t { ^bb0(%a: !t): atlas.yield %a : !t }
  %2 = atlas.fusion %1 {maps = [#map], schedule = #loop,
      after = array<i64: 1>, buffers = [#atlas.buffer<output 0>]} : (!t) -> !t { ^bb0(%a: !t): atlas.yield %a : !t }
  // expected-error @+1 {{may overwrite a tensor that is still in use}}
  %3 = atlas.fusion %x {maps = [#map], schedule = #loop,
      after = array<i64: 1>, buffers = [#atlas.buffer<workspace 0>]} : (!t) -> !t { ^bb0(%a: !t): atlas.yield %a : !t }
  %4 = atlas.fusion %3 {maps = [#map], schedule = #loop,
      after = array<i64: 3>, buffers = [#atlas.buffer<output 1>]} : (!t) -> !t { ^bb0(%a: !t): atlas.yield %a : !t }
  return %2, %4 : !t, !t
}
