// RUN: atlas-opt %s --atlas-expand-scatters --atlas-expand-sorts=target=sm_90 --atlas-split-scans=target=sm_90 \
// RUN:   | FileCheck %s --implicit-check-not=atlas.scatter --implicit-check-not=atlas.sort \
// RUN:     --implicit-check-not=atlas.scan --implicit-check-not=atlas.segment_reduce

// CHECK-LABEL: func @integers_commute
// CHECK-NEXT: atlas.scatter sum %arg0, %arg1, %arg2
func.func @integers_commute(%d: tensor<9xi64>, %i: tensor<1x4xi64>, %u: tensor<1x4x1xi64>) -> tensor<9xi64> {
  %0 = atlas.scatter sum %d, %i, %u {slices = #atlas.sizes<"9">}
      : (tensor<9xi64>, tensor<1x4xi64>, tensor<1x4x1xi64>) -> tensor<9xi64>
  return %0 : tensor<9xi64>
}

// CHECK-LABEL: func @a_block_replaces_a_few_slices
// CHECK-NEXT: atlas.scatter %arg0, %arg1, %arg2
func.func @a_block_replaces_a_few_slices(%d: tensor<9x8xf16>, %i: tensor<1x4xi64>, %u: tensor<1x4x8xf16>) -> tensor<9x8xf16> {
  %0 = atlas.scatter %d, %i, %u {slices = #atlas.sizes<"9">}
      : (tensor<9x8xf16>, tensor<1x4xi64>, tensor<1x4x8xf16>) -> tensor<9x8xf16>
  return %0 : tensor<9x8xf16>
}

// CHECK-LABEL: func @the_last_update_is_gathered
// CHECK: atlas.scatter max {{.*}} -> tensor<1x9000xi32>
// CHECK: atlas.gather
// CHECK: atlas.select
func.func @the_last_update_is_gathered(%d: tensor<9000x8xf16>, %i: tensor<1x4xi64>, %u: tensor<1x4x8xf16>) -> tensor<9000x8xf16> {
  %0 = atlas.scatter %d, %i, %u {slices = #atlas.sizes<"9000">}
      : (tensor<9000x8xf16>, tensor<1x4xi64>, tensor<1x4x8xf16>) -> tensor<9000x8xf16>
  return %0 : tensor<9000x8xf16>
}

// CHECK-LABEL: func @few_updates_need_no_chunks
// CHECK: atlas.sort {{.*}} {bits = 4 : i64}
// CHECK: atlas.segment_reduce sum {{.*}} {length_hint = 11 : i64}
func.func @few_updates_need_no_chunks(%d: tensor<9xf32>, %i: tensor<1x100xi64>, %u: tensor<1x100x1xf32>) -> tensor<9xf32> {
  %0 = atlas.scatter sum %d, %i, %u {slices = #atlas.sizes<"9">}
      : (tensor<9xf32>, tensor<1x100xi64>, tensor<1x100x1xf32>) -> tensor<9xf32>
  return %0 : tensor<9xf32>
}

// CHECK-LABEL: func @a_selection_from_few_long_rows_is_cut
// CHECK: atlas.sort {{.*}} (tensor<288x4176xi32>) -> tensor<288x50xi64>
// CHECK: atlas.sort {{.*}} (tensor<8x1800xi32>) -> tensor<8x50xi64>
func.func @a_selection_from_few_long_rows_is_cut(%x: tensor<8x150000xi32>) -> tensor<8x50xi64> {
  %0 = atlas.sort %x : (tensor<8x150000xi32>) -> tensor<8x50xi64>
  return %0 : tensor<8x50xi64>
}

// CHECK-LABEL: func @keys_of_17_bits_take_two_passes
// CHECK: atlas.scatter sum {{.*}} -> tensor<1x5x512xi32>
// CHECK: atlas.scan sum
// CHECK: atlas.radix_pass {{.*}} {shift = 32 : i64
// CHECK: atlas.scatter sum
// CHECK: atlas.scan sum
// CHECK: atlas.radix_pass {{.*}} {shift = 41 : i64
func.func @keys_of_17_bits_take_two_passes(%x: tensor<1x10000xi32>) -> tensor<1x10000xi64> {
  %0 = atlas.sort %x {bits = 17} : (tensor<1x10000xi32>) -> tensor<1x10000xi64>
  return %0 : tensor<1x10000xi64>
}

// CHECK-LABEL: func @wide_keys_are_sorted_by_halves
// CHECK: atlas.sort {{.*}} (tensor<2x99xi32>) -> tensor<2x99xi64>
// CHECK: atlas.sort {{.*}} (tensor<2x99xi32>) -> tensor<2x5xi64>
func.func @wide_keys_are_sorted_by_halves(%x: tensor<2x99xi64>) -> tensor<2x5xi64> {
  %0 = atlas.sort %x : (tensor<2x99xi64>) -> tensor<2x5xi64>
  return %0 : tensor<2x5xi64>
}

// CHECK-LABEL: func @only_few_long_lines_are_cut
// CHECK: atlas.scan sum {{.*}} {axis = 1 : i64} : tensor<1x256x1x1xf32>
// CHECK: atlas.scan sum {{.*}} {axis = 2 : i64} : tensor<1x256x4096x1xf32>
// CHECK: atlas.scan sum %arg1
func.func @only_few_long_lines_are_cut(%x: tensor<1048576xf32>, %y: tensor<512x65536xf32>) -> (tensor<1048576xf32>, tensor<512x65536xf32>) {
  %0 = atlas.scan sum %x {axis = 0} : tensor<1048576xf32>
  %1 = atlas.scan sum %y {axis = 1} : tensor<512x65536xf32>
  return %0, %1 : tensor<1048576xf32>, tensor<512x65536xf32>
}
