// RUN: atlas-compile %s --target sm_90 --emit cuda --schedule transpose | FileCheck %s

// Both sides are whole vectors along their own rows, and the op is in the writer.
// CHECK:      read(Index outer, Index row, Index column)
// CHECK-NEXT: load<4>(in0 + (row + column * 200))
// CHECK:      write(Index outer, Index row, Index column, Vec<float, 4> staged)
// CHECK-NEXT: store(out0 + (row * 100 + column), exact::fabs(staged));
// CHECK:      transposeTile<float,
func.func @f(%x: tensor<100x200xf32>) -> tensor<200x100xf32> {
  %0 = atlas.transpose %x [1, 0] : (tensor<100x200xf32>) -> tensor<200x100xf32>
  %1 = atlas.unary abs %0 : tensor<200x100xf32>
  return %1 : tensor<200x100xf32>
}
