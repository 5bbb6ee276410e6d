// RUN: atlas-opt %s --atlas-simplify | FileCheck %s

// CHECK-LABEL: func @reshapes_compose
// CHECK-NEXT: atlas.reshape %arg0 : (tensor<2x6xf32>) -> tensor<3x4xf32>
// CHECK-NEXT: return
func.func @reshapes_compose(%x: tensor<2x6xf32>) -> tensor<3x4xf32> {
  %0 = atlas.reshape %x : (tensor<2x6xf32>) -> tensor<12xf32>
  %1 = atlas.reshape %0 : (tensor<12xf32>) -> tensor<3x4xf32>
  return %1 : tensor<3x4xf32>
}

// CHECK-LABEL: func @transposes_compose
// CHECK-NEXT: atlas.transpose %arg0 [2, 1, 0]
// CHECK-NEXT: return
func.func @transposes_compose(%x: tensor<2x3x4xf32>) -> tensor<4x3x2xf32> {
  %0 = atlas.transpose %x [1, 2, 0] : (tensor<2x3x4xf32>) -> tensor<3x4x2xf32>
  %1 = atlas.transpose %0 [1, 0, 2] : (tensor<3x4x2xf32>) -> tensor<4x3x2xf32>
  return %1 : tensor<4x3x2xf32>
}

// CHECK-LABEL: func @transpose_of_a_broadcast
// CHECK-NEXT: atlas.broadcast %arg0 [0] : (tensor<6xf32>) -> tensor<6x2xf32>
// CHECK-NEXT: return
func.func @transpose_of_a_broadcast(%x: tensor<6xf32>) -> tensor<6x2xf32> {
  %0 = atlas.broadcast %x [1] : (tensor<6xf32>) -> tensor<2x6xf32>
  %1 = atlas.transpose %0 [1, 0] : (tensor<2x6xf32>) -> tensor<6x2xf32>
  return %1 : tensor<6x2xf32>
}

// CHECK-LABEL: func @slices_compose
// CHECK-NEXT: atlas.slice %arg0 from <"17"> by [-4]
// CHECK-NEXT: return
func.func @slices_compose(%x: tensor<20xf32>) -> tensor<4xf32> {
  %0 = atlas.slice %x from <"19"> by [-2] : (tensor<20xf32>) -> tensor<10xf32>
  %1 = atlas.slice %0 from <"1"> by [2] : (tensor<10xf32>) -> tensor<4xf32>
  return %1 : tensor<4xf32>
}

// Only a slice that lies within one part sees through the concatenation.
// CHECK-LABEL: func @slices_of_a_concat
// CHECK-NEXT: %[[BOTH:.*]] = atlas.concat
// CHECK-NEXT: atlas.slice %arg1 from <"1">
// CHECK-NEXT: atlas.slice %[[BOTH]] from <"3">
func.func @slices_of_a_concat(%x: tensor<4xf32>, %y: tensor<4xf32>) -> (tensor<2xf32>, tensor<2xf32>) {
  %0 = atlas.concat %x, %y {axis = 0} : (tensor<4xf32>, tensor<4xf32>) -> tensor<8xf32>
  %1 = atlas.slice %0 from <"5"> by [1] : (tensor<8xf32>) -> tensor<2xf32>
  %2 = atlas.slice %0 from <"3"> by [1] : (tensor<8xf32>) -> tensor<2xf32>
  return %1, %2 : tensor<2xf32>, tensor<2xf32>
}

// x + 0 stays, because it turns -0 into 0; and 1 / x is not x.
// CHECK-LABEL: func @neutral_elements
// CHECK:      %[[SUM:.*]] = atlas.binary add %arg0
// CHECK-NEXT: %[[INVERSE:.*]] = atlas.binary div
// CHECK-NEXT: return %arg0, %arg0, %[[SUM]], %[[INVERSE]]
func.func @neutral_elements(%x: tensor<8xf32>) -> (tensor<8xf32>, tensor<8xf32>, tensor<8xf32>, tensor<8xf32>) {
  %zero = atlas.constant dense<0.0> : tensor<8xf32>
  %one = atlas.constant dense<1.0> : tensor<8xf32>
  %0 = atlas.binary mul %one, %x : tensor<8xf32>
  %1 = atlas.binary sub %x, %zero : tensor<8xf32>
  %2 = atlas.binary add %x, %zero : tensor<8xf32>
  %3 = atlas.binary div %one, %x : tensor<8xf32>
  return %0, %1, %2, %3 : tensor<8xf32>, tensor<8xf32>, tensor<8xf32>, tensor<8xf32>
}

