// Types and attributes that are refused.
// RUN: atlas-opt %s --split-input-file --verify-diagnostics

func.func @unsupported_element(%x: tensor<8xi4>) {
  // expected-error @+1 {{must be ranked tensor of a supported element type}}
  %y = atlas.materialize %x : tensor<8xi4>
  return
}

// -----

func.func @dynamic_without_sizes(%x: tensor<?xf32>) {
  // expected-error @+1 {{with an #atlas.sizes if dynamic}}
  %y = atlas.materialize %x : tensor<?xf32>
  return
}

// -----

func.func @sizes_that_disagree() {
  // expected-error @+1 {{with an #atlas.sizes if dynamic}}
  %y = atlas.iota : tensor<?xi64, #atlas.sizes<"8">>
  return
}

// -----

func.func @sizes_of_a_fixed_shape() {
  // expected-error @+1 {{with an #atlas.sizes if dynamic}}
  %y = atlas.iota : tensor<8xi64, #atlas.sizes<"8">>
  return
}

// -----

func.func @unbounded_dimension() {
  // expected-error @+1 {{expected sizes such as}}
  %y = atlas.iota : tensor<?xi64, #atlas.sizes<"n">>
  return
}

// -----

func.func @map_of_a_missing_axis() {
  // expected-error @+1 {{expected a map such as}}
  %y = atlas.iota {map = #atlas.map<"8 -> d1">} : tensor<8xi64>
  return
}
