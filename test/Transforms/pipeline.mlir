// RUN: atlas-opt %s --atlas-pipeline='target=sm_80 precision=fp16' | FileCheck %s
// RUN: atlas-opt %s --atlas-pipeline='target=cpu precision=fp32' | FileCheck %s --check-prefix CPU

// What the pipeline prints is a plan that reads back, and can be checked alone.
// RUN: atlas-opt %s --atlas-pipeline | atlas-opt --atlas-tile --atlas-verify-plan | FileCheck %s --check-prefix PLAN

// RUN: %status 1 atlas-opt %s --atlas-plan | FileCheck %s --check-prefix UNFUSED
// UNFUSED: only a fused function can be planned

// CHECK: func @dense({{.*}}) -> tensor<64x2xf32> attributes {{.*}}atlas.workspace
// CHECK: atlas.constant {{.*}}xf16>
// CHECK: atlas.fusion {{.*}}#atlas.buffer<output 0>{{.*}}#atlas.schedule
// CHECK: atlas.matmul
// CHECK: atlas.unary tanh

// CPU: atlas.fusion {{.*}}#atlas.schedule<"cpu_
// CPU-NOT: f16

// PLAN: #atlas.buffer<output 0>
func.func @dense(%x: tensor<64x2xf32>) -> tensor<64x2xf32> {
  %w = atlas.constant dense<[[1.0, 2.0], [3.0, 4.0]]> : tensor<2x2xf32>
  %0 = atlas.matmul %x, %w : (tensor<64x2xf32>, tensor<2x2xf32>) -> tensor<64x2xf32>
  %1 = atlas.unary tanh %0 : tensor<64x2xf32>
  return %1 : tensor<64x2xf32>
}
