// One case for each rule of the verifiers of the plain tensor ops.
// RUN: atlas-opt %s --split-input-file --verify-diagnostics

func.func @sparse_constant() {
  // expected-error @+1 {{the value must be dense or a dense resource}}
  %y = atlas.constant sparse<[[0]], [1.0]> : tensor<8xf32>
  return
}

// -----

func.func @iota_of_floats() {
  // expected-error @+1 {{the result must be a vector of i64}}
  %y = atlas.iota : tensor<8xf32>
  return
}

// -----

func.func @two_sizes() {
  // expected-error @+1 {{the result must be one size}}
  %y = atlas.size <"1, 2"> : tensor<i64>
  return
}

// -----

func.func @exp_of_integers(%x: tensor<8xi32>) {
  // expected-error @+1 {{'exp' does not take 'i32'}}
  %y = atlas.unary exp %x : tensor<8xi32>
  return
}

// -----

func.func @not_of_floats(%x: tensor<8xf32>) {
  // expected-error @+1 {{'not' does not take 'f32'}}
  %y = atlas.unary not %x : tensor<8xf32>
  return
}

// -----

func.func @neg_of_booleans(%x: tensor<8xi1>) {
  // expected-error @+1 {{'neg' does not take 'i1'}}
  %y = atlas.unary neg %x : tensor<8xi1>
  return
}

// -----

func.func @xor_of_floats(%x: tensor<8xf32>) {
  // expected-error @+1 {{'xor' does not take 'f32'}}
  %y = atlas.binary xor %x, %x : tensor<8xf32>
  return
}

// -----

func.func @shift_of_booleans(%x: tensor<8xi1>) {
  // expected-error @+1 {{'shl' does not take 'i1'}}
  %y = atlas.binary shl %x, %x : tensor<8xi1>
  return
}

// -----

func.func @pow_of_integers(%x: tensor<8xi32>) {
  // expected-error @+1 {{'pow' does not take 'i32'}}
  %y = atlas.binary pow %x, %x : tensor<8xi32>
  return
}

// -----

func.func @add_of_booleans(%x: tensor<8xi1>) {
  // expected-error @+1 {{'add' does not take 'i1'}}
  %y = atlas.binary add %x, %x : tensor<8xi1>
  return
}

// -----

func.func @comparison_to_floats(%x: tensor<8xf32>) {
  // expected-error @+1 {{the result is Boolean}}
  %y = "atlas.compare"(%x, %x) {kind = 0 : i32} : (tensor<8xf32>, tensor<8xf32>) -> tensor<8xf32>
  return
}

// -----

func.func @select_by_floats(%x: tensor<8xf32>) {
  // expected-error @+1 {{the condition is Boolean}}
  %y = "atlas.select"(%x, %x, %x) : (tensor<8xf32>, tensor<8xf32>, tensor<8xf32>) -> tensor<8xf32>
  return
}

// -----

func.func @relaxed_cast_to_integers(%x: tensor<8xf32>) {
  // expected-error @+1 {{only a cast between floats can be relaxed}}
  %y = atlas.cast %x {relaxed} : (tensor<8xf32>) -> tensor<8xi32>
  return
}

// -----

func.func @cast_that_reshapes(%x: tensor<8xf32>) {
  // expected-error @+1 {{the result's shape must be [8]}}
  %y = atlas.cast %x : (tensor<8xf32>) -> tensor<2x4xf16>
  return
}

// -----

func.func @reshape_count(%x: tensor<2x6xf32>) {
  // expected-error @+1 {{cannot reshape [2, 6] to [13]}}
  %y = atlas.reshape %x : (tensor<2x6xf32>) -> tensor<13xf32>
  return
}

// -----

func.func @reshape_that_casts(%x: tensor<2x6xf32>) {
  // expected-error @+1 {{the element types differ: 'f32' and 'i32'}}
  %y = atlas.reshape %x : (tensor<2x6xf32>) -> tensor<12xi32>
  return
}

// -----

func.func @transpose_repeats_an_axis(%x: tensor<2x6xf32>) {
  // expected-error @+1 {{[1, 1] is not a permutation of the axes of [2, 6]}}
  %y = atlas.transpose %x [1, 1] : (tensor<2x6xf32>) -> tensor<6x6xf32>
  return
}

// -----

func.func @transpose_shape(%x: tensor<2x6xf32>) {
  // expected-error @+1 {{the result's shape must be [6, 2]}}
  %y = atlas.transpose %x [1, 0] : (tensor<2x6xf32>) -> tensor<2x6xf32>
  return
}

// -----

func.func @broadcast_that_transposes(%x: tensor<2x6xf32>) {
  // expected-error @+1 {{needs an increasing result axis for each input axis}}
  %y = atlas.broadcast %x [1, 0] : (tensor<2x6xf32>) -> tensor<6x2xf32>
  return
}

// -----

func.func @broadcast_that_stretches(%x: tensor<1xf32>) {
  // expected-error @+1 {{cannot broadcast [1] to [8]}}
  %y = atlas.broadcast %x [0] : (tensor<1xf32>) -> tensor<8xf32>
  return
}

// -----

func.func @slice_rank(%x: tensor<2x6xf32>) {
  // expected-error @+1 {{needs a start, a step and an extent for each axis}}
  %y = atlas.slice %x from <"0"> by [1, 1] : (tensor<2x6xf32>) -> tensor<2x6xf32>
  return
}

// -----

