// Each refusal to fuse has a reason.
// RUN: atlas-opt %s --atlas-fuse=remarks --split-input-file --verify-diagnostics -o /dev/null

func.func @reduction_of_a_product(%x: tensor<2048x2048xf16>) -> tensor<2048xf16> {
  %0 = atlas.matmul %x, %x : (tensor<2048x2048xf16>, tensor<2048x2048xf16>) -> tensor<2048x2048xf16>
  // expected-remark @+1 {{reduce is not fused with its producer: a contraction's epilogue doesn't hold whole rows}}
  %1 = atlas.reduce max %0 [0] : (tensor<2048x2048xf16>) -> tensor<2048xf16>
  return %1 : tensor<2048xf16>
}

// -----

func.func @rows_then_columns(%x: tensor<512x512xf32>) -> tensor<f32> {
  %0 = atlas.reduce sum %x [1] : (tensor<512x512xf32>) -> tensor<512xf32>
  // expected-remark @+1 {{the producer reduces other axes}}
  %1 = atlas.reduce max %0 [0] : (tensor<512xf32>) -> tensor<f32>
  return %1 : tensor<f32>
}

// -----

func.func @product_and_its_transpose(%x: tensor<512x512xf32>) -> tensor<512x512xf32> {
  %0 = atlas.matmul %x, %x : (tensor<512x512xf32>, tensor<512x512xf32>) -> tensor<512x512xf32>
  %1 = atlas.transpose %0 [1, 0] : (tensor<512x512xf32>) -> tensor<512x512xf32>
  // expected-remark @+1 {{it needs elements that other threads of the producer compute}}
  %2 = atlas.binary add %0, %1 : tensor<512x512xf32>
  return %2 : tensor<512x512xf32>
}

// -----

func.func @input_that_comes_later(%x: tensor<512x512xf32>) -> tensor<512x512xf32> {
  %0 = atlas.matmul %x, %x : (tensor<512x512xf32>, tensor<512x512xf32>) -> tensor<512x512xf32>
  %1 = atlas.matmul %0, %x : (tensor<512x512xf32>, tensor<512x512xf32>) -> tensor<512x512xf32>
  // This joins the second product, so there is nothing to say.
  %2 = atlas.binary add %0, %1 : tensor<512x512xf32>
  return %2 : tensor<512x512xf32>
}
