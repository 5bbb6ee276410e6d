// One case for each rule of the verifier of atlas.recurrence.
// RUN: atlas-opt %s --split-input-file --verify-diagnostics

func.func @square(%w: tensor<1x1x8x4xf16>, %h: tensor<1x2x1x8xf32>, %x: tensor<5x2x1x8xf32>) {
  // expected-error @+1 {{must be [D, G, H, H]}}
  %y:2 = atlas.recurrence %w, %h, %x {reversed = array<i1: false>}
      : (tensor<1x1x8x4xf16>, tensor<1x2x1x8xf32>, tensor<5x2x1x8xf32>) -> (tensor<5x2x1x8xf32>, tensor<1x2x1x8xf32>) {
  ^bb0(%p: tensor<1x2x1x8xf32>, %s: tensor<1x2x1x8xf32>, %e: tensor<1x2x1x8xf32>):
    atlas.yield %p : tensor<1x2x1x8xf32>
  }
  return
}

// -----

func.func @element(%w: tensor<1x1x8x8xf64>, %h: tensor<1x2x1x8xf32>, %x: tensor<5x2x1x8xf32>) {
  // expected-error @+1 {{must be f16, bf16 or f32}}
  %y:2 = atlas.recurrence %w, %h, %x {reversed = array<i1: false>}
      : (tensor<1x1x8x8xf64>, tensor<1x2x1x8xf32>, tensor<5x2x1x8xf32>) -> (tensor<5x2x1x8xf32>, tensor<1x2x1x8xf32>) {
  ^bb0(%p: tensor<1x2x1x8xf32>, %s: tensor<1x2x1x8xf32>, %e: tensor<1x2x1x8xf32>):
    atlas.yield %p : tensor<1x2x1x8xf32>
  }
  return
}

// -----

func.func @directions(%w: tensor<1x1x8x8xf16>, %h: tensor<1x2x1x8xf32>, %x: tensor<5x2x1x8xf32>) {
  // expected-error @+1 {{an entry for each direction}}
  %y:2 = atlas.recurrence %w, %h, %x {reversed = array<i1: false, true>}
      : (tensor<1x1x8x8xf16>, tensor<1x2x1x8xf32>, tensor<5x2x1x8xf32>) -> (tensor<5x2x1x8xf32>, tensor<1x2x1x8xf32>) {
  ^bb0(%p: tensor<1x2x1x8xf32>, %s: tensor<1x2x1x8xf32>, %e: tensor<1x2x1x8xf32>):
    atlas.yield %p : tensor<1x2x1x8xf32>
  }
  return
}

// -----

func.func @history(%w: tensor<1x1x8x8xf16>, %h: tensor<1x2x1x8xf32>, %x: tensor<5x2x1x8xf32>) {
  // expected-error @+1 {{f32 of the shape [T, B, D, H]}}
  %y:2 = atlas.recurrence %w, %h, %x {reversed = array<i1: false>}
      : (tensor<1x1x8x8xf16>, tensor<1x2x1x8xf32>, tensor<5x2x1x8xf32>) -> (tensor<5x2x1x8xf16>, tensor<1x2x1x8xf32>) {
  ^bb0(%p: tensor<1x2x1x8xf32>, %s: tensor<1x2x1x8xf32>, %e: tensor<1x2x1x8xf32>):
    atlas.yield %p : tensor<1x2x1x8xf32>
  }
  return
}

// -----

func.func @no_state(%w: tensor<1x1x8x8xf16>, %h: tensor<1x2x1x8xf32>, %x: tensor<5x2x1x8xf32>) {
  // expected-error @+1 {{needs a state}}
  %y:1 = atlas.recurrence %w, %h, %x {reversed = array<i1: false>}
      : (tensor<1x1x8x8xf16>, tensor<1x2x1x8xf32>, tensor<5x2x1x8xf32>) -> (tensor<5x2x1x8xf32>) {
  ^bb0(%p: tensor<1x2x1x8xf32>, %s: tensor<1x2x1x8xf32>, %e: tensor<1x2x1x8xf32>):
    atlas.yield %p : tensor<1x2x1x8xf32>
  }
  return
}

// -----

