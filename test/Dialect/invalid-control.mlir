// One case for each rule of the verifiers of the control ops.
// RUN: atlas-opt %s --split-input-file --verify-diagnostics

func.func @read_of_a_vector(%n: tensor<1xi64>) {
  // expected-error @+1 {{needs one dimension, and a scalar i64}}
  atlas.read_size <"n[0:9]"> = %n : tensor<1xi64>
  return
}

// -----

func.func @read_of_a_formula(%n: tensor<i64>) {
  // expected-error @+1 {{can only define a dimension}}
  atlas.read_size <"n[0:9] + 1"> = %n : tensor<i64>
  return
}

// -----

func.func @check_of_a_float(%n: tensor<f32>) {
  // expected-error @+1 {{needs one size, and a scalar i64}}
  atlas.check_size <"4"> = %n : tensor<f32>
  return
}

// -----

func.func @condition(%c: tensor<i64>) {
  // expected-error @+1 {{the condition must be a scalar Boolean}}
  atlas.if %c : (tensor<i64>) -> () {
    atlas.yield
  } else {
    atlas.yield
  }
  return
}

// -----

func.func @branches_differ(%c: tensor<i1>, %a: tensor<2xf32>, %b: tensor<3xf32>) {
  // expected-error @+1 {{each region must take nothing, and yield the results}}
  %y = atlas.if %c : (tensor<i1>) -> tensor<2xf32> {
    atlas.yield %a : tensor<2xf32>
  } else {
    atlas.yield %b : tensor<3xf32>
  }
  return
}

// -----

func.func @too_many_yielded(%x: tensor<2xf32>) {
  // expected-error @+1 {{the body must yield a value for each result}}
  %y = atlas.loop %x {trips = #atlas.sizes<"3">} : (tensor<2xf32>) -> tensor<2xf32> {
  ^bb0(%v: tensor<2xf32>):
    atlas.yield %v, %v : tensor<2xf32>, tensor<2xf32>
  }
  return
}

// -----

func.func @variable_changes(%x: tensor<2xf32>, %z: tensor<3xf32>) {
  // expected-error @+1 {{the variables' types must agree}}
  %y = atlas.loop %x {trips = #atlas.sizes<"3">} : (tensor<2xf32>) -> tensor<2xf32> {
  ^bb0(%v: tensor<2xf32>):
    atlas.yield %z : tensor<3xf32>
  }
  return
}

// -----

func.func @endless(%x: tensor<2xf32>) {
  // expected-error @+1 {{needs either trips alone, or a scalar Boolean to end on}}
  %y = atlas.loop %x : (tensor<2xf32>) -> tensor<2xf32> {
  ^bb0(%v: tensor<2xf32>):
    atlas.yield %v : tensor<2xf32>
  }
  return
}

// -----

func.func @stack(%x: tensor<2xf32>) {
  // expected-error @+1 {{the slices must make a tensor of [3, 2]}}
  %y:2 = atlas.loop %x {trips = #atlas.sizes<"3">} : (tensor<2xf32>) -> (tensor<2xf32>, tensor<4x2xf32>) {
  ^bb0(%v: tensor<2xf32>):
    atlas.yield %v, %v : tensor<2xf32>, tensor<2xf32>
  }
  return
}

// -----

func.func @no_count(%c: tensor<i1>) {
  // expected-error @+1 {{a conditional loop that yields slices needs a count}}
  %y:2 = atlas.loop %c {conditional} : (tensor<i1>) -> (tensor<i1>, tensor<4xi1>) {
  ^bb0(%v: tensor<i1>):
    atlas.yield %v, %v : tensor<i1>, tensor<i1>
  }
  return
}

// -----

func.func @segment(%x: tensor<2xf32>) {
  // expected-error @+1 {{must hold one function, from its inputs to its results}}
  %y = atlas.segment %x : (tensor<2xf32>) -> tensor<2xf32> {
    func.func @segment() {
      return
    }
  }
  return
}

// -----

func.func @divisor(%n: tensor<i64>) {
  // expected-error @+1 {{the dimension 'n' comes from data, so it has no divisor}}
  atlas.read_size <"n[0:8:4]"> = %n : tensor<i64>
  return
}