// CHECK-LABEL: func @known_condition
// CHECK-NEXT: return %arg1
func.func @known_condition(%x: tensor<8xf32>, %y: tensor<8xf32>) -> tensor<8xf32> {
  %never = atlas.constant dense<false> : tensor<8xi1>
  %0 = atlas.select %never, %x, %y : tensor<8xf32>
  return %0 : tensor<8xf32>
}

// CHECK-LABEL: func @cast_through_a_wider_type
// CHECK-NEXT: return %arg0
func.func @cast_through_a_wider_type(%x: tensor<8xf16>) -> tensor<8xf16> {
  %0 = atlas.cast %x : (tensor<8xf16>) -> tensor<8xf32>
  %1 = atlas.cast %0 : (tensor<8xf32>) -> tensor<8xf16>
  return %1 : tensor<8xf16>
}

// CHECK-LABEL: func @cast_through_a_narrower_type_rounds
// CHECK-COUNT-2: atlas.cast
func.func @cast_through_a_narrower_type_rounds(%x: tensor<8xf32>) -> tensor<8xf32> {
  %0 = atlas.cast %x : (tensor<8xf32>) -> tensor<8xf16>
  %1 = atlas.cast %0 : (tensor<8xf16>) -> tensor<8xf32>
  return %1 : tensor<8xf32>
}

// CHECK-LABEL: func @computed_before_it_is_repeated
// CHECK-NEXT: %[[POWER:.*]] = atlas.unary exp %arg0 : tensor<6xf32>
// CHECK-NEXT: atlas.broadcast %[[POWER]] [1]
func.func @computed_before_it_is_repeated(%x: tensor<6xf32>) -> tensor<64x6xf32> {
  %0 = atlas.broadcast %x [1] : (tensor<6xf32>) -> tensor<64x6xf32>
  %1 = atlas.unary exp %0 : tensor<64x6xf32>
  return %1 : tensor<64x6xf32>
}

// CHECK-LABEL: func @empty_tensors
// CHECK-NEXT: %[[LEAST:.*]] = atlas.constant dense<0xFF800000> : tensor<f32>
// CHECK-NEXT: return %arg0, %[[LEAST]]
func.func @empty_tensors(%x: tensor<8xf32>, %nothing: tensor<0xf32>) -> (tensor<8xf32>, tensor<f32>) {
  %0 = atlas.concat %nothing, %x {axis = 0} : (tensor<0xf32>, tensor<8xf32>) -> tensor<8xf32>
  %1 = atlas.reduce max %nothing [0] : (tensor<0xf32>) -> tensor<f32>
  return %0, %1 : tensor<8xf32>, tensor<f32>
}

// CHECK-LABEL: func @reduction_of_one_element
// CHECK-NEXT: atlas.reshape %arg0
// CHECK-NEXT: return
func.func @reduction_of_one_element(%x: tensor<8x1xf32>) -> tensor<8xf32> {
  %0 = atlas.reduce sum %x [1] : (tensor<8x1xf32>) -> tensor<8xf32>
  return %0 : tensor<8xf32>
}

// CHECK-LABEL: func @equal_ops_merge
// CHECK-NEXT: %[[POWER:.*]] = atlas.unary exp
// CHECK-NEXT: return %[[POWER]], %[[POWER]]
func.func @equal_ops_merge(%x: tensor<8xf32>) -> (tensor<8xf32>, tensor<8xf32>) {
  %0 = atlas.unary exp %x : tensor<8xf32>
  %1 = atlas.unary exp %x : tensor<8xf32>
  return %0, %1 : tensor<8xf32>, tensor<8xf32>
}
