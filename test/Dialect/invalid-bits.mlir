// One case for each rule of the verifiers of bitcast, search and dequantize.
// RUN: atlas-opt %s --split-input-file --verify-diagnostics

func.func @widths(%x: tensor<2xf32>) {
  // expected-error @+1 {{cannot read the bits of 'f32' as 'i64'}}
  %y = atlas.bitcast %x : (tensor<2xf32>) -> tensor<2xi64>
  return
}

// -----

func.func @narrow(%x: tensor<2xf16>) {
  // expected-error @+1 {{cannot read the bits of 'f16' as 'i16'}}
  %y = atlas.bitcast %x : (tensor<2xf16>) -> tensor<2xi16>
  return
}

// -----

func.func @floats(%x: tensor<2xf32>) {
  // expected-error @+1 {{needs one type of signed integer}}
  %y = atlas.search %x, %x : (tensor<2xf32>, tensor<2xf32>) -> tensor<2xi64>
  return
}

// -----

func.func @rows(%x: tensor<2x5xi32>, %v: tensor<3x1xi32>) {
  // expected-error @+1 {{cannot search the rows of [2, 5] for [3, 1]}}
  %y = atlas.search %x, %v : (tensor<2x5xi32>, tensor<3x1xi32>) -> tensor<3x1xi64>
  return
}

// -----

func.func @bits(%c: tensor<2x4xui8>, %s: tensor<2x1xf16>) {
  // expected-error @+1 {{a code must have 4 or 8 bits}}
  %y = atlas.dequantize %c, %s, %s {bits = 2} : (tensor<2x4xui8>, tensor<2x1xf16>, tensor<2x1xf16>) -> tensor<2x16xf16>
  return
}

// -----

func.func @signed_codes(%c: tensor<2x4xi8>, %s: tensor<2x1xf16>) {
  // expected-error @+1 {{the codes must be ui8}}
  %y = atlas.dequantize %c, %s, %s {bits = 8} : (tensor<2x4xi8>, tensor<2x1xf16>, tensor<2x1xf16>) -> tensor<2x4xf16>
  return
}

// -----

func.func @vector(%c: tensor<4xui8>, %s: tensor<2x1xf16>) {
  // expected-error @+1 {{the codes must be a fixed matrix}}
  %y = atlas.dequantize %c, %s, %s {bits = 8} : (tensor<4xui8>, tensor<2x1xf16>, tensor<2x1xf16>) -> tensor<4xf16>
  return
}

// -----

func.func @blocks(%c: tensor<2x4xui8>, %s: tensor<2x3xf16>) {
  // expected-error @+1 {{must cut each row into equal blocks}}
  %y = atlas.dequantize %c, %s, %s {bits = 4} : (tensor<2x4xui8>, tensor<2x3xf16>, tensor<2x3xf16>) -> tensor<2x8xf16>
  return
}
