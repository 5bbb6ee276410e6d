// RUN: atlas-opt %s --atlas-merge-contractions | FileCheck %s --check-prefixes=CHECK,HOPPER
// RUN: atlas-opt %s --atlas-merge-contractions=target=sm_80 | FileCheck %s --check-prefixes=CHECK,AMPERE

// The piece that ends inside a step goes last.
// CHECK-LABEL: func @summed
// HOPPER:      %[[BOTH:.*]] = atlas.concat %arg1, %arg0 {{.*}} -> tensor<256x144xf16>
// HOPPER:      %[[SUM:.*]] = atlas.matmul %[[BOTH]]
// HOPPER-NEXT: atlas.binary add %[[SUM]], %arg2
// HOPPER-NEXT: return
// AMPERE-COUNT-2: atlas.matmul
!y = tensor<256x64xf16>
func.func @summed(%low: tensor<256x16xf16>, %x: tensor<256x128xf16>, %residual: !y) -> !y {
  %u = atlas.constant dense_resource<u> : tensor<16x64xf16>
  %w = atlas.constant dense_resource<w> : tensor<128x64xf16>
  %0 = atlas.matmul %low, %u : (tensor<256x16xf16>, tensor<16x64xf16>) -> !y
  %1 = atlas.matmul %x, %w : (tensor<256x128xf16>, tensor<128x64xf16>) -> !y
  %2 = atlas.binary add %0, %residual : !y
  %3 = atlas.binary add %2, %1 : !y
  return %3 : !y
}

// CHECK-LABEL: func @a_term_is_needed_alone
// CHECK-COUNT-2: atlas.matmul
func.func @a_term_is_needed_alone(%a: !y, %b: !y) -> (!y, !y) {
  %w = atlas.constant dense_resource<square> : tensor<64x64xf16>
  %0 = atlas.matmul %a, %w : (!y, tensor<64x64xf16>) -> !y
  %1 = atlas.matmul %b, %w : (!y, tensor<64x64xf16>) -> !y
  %2 = atlas.binary add %0, %1 : !y
  return %2, %1 : !y, !y
}

// CHECK-LABEL: func @narrow_groups
// CHECK: atlas.conv {{.*}}blocks = 16 {{.*}}groups = 2 {{.*}} tensor<128x3x3x64xf16>)
!image = tensor<1x8x8x128xf16>
func.func @narrow_groups(%x: !image) -> !image {
  %w = atlas.constant dense_resource<filter> : tensor<128x3x3x4xf16>
  %0 = atlas.conv %x, %w {strides = array<i64: 1, 1>, dilations = array<i64: 1, 1>, padding = array<i64: 1, 1>, groups = 32}
      : (!image, tensor<128x3x3x4xf16>) -> !image
  return %0 : !image
}

// CHECK-LABEL: func @odd_depth
// CHECK: atlas.matmul {{.*}} (tensor<1024x1008xf16>, tensor<1008x512xf16>)
func.func @odd_depth(%a: tensor<1024x1001xf16>, %b: tensor<1001x512xf16>) -> tensor<1024x512xf16> {
  %0 = atlas.matmul %a, %b : (tensor<1024x1001xf16>, tensor<1001x512xf16>) -> tensor<1024x512xf16>
  return %0 : tensor<1024x512xf16>
}

// CHECK-LABEL: func @rows_off_cache_lines
// HOPPER:      %[[ROWS:.*]] = atlas.materialize {{.*}}tensor<1024x1088xf16>
// HOPPER-NEXT: atlas.slice %[[ROWS]] {{.*}} -> tensor<1024x1032xf16>
// AMPERE-NOT:  atlas.pad
func.func @rows_off_cache_lines(%a: tensor<1024x1032xf16>) -> tensor<1024x1024xf16> {
  %w = atlas.constant dense_resource<ragged> : tensor<1032x1024xf16>
  %0 = atlas.matmul %a, %w : (tensor<1024x1032xf16>, tensor<1032x1024xf16>) -> tensor<1024x1024xf16>
  return %0 : tensor<1024x1024xf16>
}
