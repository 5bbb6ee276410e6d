// One case for each rule of the verifiers of scans, sorts and scatters.
// RUN: atlas-opt %s --split-input-file --verify-diagnostics

func.func @scan_axis(%x: tensor<8xf32>) {
  // expected-error @+1 {{the input has no axis 1}}
  %y = atlas.scan sum %x {axis = 1} : tensor<8xf32>
  return
}

// -----

func.func @scan_of_booleans(%x: tensor<8xi1>) {
  // expected-error @+1 {{cannot scan Booleans}}
  %y = atlas.scan max %x {axis = 0} : tensor<8xi1>
  return
}

// -----

func.func @scan_of_halves(%x: tensor<8xf16>) {
  // expected-error @+1 {{'sum'}}
  %y = atlas.scan sum %x {axis = 0} : tensor<8xf16>
  return
}

// -----

func.func @sort_keys(%x: tensor<1x8xf32>) {
  // expected-error @+1 {{a matrix of i32 or i64}}
  %y = atlas.sort %x : (tensor<1x8xf32>) -> tensor<1x8xi64>
  return
}

// -----

func.func @sort_rows(%x: tensor<1x8xi32>) {
  // expected-error @+1 {{a row for each}}
  %y = atlas.sort %x : (tensor<1x8xi32>) -> tensor<2x8xi64>
  return
}

// -----

func.func @sort_bits(%x: tensor<1x8xi32>) {
  // expected-error @+1 {{from 1 to 31 bits}}
  %y = atlas.sort %x {bits = 32} : (tensor<1x8xi32>) -> tensor<1x8xi64>
  return
}

// -----

func.func @scatter_indices(%d: tensor<10xf32>, %i: tensor<1x4xi64>, %u: tensor<1x5x1xf32>) {
  // expected-error @+1 {{needs indices [B, U] of i64}}
  %y = atlas.scatter %d, %i, %u {slices = #atlas.sizes<"10">}
      : (tensor<10xf32>, tensor<1x4xi64>, tensor<1x5x1xf32>) -> tensor<10xf32>
  return
}

// -----

func.func @scatter_slices(%d: tensor<11xf32>, %i: tensor<1x4xi64>, %u: tensor<1x4x1xf32>) {
  // expected-error @+1 {{B * N * S elements}}
  %y = atlas.scatter %d, %i, %u {slices = #atlas.sizes<"10">}
      : (tensor<11xf32>, tensor<1x4xi64>, tensor<1x4x1xf32>) -> tensor<11xf32>
  return
}

// -----

func.func @scatter_of_halves(%d: tensor<10xf16>, %i: tensor<1x4xi64>, %u: tensor<1x4x1xf16>) {
  // expected-error @+1 {{'sum'}}
  %y = atlas.scatter sum %d, %i, %u {slices = #atlas.sizes<"10">}
      : (tensor<10xf16>, tensor<1x4xi64>, tensor<1x4x1xf16>) -> tensor<10xf16>
  return
}

// -----

func.func @radix_words(%w: tensor<1x300xi32>, %t: tensor<1x4x2xi32>) {
  // expected-error @+1 {{needs words [R, N] of i64}}
  %y = atlas.radix_pass %w, %t {shift = 32, tile = 256}
      : (tensor<1x300xi32>, tensor<1x4x2xi32>) -> tensor<1x300xi32>
  return
}

// -----

func.func @radix_digit(%w: tensor<1x300xi64>, %t: tensor<1x4x2xi32>) {
  // expected-error @+1 {{from 1 to 9 bits of a word}}
  %y = atlas.radix_pass %w, %t {shift = 63, tile = 256}
      : (tensor<1x300xi64>, tensor<1x4x2xi32>) -> tensor<1x300xi64>
  return
}

// -----

func.func @radix_tile(%w: tensor<1x300xi64>, %t: tensor<1x4x2xi32>) {
  // expected-error @+1 {{a multiple of 256}}
  %y = atlas.radix_pass %w, %t {shift = 32, tile = 200}
      : (tensor<1x300xi64>, tensor<1x4x2xi32>) -> tensor<1x300xi64>
  return
}

// -----

func.func @radix_totals(%w: tensor<1x300xi64>, %t: tensor<1x4x1xi32>) {
  // expected-error @+1 {{a total for each row, digit and tile}}
  %y = atlas.radix_pass %w, %t {shift = 32, tile = 256}
      : (tensor<1x300xi64>, tensor<1x4x1xi32>) -> tensor<1x300xi64>
  return
}

// -----

func.func @segment_bounds(%x: tensor<9x2xf32>, %b: tensor<3xi64>, %e: tensor<4xi64>) {
  // expected-error @+1 {{begins and ends of i64, of one shape}}
  %y = atlas.segment_reduce sum %x, %b, %e {length_hint = 1}
      : (tensor<9x2xf32>, tensor<3xi64>, tensor<4xi64>) -> tensor<3x2xf32>
  return
}

// -----

func.func @segment_matrices(%x: tensor<4x9x2xf32>, %b: tensor<3xi64>) {
  // expected-error @+1 {{one matrix, or a matrix for each range}}
  %y = atlas.segment_reduce sum %x, %b, %b {length_hint = 1}
      : (tensor<4x9x2xf32>, tensor<3xi64>, tensor<3xi64>) -> tensor<3x2xf32>
  return
}

// -----

func.func @untied_scatter(%d: tensor<10xf32>, %i: tensor<1x4xi64>, %u: tensor<1x4x1xf32>) {
  // expected-error @+1 {{a scatter's result must be tied to its data}}
  %y = atlas.fusion %d, %i, %u {maps = [#atlas.map<"10 -> d0">]}
      : (tensor<10xf32>, tensor<1x4xi64>, tensor<1x4x1xf32>) -> tensor<10xf32> {
  ^bb0(%a: tensor<10xf32>, %b: tensor<1x4xi64>, %c: tensor<1x4x1xf32>):
    %s = atlas.scatter %a, %b, %c {slices = #atlas.sizes<"10">}
        : (tensor<10xf32>, tensor<1x4xi64>, tensor<1x4x1xf32>) -> tensor<10xf32>
    atlas.yield %s : tensor<10xf32>
  }
  return
}
