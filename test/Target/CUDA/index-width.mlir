// RUN: split-file %s %t
// RUN: atlas-compile %t/small.mlir --target sm_90 --emit cuda | FileCheck %s -DTYPE=i32
// RUN: atlas-compile %t/large.mlir --target sm_90 --emit cuda | FileCheck %s -DTYPE=i64

// Indices have 32 bits only where the bounds prove that safe.
// CHECK: using Index = [[TYPE]];

//--- small.mlir
!t = tensor<?x1024xi8, #atlas.sizes<"n[1:65536], 1024">>
func.func @f(%x: !t) -> !t {
  %0 = atlas.unary neg %x : !t
  return %0 : !t
}

//--- large.mlir
!t = tensor<?x1024xi8, #atlas.sizes<"n[1:2097153], 1024">>
func.func @f(%x: !t) -> !t {
  %0 = atlas.unary neg %x : !t
  return %0 : !t
}
