// RUN: atlas-opt %s --atlas-fuse | FileCheck %s --implicit-check-not atlas.fusion

// CHECK-LABEL: func @epilogue
// CHECK-NEXT: atlas.fusion
// CHECK:      atlas.matmul
// CHECK:      atlas.binary add
// CHECK-NEXT: atlas.unary gelu
// CHECK-NEXT: atlas.yield
func.func @epilogue(%x: tensor<256x256xf16>, %bias: tensor<256xf16>) -> tensor<256x256xf16> {
  %0 = atlas.matmul %x, %x : (tensor<256x256xf16>, tensor<256x256xf16>) -> tensor<256x256xf16>
  %1 = atlas.broadcast %bias [1] : (tensor<256xf16>) -> tensor<256x256xf16>
  %2 = atlas.binary add %0, %1 : tensor<256x256xf16>
  %3 = atlas.unary gelu %2 : tensor<256x256xf16>
  return %3 : tensor<256x256xf16>
}

// Splitting heads only changes where the epilogue writes.
// CHECK-LABEL: func @rearranged_result
// CHECK-NEXT: atlas.fusion {{.*}}#atlas.map<"256, 256 -> floordiv(d1, 64), d0, mod(d1, 64)">
func.func @rearranged_result(%x: tensor<256x256xf16>) -> tensor<4x256x64xf16> {
  %0 = atlas.matmul %x, %x : (tensor<256x256xf16>, tensor<256x256xf16>) -> tensor<256x256xf16>
  %1 = atlas.reshape %0 : (tensor<256x256xf16>) -> tensor<256x4x64xf16>
  %2 = atlas.transpose %1 [1, 0, 2] : (tensor<256x4x64xf16>) -> tensor<4x256x64xf16>
  return %2 : tensor<4x256x64xf16>
}

// CHECK-LABEL: func @softmax
// CHECK-NEXT: atlas.fusion
// CHECK: atlas.reduce max
// CHECK: atlas.reduce sum
// CHECK: atlas.binary div
func.func @softmax(%x: tensor<64x512xf32>) -> tensor<64x512xf32> {
  %0 = atlas.reduce max %x [1] : (tensor<64x512xf32>) -> tensor<64xf32>
  %1 = atlas.broadcast %0 [0] : (tensor<64xf32>) -> tensor<64x512xf32>
  %2 = atlas.binary sub %x, %1 : tensor<64x512xf32>
  %3 = atlas.unary exp %2 : tensor<64x512xf32>
  %4 = atlas.reduce sum %3 [1] : (tensor<64x512xf32>) -> tensor<64xf32>
  %5 = atlas.broadcast %4 [0] : (tensor<64xf32>) -> tensor<64x512xf32>
  %6 = atlas.binary div %3, %5 : tensor<64x512xf32>
  return %6 : tensor<64x512xf32>
}

// CHECK-LABEL: func @two_results
// CHECK-NEXT: %[[BOTH:.*]]:2 = atlas.fusion
// CHECK: return %[[BOTH]]#0, %[[BOTH]]#1
func.func @two_results(%x: tensor<64x512xf32>) -> (tensor<64x512xf32>, tensor<64xf32>) {
  %0 = atlas.unary exp %x : tensor<64x512xf32>
  %1 = atlas.reduce sum %0 [1] : (tensor<64x512xf32>) -> tensor<64xf32>
  return %0, %1 : tensor<64x512xf32>, tensor<64xf32>
}

// A sum that is stored can't overflow where a fused one would not.
// CHECK-LABEL: func @statistics_are_stored_wide
// CHECK-NEXT: atlas.fusion {{.*}} -> tensor<512xf32>
// CHECK:      atlas.fusion {{.*}} -> tensor<f16>
func.func @statistics_are_stored_wide(%x: tensor<512x512xf16>) -> tensor<f16> {
  %0 = atlas.reduce sum %x [1] : (tensor<512x512xf16>) -> tensor<512xf16>
  %1 = atlas.reduce min %0 [0] : (tensor<512xf16>) -> tensor<f16>
  return %1 : tensor<f16>
}

// CHECK-LABEL: func @an_output_is_a_buffer_of_its_own
// CHECK-NEXT: %[[COPY:.*]] = atlas.fusion %arg0
// CHECK: return %[[COPY]]
func.func @an_output_is_a_buffer_of_its_own(%x: tensor<8xf32>) -> tensor<8xf32> {
  return %x : tensor<8xf32>
}
