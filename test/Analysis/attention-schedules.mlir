// The schedules that the attention families put first.
// RUN: atlas-opt %s --atlas-fuse --atlas-tile | FileCheck %s
// RUN: atlas-opt %s --atlas-fuse --atlas-tile=target=sm_80 | FileCheck %s --check-prefix=AMPERE
// RUN: atlas-opt %s --atlas-fuse --atlas-tile=target=portable | FileCheck %s --check-prefix=PORTABLE

// AMPERE-COUNT-4:   "attention_mma"
// AMPERE:           "attention_simt"
// PORTABLE-COUNT-6: "attention_simt"

// CHECK-LABEL: func @long_and_causal
// CHECK: "attention_wgmma" {{.*}} keys = 128, overlap = 1, persistent = 1, {{.*}} rows = 128, section = {{[0-9]+}}, split_kv = 1,
!long = tensor<64x4096x128xf16>
func.func @long_and_causal(%q: !long, %k: !long, %v: !long) -> !long {
  %y = atlas.attention %q, %k, %v {diagonal = #atlas.sizes<"0">, scale = 1.0, softmax} : (!long, !long, !long) -> !long
  return %y : !long
}

// CHECK-LABEL: func @dynamic_lengths_with_padding
// CHECK: "attention_wgmma"
!heads = tensor<?x?x64xf16, #atlas.sizes<"b[1:384], n[1:512], 64">>
!keys = tensor<?x?xf32, #atlas.sizes<"b[1:384], n[1:512]">>
!scores = tensor<?x?x?xf32, #atlas.sizes<"b[1:384], n[1:512], n[1:512]">>
func.func @dynamic_lengths_with_padding(%q: !heads, %k: !heads, %v: !heads, %padding: !keys) -> !heads {
  %bias = atlas.broadcast %padding [0, 2] : (!keys) -> !scores
  %y = atlas.attention %q, %k, %v, %bias {scale = 1.0, softmax} : (!heads, !heads, !heads, !scores) -> !heads {
  ^bb0(%products: !scores, %extra: !scores):
    %sum = atlas.binary add %products, %extra : !scores
    atlas.yield %sum : !scores
  }
  return %y : !heads
}

// Too few rows to fill the GPU: a cluster shares out the keys.
// CHECK-LABEL: func @decoding
// CHECK: "attention_mma" {{.*}} cluster = 1, {{.*}} rows = 16, section = 0, split_kv = {{[4-8]}},
!token = tensor<8x4x64xf16>
!cache = tensor<8x512x64xf16>
func.func @decoding(%q: !token, %k: !cache, %v: !cache) -> !token {
  %y = atlas.attention %q, %k, %v {scale = 1.0, softmax} : (!token, !cache, !cache) -> !token
  return %y : !token
}

// TMA can't read rows of 50 bytes.
// CHECK-LABEL: func @unaligned
// CHECK: "attention_mma"
!odd = tensor<64x512x25xf16>
func.func @unaligned(%q: !odd, %k: !odd, %v: !odd) -> !odd {
  %y = atlas.attention %q, %k, %v {scale = 1.0, softmax} : (!odd, !odd, !odd) -> !odd
  return %y : !odd
}

// CHECK-LABEL: func @strict_fp32
// CHECK: "attention_simt"
!wide = tensor<64x512x64xf32>
func.func @strict_fp32(%q: !wide, %k: !wide, %v: !wide) -> !wide {
  %y = atlas.attention %q, %k, %v {scale = 1.0, softmax} : (!wide, !wide, !wide) -> !wide
  return %y : !wide
}

// Blocks of 64 rows would wait for L2, as they each read all the keys.
// CHECK-LABEL: func @long_without_softmax
// CHECK: "attention_wgmma" {{.*}} ping_pong = 1, {{.*}} rows = {{128|192|256}},
!points = tensor<65536x64xf16>
!features = tensor<2048x64xf16>
func.func @long_without_softmax(%q: !points, %k: !features, %v: !features) -> !points {
  %y = atlas.attention %q, %k, %v {scale = 1.0} : (!points, !features, !features) -> !points
  return %y : !points
}

// More splits than a cluster has would take longer to merge than they save.
// CHECK-LABEL: func @few_rows_and_many_keys
// CHECK: "attention_wgmma" {{.*}} cluster = 1, {{.*}} split_kv = 8,
!queries = tensor<8x64x64xf16>
!context = tensor<8x4096x64xf16>
func.func @few_rows_and_many_keys(%q: !queries, %k: !context, %v: !context) -> !queries {
  %y = atlas.attention %q, %k, %v {scale = 1.0, softmax} : (!queries, !context, !context) -> !queries
  return %y : !queries
}
