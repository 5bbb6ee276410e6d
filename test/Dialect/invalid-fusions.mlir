// One case for each rule of atlas.fusion's verifier.
// RUN: atlas-opt %s --split-input-file --verify-diagnostics

func.func @arguments(%x: tensor<4x4xf32>) {
  // expected-error @+1 {{the body's arguments must match the inputs}}
  %y = atlas.fusion %x {maps = [#atlas.map<"4, 4 -> d0, d1">]} : (tensor<4x4xf32>) -> tensor<4x4xf32> {
  ^bb0(%in: tensor<16xf32>):
    atlas.yield %in : tensor<16xf32>
  }
  return
}

// -----

func.func @results(%x: tensor<4x4xf32>) {
  // expected-error @+1 {{the body must yield the results}}
  %y = atlas.fusion %x {maps = [#atlas.map<"4, 4 -> d0, d1">]} : (tensor<4x4xf32>) -> tensor<4x4xf16> {
  ^bb0(%in: tensor<4x4xf32>):
    atlas.yield %in : tensor<4x4xf32>
  }
  return
}

// -----

func.func @no_map(%x: tensor<4x4xf32>) {
  // expected-error @+1 {{needs a map for each result}}
  %y = atlas.fusion %x {maps = []} : (tensor<4x4xf32>) -> tensor<4x4xf32> {
  ^bb0(%in: tensor<4x4xf32>):
    atlas.yield %in : tensor<4x4xf32>
  }
  return
}

// -----

func.func @map_rank(%x: tensor<4x4xf32>) {
  // expected-error @+1 {{the maps must go from one domain to the results}}
  %y = atlas.fusion %x {maps = [#atlas.map<"4, 4 -> d0">]} : (tensor<4x4xf32>) -> tensor<4x4xf32> {
  ^bb0(%in: tensor<4x4xf32>):
    atlas.yield %in : tensor<4x4xf32>
  }
  return
}

// -----

func.func @anchor_domain(%x: tensor<4x4xf32>) {
  // expected-error @+1 {{the domain must be the anchor's shape}}
  %y = atlas.fusion %x {maps = [#atlas.map<"16 -> floordiv(d0, 4), mod(d0, 4)">]} : (tensor<4x4xf32>) -> tensor<4x4xf32> {
  ^bb0(%in: tensor<4x4xf32>):
    %p = atlas.matmul %in, %in : (tensor<4x4xf32>, tensor<4x4xf32>) -> tensor<4x4xf32>
    atlas.yield %p : tensor<4x4xf32>
  }
  return
}

// -----

func.func @rows_and_columns(%x: tensor<4x4xf32>) {
  // expected-error @+1 {{the reductions must reduce the domain alike}}
  %y = atlas.fusion %x {maps = [#atlas.map<"4, 4 -> d0">]} : (tensor<4x4xf32>) -> tensor<4xf32> {
  ^bb0(%in: tensor<4x4xf32>):
    %rows = atlas.reduce sum %in [1] : (tensor<4x4xf32>) -> tensor<4xf32>
    %columns = atlas.reduce sum %in [0] : (tensor<4x4xf32>) -> tensor<4xf32>
    atlas.yield %rows : tensor<4xf32>
  }
  return
}

// -----

func.func @no_buffer(%x: tensor<4x4xf32>) {
  // expected-error @+1 {{needs a buffer for each result}}
  %y = atlas.fusion %x {maps = [#atlas.map<"4, 4 -> d0, d1">], buffers = []} : (tensor<4x4xf32>) -> tensor<4x4xf32> {
  ^bb0(%in: tensor<4x4xf32>):
    atlas.yield %in : tensor<4x4xf32>
  }
  return
}
