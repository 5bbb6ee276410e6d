// RUN: atlas-opt %s --split-input-file --verify-diagnostics

!t = tensor<8xf32>
func.func @edge_without_a_scope(%x: !t) {
  %y = atlas.fusion %x : (!t) -> !t {
  ^bb0(%in: !t):
    // expected-error @+1 {{needs a scope if, and only if, a later stage reads it}}
    %a = atlas.stage {maps = [#atlas.map<"8 -> d0">]} : !t {
      %v = atlas.unary neg %in : !t
      atlas.yield %v : !t
    }
    %b = atlas.stage {maps = [#atlas.map<"8 -> d0">]} : !t {
      %v = atlas.unary neg %a : !t
      atlas.yield %v : !t
    }
    atlas.yield %b : !t
  }
  return
}

// -----

!t = tensor<8xf32>
func.func @scope_without_an_edge(%x: !t) {
  %y = atlas.fusion %x : (!t) -> !t {
  ^bb0(%in: !t):
    %a = atlas.stage block {maps = [#atlas.map<"8 -> d0">]} : !t {
      %v = atlas.unary neg %in : !t
      atlas.yield %v : !t
    }
    // expected-error @+1 {{needs a scope if, and only if}}
    %b = atlas.stage block {maps = [#atlas.map<"8 -> d0">]} : !t {
      %v = atlas.unary neg %a : !t
      atlas.yield %v : !t
    }
    atlas.yield %b : !t
  }
  return
}

// -----

!t = tensor<8xf32>
func.func @op_outside_the_stages(%x: !t) {
  // expected-error @+1 {{has no other ops, and no maps}}
  %y = atlas.fusion %x : (!t) -> !t {
  ^bb0(%in: !t):
    %a = atlas.stage {maps = [#atlas.map<"8 -> d0">]} : !t {
      %v = atlas.unary neg %in : !t
      atlas.yield %v : !t
    }
    %b = atlas.unary neg %in : !t
    atlas.yield %b : !t
  }
  return
}

// -----

!t = tensor<8xf32>
func.func @maps_beside_the_stages(%x: !t) {
  // expected-error @+1 {{has no other ops, and no maps}}
  %y = atlas.fusion %x {maps = [#atlas.map<"8 -> d0">]} : (!t) -> !t {
  ^bb0(%in: !t):
    %a = atlas.stage block {maps = [#atlas.map<"8 -> d0">]} : !t {
      %v = atlas.unary neg %in : !t
      atlas.yield %v : !t
    }
    %b = atlas.stage {maps = [#atlas.map<"8 -> d0">]} : !t {
      %v = atlas.unary neg %a : !t
      atlas.yield %v : !t
    }
    atlas.yield %b : !t
  }
  return
}

// -----

!t = tensor<8xf32>
func.func @stage_after_an_op(%x: !t) {
  // expected-error @+1 {{a stage can't hold fusions or other stages}}
  %y = atlas.fusion %x {maps = [#atlas.map<"8 -> d0">]} : (!t) -> !t {
  ^bb0(%in: !t):
    %b = atlas.unary neg %in : !t
    %a = atlas.stage {maps = [#atlas.map<"8 -> d0">]} : !t {
      %v = atlas.unary neg %in : !t
      atlas.yield %v : !t
    }
    atlas.yield %b : !t
  }
  return
}

// -----

!t = tensor<8xf32>
func.func @yields_an_argument(%x: !t) {
  // expected-error @+1 {{must yield results of its stages}}
  %y = atlas.fusion %x : (!t) -> !t {
  ^bb0(%in: !t):
    %a = atlas.stage block {maps = [#atlas.map<"8 -> d0">]} : !t {
      %v = atlas.unary neg %in : !t
      atlas.yield %v : !t
    }
    %b = atlas.stage {maps = [#atlas.map<"8 -> d0">]} : !t {
      %v = atlas.unary neg %a : !t
      atlas.yield %v : !t
    }
    atlas.yield %in : !t
  }
  return
}

// -----

!t = tensor<8xf32>
func.func @yields_a_result_twice(%x: !t) {
  // expected-error @+1 {{each once}}
  %y:2 = atlas.fusion %x : (!t) -> (!t, !t) {
  ^bb0(%in: !t):
    %a = atlas.stage block {maps = [#atlas.map<"8 -> d0">]} : !t {
      %v = atlas.unary neg %in : !t
      atlas.yield %v : !t
    }
    %b = atlas.stage {maps = [#atlas.map<"8 -> d0">]} : !t {
      %v = atlas.unary neg %a : !t
      atlas.yield %v : !t
    }
    atlas.yield %b, %b : !t, !t
  }
  return
}

// -----

!t = tensor<8xf32>
func.func @stage_without_a_map(%x: !t) {
  %y = atlas.fusion %x : (!t) -> !t {
  ^bb0(%in: !t):
    // expected-error @+1 {{needs a map for each result}}
    %b = atlas.stage {maps = []} : !t {
      %v = atlas.unary neg %in : !t
      atlas.yield %v : !t
    }
    atlas.yield %b : !t
  }
  return
}

// -----

!t = tensor<8xf32>
func.func @unknown_family(%x: !t) {
  // expected-error @+1 {{there is no kernel family 'lop'}}
  %y = atlas.fusion %x {maps = [#atlas.map<"8 -> d0">], schedule = #atlas.schedule<"lop" {threads = 128}>} : (!t) -> !t {
  ^bb0(%in: !t):
    %b = atlas.unary neg %in : !t
    atlas.yield %b : !t
  }
  return
}

// -----

!t = tensor<8xf32>
func.func @misspelt_field(%x: !t) {
  // expected-error @+1 {{the family 'skinny' has no field 'thread'; it has tile_m, tile_n, threads, vector}}
  %y = atlas.fusion %x {maps = [#atlas.map<"8 -> d0">], schedule = #atlas.schedule<"skinny" {thread = 128}>} : (!t) -> !t {
  ^bb0(%in: !t):
    %b = atlas.unary neg %in : !t
    atlas.yield %b : !t
  }
  return
}

// -----

!t = tensor<8xf32>
func.func @only_stage(%x: !t) {
  // expected-error @+1 {{a fusion of one stage holds that stage's ops and maps directly}}
  %y = atlas.fusion %x : (!t) -> !t {
  ^bb0(%in: !t):
    %b = atlas.stage {maps = [#atlas.map<"8 -> d0">]} : !t {
      %v = atlas.unary neg %in : !t
      atlas.yield %v : !t
    }
    atlas.yield %b : !t
  }
  return
}
