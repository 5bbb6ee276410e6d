// RUN: atlas-opt %s --atlas-pipeline=precision=fp32 --split-input-file --verify-diagnostics
// RUN: atlas-opt %s --pass-pipeline='builtin.module(func.func(atlas-fuse))' --split-input-file --verify-diagnostics

// expected-error @+1 {{the function must be one block, of tensors}}
func.func @scalar(%x: f32) -> f32 {
  return %x : f32
}

// -----

// expected-error @+1 {{the function must be one block, of tensors}}
func.func @unbounded(%x: tensor<?xf32>) -> tensor<?xf32> {
  return %x : tensor<?xf32>
}

// -----

// expected-error @+1 {{the function must be one block, of tensors}}
func.func private @declared(tensor<2xf32>) -> tensor<2xf32>

// -----

func.func @calls(%x: tensor<2xf32>) -> tensor<2xf32> {
  // expected-error @+1 {{only ops of the atlas dialect can be compiled}}
  %y = call @calls(%x) : (tensor<2xf32>) -> tensor<2xf32>
  return %y : tensor<2xf32>
}
