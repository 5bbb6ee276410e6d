// RUN: atlas-opt %s --split-input-file --verify-diagnostics --atlas-tile
// RUN: atlas-opt %s --split-input-file --verify-diagnostics --atlas-tile=target=a100

!m = tensor<64x64xf32>
func.func @reads_the_maximum_of_another_row(%x: !m) -> !m {
  %y = atlas.fusion %x {maps = [#atlas.map<"64, 64 -> d0, d1">]} : (!m) -> !m {
  ^bb0(%in: !m):
    // expected-error @+1 {{reads this value at other points}}
    %0 = atlas.reduce max %in [1] : (!m) -> tensor<64xf32>
    %1 = atlas.broadcast %0 [1] : (tensor<64xf32>) -> !m
    %2 = atlas.binary sub %in, %1 : !m
    atlas.yield %2 : !m
  }
  return %y : !m
}

// -----

!m = tensor<64x64xf32>
func.func @adds_the_transposed_product(%x: !m) -> !m {
  %y = atlas.fusion %x {maps = [#atlas.map<"64, 64 -> d0, d1">]} : (!m) -> !m {
  ^bb0(%in: !m):
    // expected-error @+1 {{reads this value at other points}}
    %0 = atlas.matmul %in, %in : (!m, !m) -> !m
    %1 = atlas.transpose %0 [1, 0] : (!m) -> !m
    %2 = atlas.binary add %0, %1 : !m
    atlas.yield %2 : !m
  }
  return %y : !m
}

// -----

!t = tensor<8xf32>
func.func @stages_that_no_family_takes(%x: !t) -> !t {
  // expected-error @+2 {{can compute this}}
  // expected-note @+1 {{no kernel family takes such stages together}}
  %y = atlas.fusion %x : (!t) -> !t {
  ^bb0(%in: !t):
    %a = atlas.stage thread {maps = [#atlas.map<"8 -> d0">]} : !t {
      %v = atlas.unary neg %in : !t
      atlas.yield %v : !t
    }
    %b = atlas.stage {maps = [#atlas.map<"8 -> d0">]} : !t {
      %v = atlas.unary exp %a : !t
      atlas.yield %v : !t
    }
    atlas.yield %b : !t
  }
  return %y : !t
}
