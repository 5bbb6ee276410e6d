//===- ContribSchemas.cpp - The signatures of ONNX Runtime's operators ----===//
//
// A signature lists what the converter understands, and no more. So a node that
// uses a later addition to its operator is refused, not misread.
//
//===----------------------------------------------------------------------===//

#include "lib/Import/ContribSchemas.h"

#include "onnx/defs/schema.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/ADT/StringMap.h"

#include <array>

using llvm::StringRef;
using onnx::OpSchema;

namespace atlas::importer {
namespace {
struct Signature {
  StringRef name;
  /// Each is `name`, or `name?` if it is optional, and then `:type` unless that
  /// is T. See `toSchema` for the types.
  StringRef inputs;
  int outputs;
  /// Each is `name=default`, which is a float if it has a point and a string if
  /// it is in quotes; or a list, `name[]` of integers or `name[.]` of floats.
  StringRef attributes = "";
};
} // namespace

constexpr auto signatures = std::to_array<Signature>({
    {"SimplifiedLayerNormalization", "X scale:V", 2,
     "axis=-1 epsilon=1.0e-5 stash_type=1"},
    {"com.microsoft.Attention",
     "input weights bias? mask_index?:I past? attention_bias?", 2,
     "num_heads=0 unidirectional=0 qkv_hidden_sizes[] scale=0.0 "
     "mask_filter_value=-10000.0 do_rotary=0 rotary_embedding_dim=0 "
     "past_present_share_buffer=0"},
    {"com.microsoft.BiasGelu", "A B", 1},
    {"com.microsoft.DynamicQuantizeMatMul",
     "A B:Q b_scale b_zero_point?:Q bias?", 1},
    {"com.microsoft.EmbedLayerNormalization",
     "input_ids:I segment_ids?:I word_embedding position_embedding "
     "segment_embedding? gamma beta mask?:I position_ids?:I",
     3, "epsilon=1.0e-12 mask_index_type=0"},
    {"com.microsoft.FastGelu", "X bias?", 1},
    {"com.microsoft.FusedConv", "X W B? Z?", 1,
     "auto_pad='NOTSET' dilations[] group=1 kernel_shape[] pads[] strides[] "
     "activation='' activation_params[.]"},
    {"com.microsoft.FusedGemm", "A B C?", 1,
     "alpha=1.0 beta=1.0 transA=0 transB=0 activation='' activation_alpha=0.0 "
     "activation_beta=0.0 activation_gamma=0.0"},
    {"com.microsoft.FusedMatMul", "A B", 1,
     "alpha=1.0 transA=0 transB=0 transBatchA=0 transBatchB=0"},
    {"com.microsoft.Gelu", "X", 1},
    {"com.microsoft.GroupQueryAttention",
     "query key? value? past_key? past_value? seqlens_k:I "
     "total_sequence_length:I cos_cache? sin_cache? position_ids?:I "
     "attention_bias? head_sink?",
     3,
     "num_heads=0 kv_num_heads=0 scale=0.0 softcap=0.0 local_window_size=-1 "
     "do_rotary=0 rotary_interleaved=0 smooth_softmax=-1 qk_output=0 "
     "k_quant_type='NONE' v_quant_type='NONE' kv_cache_bit_width=0"},
    {"com.microsoft.MatMulIntegerToFloat",
     "A:Q B:Q a_scale b_scale a_zero_point?:Q b_zero_point?:Q bias?", 1},
    {"com.microsoft.MatMulNBits", "A B:B scales zero_points?:Z g_idx?:I bias?",
     1, "K=0 N=0 bits=4 block_size=0 accuracy_level=0"},
    {"com.microsoft.MultiHeadAttention",
     "query key? value? bias? key_padding_mask?:I attention_bias? past_key? "
     "past_value?",
     3, "num_heads=0 unidirectional=0 scale=0.0 mask_filter_value=-10000.0"},
    {"com.microsoft.QuickGelu", "X", 1, "alpha=1.702"},
    {"com.microsoft.RotaryEmbedding",
     "input position_ids:I cos_cache sin_cache", 1,
     "interleaved=0 num_heads=0 rotary_embedding_dim=0 scale=1.0 "
     "is_packed_batching=0"},
    {"com.microsoft.SkipLayerNormalization", "input skip gamma beta? bias?", 4,
     "epsilon=1.0e-12"},
    {"com.microsoft.SkipSimplifiedLayerNormalization", "input skip gamma bias?",
     4, "epsilon=1.0e-12"},
});

static void addAttribute(OpSchema &schema, StringRef text) {
  using onnx::AttributeProto;
  auto [name, value] = text.split('=');
  if (name.consume_back("[]")) {
    schema.Attr(name.str(), "", AttributeProto::INTS, /*required=*/false);
    return;
  }
  if (name.consume_back("[.]")) {
    schema.Attr(name.str(), "", AttributeProto::FLOATS, /*required=*/false);
    return;
  }
  AttributeProto fallback;
  if (value.starts_with("'")) {
    fallback.set_type(AttributeProto::STRING);
    fallback.set_s(value.trim('\'').str());
    schema.Attr({name.str(), "", fallback});
    return;
  }
  double number = 0;
  llvm::to_float(value, number);
  fallback.set_type(value.contains('.') ? AttributeProto::FLOAT
                                        : AttributeProto::INT);
  fallback.set_f(static_cast<float>(number));
  fallback.set_i(static_cast<int64_t>(number));
  schema.Attr({name.str(), "", fallback});
}

static OpSchema toSchema(const Signature &signature) {
  OpSchema schema;
  size_t dot = signature.name.rfind('.');
  schema.SetName(signature.name.substr(dot + 1).str())
      .SinceVersion(1)
      .SetDomain(dot == StringRef::npos ? ""
                                        : signature.name.take_front(dot).str());

  std::vector<std::string> reals{"tensor(float)", "tensor(float16)",
                                 "tensor(bfloat16)", "tensor(double)"};
  schema.TypeConstraint("T", reals, "").TypeConstraint("V", reals, "");
  schema.TypeConstraint("I", {"tensor(int32)", "tensor(int64)"}, "");
  schema.TypeConstraint("B", {"tensor(uint8)"}, "");
  schema.TypeConstraint("Q", {"tensor(int8)", "tensor(uint8)"}, "");
  reals.emplace_back("tensor(uint8)");
  schema.TypeConstraint("Z", reals, "");

  for (int index = 0; StringRef input : llvm::split(signature.inputs, ' ')) {
    auto [name, type] = input.split(':');
    auto option =
        name.consume_back("?") ? OpSchema::Optional : OpSchema::Single;
    schema.Input(index++, name.str(), "", type.empty() ? "T" : type.str(),
                 option,
                 /*is_homogeneous=*/type.empty());
  }
  for (int index = 0; index < signature.outputs; ++index)
    schema.Output(index, "output" + std::to_string(index), "", "T",
                  index == 0 ? OpSchema::Single : OpSchema::Optional);
  if (!signature.attributes.empty())
    for (StringRef attribute : llvm::split(signature.attributes, ' '))
      addAttribute(schema, attribute);
  schema.Finalize();
  return schema;
}

const OpSchema *findContribSchema(StringRef name) {
  static const llvm::StringMap<OpSchema> schemas = [] {
    llvm::StringMap<OpSchema> all;
    for (const Signature &signature : signatures)
      all[signature.name] = toSchema(signature);
    return all;
  }();
  auto found = schemas.find(name);
  return found == schemas.end() ? nullptr : &found->second;
}

} // namespace atlas::importer
