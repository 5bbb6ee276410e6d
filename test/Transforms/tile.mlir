// RUN: split-file %s %t

// RUN: atlas-opt %t/free.mlir --atlas-fuse --atlas-tile='schedule=reduction;loop:threads=256,vector=2' | FileCheck %s --check-prefix PREFERRED
// PREFERRED: #atlas.schedule<"loop" {threads = 256, vector = 2}>

// RUN: atlas-opt %t/free.mlir --atlas-fuse --atlas-tile=schedule=loop:vector=2 | atlas-opt --atlas-tile | FileCheck %s --check-prefix KEPT
// KEPT: vector = 2}>

// RUN: %status 1 atlas-opt %t/free.mlir --atlas-tile=schedule=loop:vector | FileCheck %s --check-prefix MALFORMED
// MALFORMED: the schedule 'loop:vector' is not of the form family:name=value

// RUN: %status 1 atlas-opt %t/free.mlir --atlas-tile=schedule=hoop | FileCheck %s --check-prefix FAMILY
// FAMILY: there is no kernel family 'hoop'

// RUN: %status 1 atlas-opt %t/free.mlir --atlas-tile=target=sm_1 | FileCheck %s --check-prefix TARGET
// TARGET: unknown target 'sm_1'

// RUN: atlas-opt %t/illegal.mlir --atlas-tile --verify-diagnostics

//--- free.mlir
func.func @f(%x: tensor<64xf32>) -> tensor<64xf32> {
  %0 = atlas.unary neg %x : tensor<64xf32>
  return %0 : tensor<64xf32>
}

//--- illegal.mlir
func.func @vector_that_does_not_divide(%x: tensor<7xf32>) -> tensor<7xf32> {
  // expected-error @+1 {{is not a schedule for this fusion on sm_90}}
  %0 = atlas.fusion %x {maps = [#atlas.map<"7 -> d0">], schedule = #atlas.schedule<"loop" {threads = 128, vector = 4}>}
      : (tensor<7xf32>) -> tensor<7xf32> {
  ^bb0(%in: tensor<7xf32>):
    atlas.yield %in : tensor<7xf32>
  }
  return %0 : tensor<7xf32>
}
