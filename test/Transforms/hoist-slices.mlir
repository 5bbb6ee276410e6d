// RUN: atlas-opt %s --atlas-hoist-slices | FileCheck %s

// CHECK-LABEL: @last_row
// CHECK-NEXT:  %[[ROW:.*]] = atlas.slice %arg0 from <"7, 0"> {{.*}} -> tensor<1x4xf32>
// CHECK-NEXT:  %[[SUMS:.*]] = atlas.matmul %[[ROW]], %arg1
// CHECK-NEXT:  %[[Y:.*]] = atlas.unary exp %[[SUMS]] : tensor<1x6xf32>
// CHECK-NEXT:  return %[[Y]]
func.func @last_row(%x: tensor<8x4xf32>, %w: tensor<4x6xf32>) -> tensor<1x6xf32> {
  %m = atlas.matmul %x, %w : (tensor<8x4xf32>, tensor<4x6xf32>) -> tensor<8x6xf32>
  %e = atlas.unary exp %m : tensor<8x6xf32>
  %y = atlas.slice %e from <"7, 0"> by [1, 1] : (tensor<8x6xf32>) -> tensor<1x6xf32>
  return %y : tensor<1x6xf32>
}

// CHECK-LABEL: @also_needed_whole
// CHECK-NEXT:  atlas.unary exp %arg0 : tensor<8xf32>
// CHECK-NEXT:  atlas.slice
func.func @also_needed_whole(%x: tensor<8xf32>) -> (tensor<1xf32>, tensor<8xf32>) {
  %e = atlas.unary exp %x : tensor<8xf32>
  %y = atlas.slice %e from <"7"> by [1] : (tensor<8xf32>) -> tensor<1xf32>
  return %y, %e : tensor<1xf32>, tensor<8xf32>
}

// A causal mask moves with the rows.
// CHECK-LABEL: @causal
// CHECK:       atlas.attention {{.*}}diagonal = #atlas.sizes<"6">{{.*}} -> tensor<2x4xf32>
func.func @causal(%q: tensor<8x4xf32>) -> tensor<2x4xf32> {
  %a = atlas.attention %q, %q, %q {scale = 1.0, softmax, diagonal = #atlas.sizes<"0">}
      : (tensor<8x4xf32>, tensor<8x4xf32>, tensor<8x4xf32>) -> tensor<8x4xf32>
  %y = atlas.slice %a from <"6, 0"> by [1, 1] : (tensor<8x4xf32>) -> tensor<2x4xf32>
  return %y : tensor<2x4xf32>
}

// What was known of a padding mask's rows is not carried over to other rows.
// CHECK-LABEL: @padded
// CHECK:       atlas.attention {{.*}} {scale = 1.0{{[^,]*}}, softmax} {{.*}} -> tensor<1x4xf32>
func.func @padded(%q: tensor<8x4xf32>, %mask: tensor<8x8xf32>) -> tensor<1x4xf32> {
  %a = atlas.attention %q, %q, %q, %mask {scale = 1.0, softmax, key_mask, mask_diagonal = #atlas.sizes<"0">}
      : (tensor<8x4xf32>, tensor<8x4xf32>, tensor<8x4xf32>, tensor<8x8xf32>) -> tensor<8x4xf32> {
  ^bb0(%scores: tensor<8x8xf32>, %extra: tensor<8x8xf32>):
    %sum = atlas.binary add %scores, %extra : tensor<8x8xf32>
    atlas.yield %sum : tensor<8x8xf32>
  }
  %y = atlas.slice %a from <"7, 0"> by [1, 1] : (tensor<8x4xf32>) -> tensor<1x4xf32>
  return %y : tensor<1x4xf32>
}
