// RUN: atlas-compile %s --target sm_90 --emit cuda --schedule reduction:threads_per_row=32 | FileCheck %s

// A row is read once, and stays in registers from its sum to its division.
// CHECK:         // in0: f32[n, 512]
// CHECK:         Index dim_n) {
// CHECK-COUNT-4: load<4>(in0
// CHECK-NOT:     load
// CHECK:         reduceRowMajor<Sum, 32,
// CHECK-NOT:     {{load|exp}}
// CHECK-COUNT-4: store(out0
!matrix = tensor<?x512xf32, #atlas.sizes<"n[1:4096], 512">>
!column = tensor<?xf32, #atlas.sizes<"n[1:4096]">>
func.func @f(%x: !matrix) -> !matrix {
  %0 = atlas.unary exp %x : !matrix
  %1 = atlas.reduce sum %0 [1] : (!matrix) -> !column
  %2 = atlas.broadcast %1 [0] : (!column) -> !matrix
  %3 = atlas.binary div %0, %2 : !matrix
  return %3 : !matrix
}