func.func @slice_past_the_end(%x: tensor<8xf32>) {
  // expected-error @+1 {{the slice reaches element 8 of an axis of 8}}
  %y = atlas.slice %x from <"2"> by [2] : (tensor<8xf32>) -> tensor<4xf32>
  return
}

// -----

func.func @slice_before_the_start(%x: tensor<8xf32>) {
  // expected-error @+1 {{the slice reaches element -1 of an axis of 8}}
  %y = atlas.slice %x from <"2"> by [-1] : (tensor<8xf32>) -> tensor<4xf32>
  return
}

// -----

func.func @pad_rank(%x: tensor<8xf32>, %fill: tensor<f32>) {
  // expected-error @+1 {{needs a low padding and an extent for each axis}}
  %y = atlas.pad %x, %fill from <"1, 1"> by [1] : (tensor<8xf32>, tensor<f32>) -> tensor<10xf32>
  return
}

// -----

func.func @pad_with_a_vector(%x: tensor<8xf32>) {
  // expected-error @+1 {{the fill value must be a scalar}}
  %y = atlas.pad %x, %x from <"1"> by [1] : (tensor<8xf32>, tensor<8xf32>) -> tensor<10xf32>
  return
}

// -----

func.func @pad_step(%x: tensor<8xf32>, %fill: tensor<f32>) {
  // expected-error @+1 {{steps must have 1 entries from 1}}
  %y = atlas.pad %x, %fill from <"1"> by [0] : (tensor<8xf32>, tensor<f32>) -> tensor<10xf32>
  return
}

// -----

func.func @concat_of_nothing() {
  // expected-error @+1 {{there is nothing to concatenate}}
  %y = atlas.concat {axis = 0} : () -> tensor<0xf32>
  return
}

// -----

func.func @concat_axis(%x: tensor<8xf32>) {
  // expected-error @+1 {{[8] has no axis -1}}
  %y = atlas.concat %x, %x {axis = -1} : (tensor<8xf32>, tensor<8xf32>) -> tensor<16xf32>
  return
}

// -----

func.func @concat_extents(%x: tensor<2x6xf32>, %z: tensor<2x5xf32>) {
  // expected-error @+1 {{cannot concatenate [2, 6] and [2, 5] along axis 0}}
  %y = atlas.concat %x, %z {axis = 0} : (tensor<2x6xf32>, tensor<2x5xf32>) -> tensor<4x6xf32>
  return
}

// -----

func.func @gather_by_floats(%x: tensor<8xf32>) {
  // expected-error @+1 {{the indices must be i32 or i64, not 'f32'}}
  %y = atlas.gather %x, %x {axis = 0} : (tensor<8xf32>, tensor<8xf32>) -> tensor<8xf32>
  return
}

// -----

func.func @gather_axis(%x: tensor<8xi32>) {
  // expected-error @+1 {{[8] has no axis 1}}
  %y = atlas.gather %x, %x {axis = 1} : (tensor<8xi32>, tensor<8xi32>) -> tensor<8xi32>
  return
}

// -----

func.func @gather_from_nothing(%x: tensor<0xf32>, %i: tensor<2xi64>) {
  // expected-error @+1 {{cannot gather from the empty axis 0 of [0]}}
  %y = atlas.gather %x, %i {axis = 0} : (tensor<0xf32>, tensor<2xi64>) -> tensor<2xf32>
  return
}

// -----

func.func @sum_of_booleans(%x: tensor<8xi1>) {
  // expected-error @+1 {{'sum' does not take 'i1'}}
  %y = atlas.reduce sum %x [0] : (tensor<8xi1>) -> tensor<i1>
  return
}

// -----

func.func @reduce_axes(%x: tensor<2x6xf32>) {
  // expected-error @+1 {{[1, 0] are not distinct, ordered axes of [2, 6]}}
  %y = atlas.reduce sum %x [1, 0] : (tensor<2x6xf32>) -> tensor<f32>
  return
}

// -----

func.func @reduce_that_keeps_the_axis(%x: tensor<2x6xf32>) {
  // expected-error @+1 {{the result's shape must be [2]}}
  %y = atlas.reduce sum %x [1] : (tensor<2x6xf32>) -> tensor<2x1xf32>
  return
}

// -----

func.func @pool_rank(%x: tensor<8xf32>) {
  // expected-error @+1 {{the result must have the input's rank}}
  %y = atlas.pool max %x {window = array<i64: 3>, strides = array<i64: 2>, dilations = array<i64: 1>, padding = array<i64: 1>}
      : (tensor<8xf32>) -> tensor<1x4xf32>
  return
}

// -----

func.func @pool_stride(%x: tensor<8xf32>) {
  // expected-error @+1 {{the window, strides and dilations must have 1 entries from 1}}
  %y = atlas.pool max %x {window = array<i64: 3>, strides = array<i64: 0>, dilations = array<i64: 1>, padding = array<i64: 1>}
      : (tensor<8xf32>) -> tensor<4xf32>
  return
}

// -----

func.func @pool_padding(%x: tensor<8xf32>) {
  // expected-error @+1 {{the padding must have 1 entries from 0}}
  %y = atlas.pool max %x {window = array<i64: 3>, strides = array<i64: 2>, dilations = array<i64: 1>, padding = array<i64: -1>}
      : (tensor<8xf32>) -> tensor<4xf32>
  return
}

// -----

func.func @short_resource() {
  // expected-error @+1 {{the resource has 4 bytes, not 32}}
  %y = atlas.constant dense_resource<weight> : tensor<8xf32>
  return
}
{-# dialect_resources: {builtin: {weight: "0x040000000000803F"}} #-}
