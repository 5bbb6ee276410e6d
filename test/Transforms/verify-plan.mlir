// RUN: atlas-opt %s --atlas-verify-plan --verify-diagnostics --mlir-disable-threading

!t = tensor<100xf32>
#map = #atlas.map<"100 -> d0">
#loop = #atlas.schedule<"loop" {threads = 128, vector = 4}>

func.func @no_place(%x: !t) -> !t attributes {atlas.workspace = 1024} {
  // expected-error @+1 {{needs a place for each of its buffers}}
  %0 = atlas.fusion %x {maps = [#map], schedule = #loop} : (!t) -> !t { ^bb0(%a: !t): atlas.yield %a : !t }
  return %0 : !t
}

func.func @waits_for_itself(%x: !t) -> !t attributes {atlas.workspace = 1024} {
  // expected-error @+1 {{'after' must name earlier launches}}
  %0 = atlas.fusion %x {maps = [#map], schedule = #loop,
      after = array<i64: 0>, buffers = [#atlas.buffer<output 0>]} : (!t) -> !t { ^bb0(%a: !t): atlas.yield %a : !t }
  return %0 : !t
}

func.func @no_wait_for_the_input(%x: !t) -> !t attributes {atlas.workspace = 1024} {
  %0 = atlas.fusion %x {maps = [#map], schedule = #loop,
      after = array<i64>, buffers = [#atlas.buffer<workspace 0>]} : (!t) -> !t { ^bb0(%a: !t): atlas.yield %a : !t }
  // expected-error @+1 {{may start before its input is written}}
  %1 = atlas.fusion %0 {maps = [#map], schedule = #loop,
      after = array<i64>, buffers = [#atlas.buffer<output 0>]} : (!t) -> !t { ^bb0(%a: !t): atlas.yield %a : !t }
  return %1 : !t
}

func.func @wrong_output(%x: !t) -> !t attributes {atlas.workspace = 1024} {
  // expected-error @+1 {{writes an output that isn't its result}}
  %0 = atlas.fusion %x {maps = [#map], schedule = #loop,
      after = array<i64>, buffers = [#atlas.buffer<output 1>]} : (!t) -> !t { ^bb0(%a: !t): atlas.yield %a : !t }
  return %0 : !t
}

func.func @misaligned(%x: !t) -> !t attributes {atlas.workspace = 1024} {
  // expected-error @+1 {{misaligned or out of bounds}}
  %0 = atlas.fusion %x {maps = [#map], schedule = #loop,
      after = array<i64>, buffers = [#atlas.buffer<workspace 16>]} : (!t) -> !t { ^bb0(%a: !t): atlas.yield %a : !t }
  return %x : !t
}

func.func @past_the_end(%x: !t) -> !t attributes {atlas.workspace = 1024} {
  // expected-error @+1 {{misaligned or out of bounds}}
  %0 = atlas.fusion %x {maps = [#map], schedule = #loop,
      after = array<i64>, buffers = [#atlas.buffer<workspace 768>]} : (!t) -> !t { ^bb0(%a: !t): atlas.yield %a : !t }
  return %x : !t
}

func.func @in_place(%x: !t) -> !t attributes {atlas.workspace = 1024} {
  %0 = atlas.fusion %x {maps = [#map], schedule = #loop,
      after = array<i64>, buffers = [#atlas.buffer<workspace 0>]} : (!t) -> !t { ^bb0(%a: !t): atlas.yield %a : !t }
  // expected-error @+1 {{may overwrite a tensor that is still in use}}
  %1 = atlas.fusion %0 {maps = [#map], schedule = #loop,
      after = array<i64: 0>, buffers = [#atlas.buffer<workspace 256>]} : (!t) -> !t { ^bb0(%a: !t): atlas.yield %a : !t }
  return %x : !t
}

// In the launch order this would be safe, but the last two may overlap.
func.func @no_wait_for_a_reader(%x: !t) -> !t attributes {atlas.workspace = 1024} {
  %0 = atlas.fusion %x {maps = [#map], schedule = #loop,
      after = array<i64>, buffers = [#atlas.buffer<workspace 0>]} : (!t) -> !t { ^bb0(%a: !t): atlas.yield %a : !t }
  %1 = atlas.fusion %0 {maps = [#map], schedule = #loop,
      after = array<i64: 0>, buffers = [#atlas.buffer<output 0>]} : (!t) -> !t { ^bb0(%a: !t): atlas.yield %a : !t }
  // expected-error @+1 {{may overwrite a tensor that is still in use}}
  %2 = atlas.fusion %x {maps = [#map], schedule = #loop,
      after = array<i64: 0>, buffers = [#atlas.buffer<workspace 0>]} : (!t) -> !t { ^bb0(%a: !t): atlas.yield %a : !t }
  return %1 : !t
}

func.func @output_left_in_the_workspace(%x: !t) -> !t attributes {atlas.workspace = 1024} {
  %0 = atlas.fusion %x {maps = [#map], schedule = #loop,
      after = array<i64>, buffers = [#atlas.buffer<workspace 0>]} : (!t) -> !t { ^bb0(%a: !t): atlas.yield %a : !t }
  // expected-error @+1 {{no launch writes output 0}}
  return %0 : !t
}

func.func @output_given_twice(%x: !t) -> (!t, !t) attributes {atlas.workspace = 1024} {
  %0 = atlas.fusion %x {maps = [#map], schedule = #loop,
      after = array<i64>, buffers = [#atlas.buffer<output 0>]} : (!t) -> !t { ^bb0(%a: !t): atlas.yield %a : !t }
  // expected-error @+1 {{no launch writes output 1}}
  return %0, %0 : !t, !t
}
