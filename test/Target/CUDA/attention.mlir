// RUN: atlas-compile %s --target sm_90 --emit cuda | FileCheck %s --check-prefixes=CHECK,HOPPER
// RUN: atlas-compile %s --target sm_80 --emit cuda | FileCheck %s --check-prefixes=CHECK,AMPERE

// The scale, the constant factor and log2(e) merge into one product, and the
// factor of the weights waits for the epilogue.
// CHECK:      Softmax = false;
// CHECK:      score(
// CHECK-NEXT: approxExp2(mulRN(products, -1.442695f))
// CHECK:      epilogue(
// CHECK-NEXT: mulRN(accumulators, 3.0f)
// HOPPER:     wgmmaAttention(op, queryMap, keyMap, valueMap
// AMPERE:     mmaAttention(op
!x = tensor<4096x64xf16>
!m = tensor<4096x4096xf16>
func.func @f(%x: !x, %v: !x) -> !x {
  %y = atlas.attention %x, %x, %v {scale = 2.0} : (!x, !x, !x) -> !x {
  ^bb0(%products: tensor<4096x4096xf32>):
    %rate = atlas.constant dense<-0.5> : tensor<f16>
    %height = atlas.constant dense<3.0> : tensor<f16>
    %rates = atlas.broadcast %rate [] : (tensor<f16>) -> !m
    %heights = atlas.broadcast %height [] : (tensor<f16>) -> !m
    %0 = atlas.cast %products {relaxed} : (tensor<4096x4096xf32>) -> !m
    %1 = atlas.binary mul %0, %rates : !m
    %2 = atlas.unary exp %1 {approximate} : !m
    %3 = atlas.binary mul %2, %heights : !m
    atlas.yield %3 : !m
  }
  return %y : !x
}
