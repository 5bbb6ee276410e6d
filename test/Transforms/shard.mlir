// RUN: atlas-opt %s --split-input-file --verify-diagnostics --atlas-shard='rank=1 ranks=2' | FileCheck %s

// The second rank takes the second half of the inner axis.
// CHECK-LABEL: @pair
// CHECK:       %[[UP:.*]] = atlas.slice %{{.*}} from <"0, 2"> {{.*}} -> tensor<1x2xf16>
// CHECK:       %[[WIDE:.*]] = atlas.matmul %arg0, %[[UP]]
// CHECK:       %[[ACTIVE:.*]] = atlas.unary gelu %[[WIDE]] : tensor<3x2xf16>
// CHECK:       %[[DOWN:.*]] = atlas.slice %{{.*}} from <"2, 0"> {{.*}} -> tensor<2x1xf16>
// CHECK:       %[[PART:.*]] = atlas.matmul %[[ACTIVE]], %[[DOWN]] {{.*}} -> tensor<3x1xf32>
// CHECK:       %[[SUM:.*]] = atlas.all_reduce %[[PART]]
// CHECK:       atlas.cast %[[SUM]] {relaxed}
func.func @pair(%x: tensor<3x1xf16>) -> tensor<3x1xf16> {
  %up = atlas.constant dense<[[1.0, 2.0, 3.0, 4.0]]> : tensor<1x4xf16>
  %down = atlas.constant dense<[[5.0], [6.0], [7.0], [8.0]]> : tensor<4x1xf16>
  %wide = atlas.matmul %x, %up : (tensor<3x1xf16>, tensor<1x4xf16>) -> tensor<3x4xf16>
  %active = atlas.unary gelu %wide : tensor<3x4xf16>
  %y = atlas.matmul %active, %down : (tensor<3x4xf16>, tensor<4x1xf16>) -> tensor<3x1xf16>
  return %y : tensor<3x1xf16>
}

// -----

// expected-error @+2 {{nothing that 2 ranks can share}}
// expected-note @+1 {{pairs of matmuls}}
func.func @the_middle_is_needed_whole(%x: tensor<3x1xf16>) -> (tensor<3x1xf16>, tensor<3x4xf16>) {
  %up = atlas.constant dense<[[1.0, 2.0, 3.0, 4.0]]> : tensor<1x4xf16>
  %down = atlas.constant dense<[[5.0], [6.0], [7.0], [8.0]]> : tensor<4x1xf16>
  %wide = atlas.matmul %x, %up : (tensor<3x1xf16>, tensor<1x4xf16>) -> tensor<3x4xf16>
  %y = atlas.matmul %wide, %down : (tensor<3x4xf16>, tensor<4x1xf16>) -> tensor<3x1xf16>
  return %y, %wide : tensor<3x1xf16>, tensor<3x4xf16>
}

// -----

func.func @narrow_sums(%x: tensor<8xf16>) -> tensor<8xf16> {
  // expected-error @+1 {{must be f32, of one shape}}
  %y = atlas.all_reduce %x : (tensor<8xf16>) -> tensor<8xf16>
  return %y : tensor<8xf16>
}

// -----

func.func @no_axis_for_the_ranks(%x: tensor<8xf16>) -> tensor<16xf16> {
  // expected-error @+1 {{with an axis for the ranks}}
  %y = atlas.all_gather %x : (tensor<8xf16>) -> tensor<16xf16>
  return %y : tensor<16xf16>
}
