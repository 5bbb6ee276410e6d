// The schedules that the loop, transpose and reduction families put first.
// RUN: atlas-opt %s --atlas-fuse --atlas-tile | FileCheck %s

// Sixteen bytes at a time, as far as the extent allows.
// CHECK-LABEL: func @wide
// CHECK: #atlas.schedule<"loop" {threads = 256, vector = 8}>
func.func @wide(%x: tensor<1048576xf16>) -> tensor<1048576xf16> {
  %0 = atlas.unary neg %x : tensor<1048576xf16>
  return %0 : tensor<1048576xf16>
}

// CHECK-LABEL: func @dynamic
// CHECK: #atlas.schedule<"loop" {{.*}}vector = 2}>
!pairs = tensor<?x2xf16, #atlas.sizes<"n[1:4096], 2">>
func.func @dynamic(%x: !pairs) -> !pairs {
  %0 = atlas.unary neg %x : !pairs
  return %0 : !pairs
}

// CHECK-LABEL: func @transpose
// CHECK: #atlas.schedule<"transpose" {read_vector = 4, write_vector = 1}>
func.func @transpose(%x: tensor<255x512xf32>) -> tensor<512x255xf32> {
  %0 = atlas.transpose %x [1, 0] : (tensor<255x512xf32>) -> tensor<512x255xf32>
  return %0 : tensor<512x255xf32>
}

// CHECK-LABEL: func @rows_in_registers
// CHECK: #atlas.schedule<"reduction" {cached_vectors = {{[1-8]}}, column_major = 0,
func.func @rows_in_registers(%x: tensor<4096x1024xf32>) -> tensor<4096xf32> {
  %0 = atlas.reduce sum %x [1] : (tensor<4096x1024xf32>) -> tensor<4096xf32>
  return %0 : tensor<4096xf32>
}

// CHECK-LABEL: func @rows_too_long_for_registers
// CHECK: #atlas.schedule<"reduction" {cached_vectors = 0, column_major = 0,
func.func @rows_too_long_for_registers(%x: tensor<512x262144xf32>) -> tensor<512xf32> {
  %0 = atlas.reduce sum %x [1] : (tensor<512x262144xf32>) -> tensor<512xf32>
  return %0 : tensor<512xf32>
}

// CHECK-LABEL: func @columns
// CHECK: #atlas.schedule<"reduction" {{.*}} column_major = 1,
func.func @columns(%x: tensor<256x1024xf32>) -> tensor<1024xf32> {
  %0 = atlas.reduce sum %x [0] : (tensor<256x1024xf32>) -> tensor<1024xf32>
  return %0 : tensor<1024xf32>
}
