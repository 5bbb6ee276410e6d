// One case for each rule of the verifiers of atlas.fft and the custom ops.
// RUN: atlas-opt %s --split-input-file --verify-diagnostics

func.func @length(%x: tensor<1x8x1x2xf32>) {
  // expected-error @+1 {{from 2 to 4096, with no prime factor over 13}}
  %y = atlas.fft %x {length = 17} : (tensor<1x8x1x2xf32>) -> tensor<1x8x1x2xf32>
  return
}

// -----

func.func @parts(%x: tensor<1x8x1x3xf32>) {
  // expected-error @+1 {{f32 of the shape [A, N, B, 1 or 2]}}
  %y = atlas.fft %x {length = 8} : (tensor<1x8x1x3xf32>) -> tensor<1x8x1x2xf32>
  return
}

// -----

func.func @long_signal(%x: tensor<1x8x1x2xf32>) {
  // expected-error @+1 {{a signal of 9 is longer than the transform}}
  %y = atlas.fft %x {length = 8} : (tensor<1x8x1x2xf32>) -> tensor<1x9x1x2xf32>
  return
}

// -----

func.func @lines(%x: tensor<2x8x1x2xf32>) {
  // expected-error @+1 {{only the second axis and the last may change}}
  %y = atlas.fft %x {length = 8} : (tensor<2x8x1x2xf32>) -> tensor<1x8x2x2xf32>
  return
}

// -----

func.func @no_result(%x: tensor<8xf32>) {
  // expected-error @+1 {{a kernel needs a result}}
  atlas.custom %x {cuda = "", callee = "f", grid = #atlas.sizes<"1">, threads = 8} : (tensor<8xf32>) -> ()
  return
}

// -----

func.func @threads(%x: tensor<8xf32>) {
  // expected-error @+1 {{from 1 to 1024 threads, not 0}}
  %y = atlas.custom %x {cuda = "", callee = "f", grid = #atlas.sizes<"1">, threads = 0} : (tensor<8xf32>) -> tensor<8xf32>
  return
}

// -----

func.func @shared(%x: tensor<8xf32>) {
  // expected-error @+1 {{the shared memory cannot be negative}}
  %y = atlas.custom %x {cuda = "", callee = "f", grid = #atlas.sizes<"1">, threads = 8, shared_bytes = -1} : (tensor<8xf32>) -> tensor<8xf32>
  return
}

// -----

func.func @grid_rank(%x: tensor<8xf32>) {
  // expected-error @+1 {{from 1 to 3 extents}}
  %y = atlas.custom %x {cuda = "", callee = "f", grid = #atlas.sizes<"1, 1, 1, 1">, threads = 8} : (tensor<8xf32>) -> tensor<8xf32>
  return
}

// -----

func.func @grid_size(%x: tensor<8xf32>) {
  // expected-error @+1 {{outside CUDA's limits}}
  %y = atlas.custom %x {cuda = "", callee = "f", grid = #atlas.sizes<"1, 65536">, threads = 8} : (tensor<8xf32>) -> tensor<8xf32>
  return
}

// -----

func.func @callee(%x: tensor<8xf32>) {
  // expected-error @+1 {{'f(' cannot be a function's name}}
  %y = atlas.custom %x {cuda = "", callee = "f(", grid = #atlas.sizes<"1">, threads = 8} : (tensor<8xf32>) -> tensor<8xf32>
  return
}

// -----

func.func @no_input() {
  // expected-error @+1 {{needs an input}}
  %y = atlas.custom_elementwise {callee = "f", cuda = ""} : () -> tensor<8xf32>
  return
}

// -----

func.func @shape(%x: tensor<8xf32>) {
  // expected-error @+1 {{the inputs must have the result's shape}}
  %y = atlas.custom_elementwise %x {callee = "f", cuda = ""} : (tensor<8xf32>) -> tensor<4xf32>
  return
}

// -----

func.func @element(%x: tensor<8xi8>) {
  // expected-error @+1 {{takes and gives floats, i32 or i64}}
  %y = atlas.custom_elementwise %x {callee = "f", cuda = ""} : (tensor<8xi8>) -> tensor<8xf32>
  return
}

// -----

func.func @epilogue(%x: tensor<1x8x1x2xf32>) {
  // expected-error @+1 {{the body must yield the results of its custom kernel}}
  %y = atlas.fusion %x {maps = [#atlas.map<"1, 8, 1, 2 -> 0, d1, 0, d3">]} : (tensor<1x8x1x2xf32>) -> tensor<1x8x1x2xf32> {
  ^bb0(%in: tensor<1x8x1x2xf32>):
    %0 = atlas.custom %in {callee = "f", cuda = "", grid = #atlas.sizes<"1">, threads = 8} : (tensor<1x8x1x2xf32>) -> tensor<1x8x1x2xf32>
    %1 = atlas.unary neg %0 : tensor<1x8x1x2xf32>
    atlas.yield %1 : tensor<1x8x1x2xf32>
  }
  return
}

// -----

func.func @domain(%x: tensor<1x8x1x2xf32>) {
  // expected-error @+1 {{the domain must be the shape of the kernel's owner}}
  %y = atlas.fusion %x {maps = [#atlas.map<"8, 2 -> 0, d0, 0, d1">]} : (tensor<1x8x1x2xf32>) -> tensor<1x8x1x2xf32> {
  ^bb0(%in: tensor<1x8x1x2xf32>):
    %0 = atlas.fft %in {length = 8} : (tensor<1x8x1x2xf32>) -> tensor<1x8x1x2xf32>
    %1 = atlas.unary neg %0 : tensor<1x8x1x2xf32>
    atlas.yield %1 : tensor<1x8x1x2xf32>
  }
  return
}

// -----

func.func @f(%x: tensor<8xi32>) {
  // expected-error @+1 {{the condition must be Boolean}}
  %0 = atlas.assert %x {cause = "no"} : (tensor<8xi32>) -> tensor<i32>
  return
}

// -----

func.func @f(%x: tensor<8xi1>) {
  // expected-error @+1 {{the result must be a scalar of i32}}
  %0 = atlas.assert %x {cause = "no"} : (tensor<8xi1>) -> tensor<8xi32>
  return
}

// -----

func.func @f(%x: tensor<8xi1>) -> tensor<i32> {
  // expected-error @+1 {{no op can read the error word}}
  %0 = atlas.assert %x {cause = "no"} : (tensor<8xi1>) -> tensor<i32>
  return %0 : tensor<i32>
}

// -----

func.func @f(%x: tensor<8xi1>) -> tensor<i32> {
  // expected-error @+1 {{a body with assertions must yield only the first one's result, which nothing may read}}
  %word = atlas.fusion %x {maps = [#atlas.map<" -> ">]} : (tensor<8xi1>) -> tensor<i32> {
  ^bb0(%in: tensor<8xi1>):
    %0 = atlas.assert %in {cause = "no"} : (tensor<8xi1>) -> tensor<i32>
    atlas.yield %0 : tensor<i32>
  }
  return %word : tensor<i32>
}
