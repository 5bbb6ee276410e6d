// RUN: atlas-opt %s --atlas-fuse --atlas-group-launches --atlas-tile | atlas-opt | FileCheck %s
// RUN: atlas-opt %s --atlas-fuse --atlas-group-launches=target=sm_80 | FileCheck %s --check-prefix=AMPERE

// The third matmul needs the first one's result, and so a launch of its own.
// CHECK-LABEL: func @two_of_three
// CHECK-NEXT: %[[PAIR:.*]]:2 = atlas.fusion %arg0, %arg2, %arg1 {{.*}}"wgmma"
// CHECK-COUNT-2: = atlas.fusion %arg{{[0-9]}}, %arg{{[0-9]}} {maps = [{{[^]]*}}]} :
// CHECK: atlas.fusion %[[PAIR]]#0, %arg2 {{.*}}"wgmma"
// AMPERE-NOT: :2 = atlas.fusion
!tall = tensor<2048x256xf16>
!short = tensor<512x256xf16>
!w = tensor<256x256xf16>
func.func @two_of_three(%a: !tall, %b: !short, %w: !w) -> (!short, !tall) {
  %0 = atlas.matmul %a, %w : (!tall, !w) -> !tall
  %1 = atlas.matmul %b, %w : (!short, !w) -> !short
  %2 = atlas.matmul %0, %w : (!tall, !w) -> !tall
  return %1, %2 : !short, !tall
}