func.func @initial(%w: tensor<1x1x8x8xf16>, %h: tensor<1x3x1x8xf32>, %x: tensor<5x2x1x8xf32>) {
  // expected-error @+1 {{a state must be}}
  %y:2 = atlas.recurrence %w, %h, %x {reversed = array<i1: false>}
      : (tensor<1x1x8x8xf16>, tensor<1x3x1x8xf32>, tensor<5x2x1x8xf32>) -> (tensor<5x2x1x8xf32>, tensor<1x2x1x8xf32>) {
  ^bb0(%p: tensor<1x2x1x8xf32>, %s: tensor<1x2x1x8xf32>, %e: tensor<1x2x1x8xf32>):
    atlas.yield %p : tensor<1x2x1x8xf32>
  }
  return
}

// -----

func.func @extra(%w: tensor<1x1x8x8xf16>, %h: tensor<1x2x1x8xf32>, %x: tensor<1x2x1x8xf32>) {
  // expected-error @+1 {{an extra operand's shape must be}}
  %y:2 = atlas.recurrence %w, %h, %x {reversed = array<i1: false>}
      : (tensor<1x1x8x8xf16>, tensor<1x2x1x8xf32>, tensor<1x2x1x8xf32>) -> (tensor<5x2x1x8xf32>, tensor<1x2x1x8xf32>) {
  ^bb0(%p: tensor<1x2x1x8xf32>, %s: tensor<1x2x1x8xf32>, %e: tensor<1x2x1x8xf32>):
    atlas.yield %p : tensor<1x2x1x8xf32>
  }
  return
}

// -----

func.func @no_cell(%w: tensor<1x1x8x8xf16>, %h: tensor<1x2x1x8xf32>, %x: tensor<5x2x1x8xf32>) {
  // expected-error @+1 {{needs a cell}}
  %y:2 = atlas.recurrence %w, %h, %x {reversed = array<i1: false>}
      : (tensor<1x1x8x8xf16>, tensor<1x2x1x8xf32>, tensor<5x2x1x8xf32>) -> (tensor<5x2x1x8xf32>, tensor<1x2x1x8xf32>)
  return
}

// -----

func.func @arguments(%w: tensor<1x1x8x8xf16>, %h: tensor<1x2x1x8xf32>, %x: tensor<5x2x1x8xf32>) {
  // expected-error @+1 {{a cell must take the products}}
  %y:2 = atlas.recurrence %w, %h, %x {reversed = array<i1: false>}
      : (tensor<1x1x8x8xf16>, tensor<1x2x1x8xf32>, tensor<5x2x1x8xf32>) -> (tensor<5x2x1x8xf32>, tensor<1x2x1x8xf32>) {
  ^bb0(%p: tensor<1x2x1x8xf32>):
    atlas.yield %p : tensor<1x2x1x8xf32>
  }
  return
}

// -----

func.func @yield(%w: tensor<1x1x8x8xf16>, %h: tensor<1x2x1x8xf32>, %x: tensor<5x2x1x8xf32>) {
  // expected-error @+1 {{a cell must yield the states}}
  %y:2 = atlas.recurrence %w, %h, %x {reversed = array<i1: false>}
      : (tensor<1x1x8x8xf16>, tensor<1x2x1x8xf32>, tensor<5x2x1x8xf32>) -> (tensor<5x2x1x8xf32>, tensor<1x2x1x8xf32>) {
  ^bb0(%p: tensor<1x2x1x8xf32>, %s: tensor<1x2x1x8xf32>, %e: tensor<1x2x1x8xf32>):
    atlas.yield %p, %s : tensor<1x2x1x8xf32>, tensor<1x2x1x8xf32>
  }
  return
}

// -----

func.func @body(%w: tensor<1x1x8x8xf16>, %h: tensor<1x2x1x8xf32>, %x: tensor<5x2x1x8xf32>) {
  // expected-error @+1 {{only elementwise ops}}
  %y:2 = atlas.recurrence %w, %h, %x {reversed = array<i1: false>}
      : (tensor<1x1x8x8xf16>, tensor<1x2x1x8xf32>, tensor<5x2x1x8xf32>) -> (tensor<5x2x1x8xf32>, tensor<1x2x1x8xf32>) {
  ^bb0(%p: tensor<1x2x1x8xf32>, %s: tensor<1x2x1x8xf32>, %e: tensor<1x2x1x8xf32>):
    %m = atlas.materialize %p : tensor<1x2x1x8xf32>
    atlas.yield %m : tensor<1x2x1x8xf32>
  }
  return
}
