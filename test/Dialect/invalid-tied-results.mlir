// One case for each rule about tied results.
// RUN: atlas-opt %s --split-input-file --verify-diagnostics

func.func @no_such_operand(%x: tensor<4x4xf32>) {
  // expected-error @+1 {{each result must be tied to an operand of its own, or -1}}
  %y = atlas.fusion %x {maps = [#atlas.map<"4, 4 -> d0, d1">], tied_operands = array<i64: 1>}
      : (tensor<4x4xf32>) -> tensor<4x4xf32> {
  ^bb0(%in: tensor<4x4xf32>):
    %out = atlas.unary exp %in : tensor<4x4xf32>
    atlas.yield %out : tensor<4x4xf32>
  }
  return
}

// -----

func.func @another_type(%x: tensor<4x4xf32>) {
  // expected-error @+1 {{a tied result must have its operand's type}}
  %y = atlas.fusion %x {maps = [#atlas.map<"4, 4 -> d0, d1">], tied_operands = array<i64: 0>}
      : (tensor<4x4xf32>) -> tensor<4x4xi32> {
  ^bb0(%in: tensor<4x4xf32>):
    %out = atlas.cast %in : (tensor<4x4xf32>) -> tensor<4x4xi32>
    atlas.yield %out : tensor<4x4xi32>
  }
  return
}

// -----

func.func @reads_other_elements(%x: tensor<4x4xf32>) {
  // expected-error @+1 {{a tied operand may only lead to its own result}}
  %y = atlas.fusion %x {maps = [#atlas.map<"4, 4 -> d0, d1">], tied_operands = array<i64: 0>}
      : (tensor<4x4xf32>) -> tensor<4x4xf32> {
  ^bb0(%in: tensor<4x4xf32>):
    %out = atlas.transpose %in [1, 0] : (tensor<4x4xf32>) -> tensor<4x4xf32>
    atlas.yield %out : tensor<4x4xf32>
  }
  return
}

// -----

func.func @contraction(%x: tensor<4x4xf32>) {
  // expected-error @+1 {{only a plain loop can have tied results}}
  %y = atlas.fusion %x {maps = [#atlas.map<"4, 4 -> d0, d1">], tied_operands = array<i64: 0>}
      : (tensor<4x4xf32>) -> tensor<4x4xf32> {
  ^bb0(%in: tensor<4x4xf32>):
    %out = atlas.matmul %in, %in : (tensor<4x4xf32>, tensor<4x4xf32>) -> tensor<4x4xf32>
    atlas.yield %out : tensor<4x4xf32>
  }
  return
}

// -----

func.func @append_shape(%x: tensor<4xf32>, %rows: tensor<4xf32>) {
  // expected-error @+1 {{the result's shape must be [8]}}
  %y = atlas.append %x, %rows : (tensor<4xf32>, tensor<4xf32>) -> tensor<9xf32>
  return
}

// -----

func.func @append_alignment(%x: tensor<3xf32>, %rows: tensor<4xf32>) {
  // expected-error @+1 {{the input's size must be a multiple of 16 bytes}}
  %y = atlas.append %x, %rows : (tensor<3xf32>, tensor<4xf32>) -> tensor<7xf32>
  return
}

// -----

func.func @append_in_a_fusion(%x: tensor<4xf32>) {
  %y = atlas.fusion %x {maps = [#atlas.map<"8 -> d0">]} : (tensor<4xf32>) -> tensor<8xf32> {
  ^bb0(%in: tensor<4xf32>):
    // expected-error @+1 {{must be directly in a function}}
    %out = atlas.append %in, %in : (tensor<4xf32>, tensor<4xf32>) -> tensor<8xf32>
    atlas.yield %out : tensor<8xf32>
  }
  return
}
