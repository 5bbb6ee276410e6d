// RUN: atlas-opt %s --atlas-limit-dimensions=limits=batch=1,seq=16,other=@3 | FileCheck %s
// RUN: %status 1 atlas-opt %s --atlas-limit-dimensions=limits=seq | FileCheck %s --check-prefix=FORM

!rows = tensor<?x?xf32, #atlas.sizes<"batch[1:32], seq[1:512]">>
!flat = tensor<?xf32, #atlas.sizes<"batch[1:32] * seq[1:512]">>

// CHECK: func.func @main(%arg0: tensor<1x?xf32, #atlas.sizes<"1, seq[1:16]">>)
// CHECK: atlas.reshape {{.*}} tensor<?xf32, #atlas.sizes<"seq[1:16]">>
// CHECK: atlas.size <"other[0:7@3] + 1">
// FORM: 'seq' is not of the form NAME=8
func.func @main(%x: !rows) -> (!flat, tensor<i64>) {
  %flat = atlas.reshape %x : (!rows) -> !flat
  %n = atlas.size <"batch[1:32] + other[0:7]"> : tensor<i64>
  return %flat, %n : !flat, tensor<i64>
}
