// One layer, written by hand: softmax(x w^T / 4).
// docs/tutorial.md walks it through the compiler.

!scores = tensor<4096x1024xf32>
!column = tensor<4096xf32>

func.func @main(%x: tensor<4096x512xf32> {atlas.name = "x"},
                %w: tensor<1024x512xf32> {atlas.name = "w"})
    -> (!scores {atlas.name = "y"}) {
  %wt = atlas.transpose %w [1, 0] : (tensor<1024x512xf32>) -> tensor<512x1024xf32>
  %product = atlas.matmul %x, %wt : (tensor<4096x512xf32>, tensor<512x1024xf32>) -> !scores

  // Nothing broadcasts by itself.
  %one = atlas.constant dense<1.0> : tensor<f32>
  %four = atlas.constant dense<4.0> : tensor<f32>
  %quarter = atlas.binary div %one, %four : tensor<f32>
  %scale = atlas.broadcast %quarter [] : (tensor<f32>) -> !scores
  %scaled = atlas.binary mul %product, %scale : !scores

  // There is no softmax op: it is two reductions and three elementwise ops.
  %peak = atlas.reduce max %scaled [1] : (!scores) -> !column
  %peaks = atlas.broadcast %peak [0] : (!column) -> !scores
  %shifted = atlas.binary sub %scaled, %peaks : !scores
  %exp = atlas.unary exp %shifted : !scores
  %sum = atlas.reduce sum %exp [1] : (!scores) -> !column
  %sums = atlas.broadcast %sum [0] : (!column) -> !scores
  %y = atlas.binary div %exp, %sums : !scores
  return %y : !scores
}
