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
  /// Each is `name`, `name?` if it is optional or `name*` if it is variadic,
  /// and then `:type` unless that is T. See `typeClasses`.
  StringRef inputs;
  int outputs;
  /// Each is `name=default`, which is a float if it has a point and a string if
  /// it is in quotes; or `name!`, an integer that is required; or a list:
  /// `name[]` of integers, `name[.]` of floats or `name['']` of strings.
  /// `name==default` may have no other value. ONNX Runtime writes every default
  /// into the files that it saves, those of later additions too.
  StringRef attributes = "";
  /// The opset whose rules it follows, if it borrows one of ONNX's converters.
  int version = 1;
  /// The opset from which ONNX's own operator of this name takes over.
  int64_t until = std::numeric_limits<int64_t>::max();
};

struct TypeClass {
  StringRef name, elements;
  /// Whether all of a node's inputs in this class have one type.
  bool isShared = false;
};
} // namespace

constexpr auto typeClasses = std::to_array<TypeClass>({
    {"A", "int8 uint8 float"},
    {"B", "uint8"},
    {"C", "int8 uint8 int16 uint16 int32", /*isShared=*/true},
    {"E", "int8 uint8", /*isShared=*/true},
    {"F", "float"},
    {"I", "int32 int64"},
    {"L", "bool"},
    {"N",
     "bool int8 uint8 int16 uint16 int32 uint32 int64 uint64 float float16 "
     "bfloat16 double",
     /*isShared=*/true},
    {"Q", "int8 uint8"},
    {"S", "int32"},
    {"T", "float float16 bfloat16 double", /*isShared=*/true},
    {"V", "float float16 bfloat16 double"},
    {"W", "int16"},
    {"Z", "float float16 bfloat16 double uint8"},
});

constexpr auto signatures = std::to_array<Signature>({
    {"Affine", "X", 1, "alpha=1.0 beta=0.0"},
    {"Crop", "input", 1, "border[] scale[]"},
    {"DynamicSlice", "data:N starts:I ends:I axes?:I", 1, "", /*version=*/10},
    {"ImageScaler", "input", 1, "scale=1.0 bias[.]"},
    {"MeanVarianceNormalization", "input", 1,
     "across_channels=0 normalize_variance=1", /*version=*/1, /*until=*/9},
    {"MemcpyFromHost", "X:N", 1},
    {"MemcpyToHost", "X:N", 1},
    {"ParametricSoftplus", "X", 1, "alpha=1.0 beta=1.0"},
    {"Reshape", "data:N", 1, "shape[] consumed_inputs[]", /*version=*/1,
     /*until=*/5},
    {"Scale", "input", 1, "scale=1.0"},
    {"ScaledTanh", "input", 1, "alpha=1.0 beta=1.0"},
    {"SimplifiedLayerNormalization", "X scale:V", 2,
     "axis=-1 epsilon=1.0e-5 stash_type=1"},
    {"ThresholdedRelu", "X", 1, "alpha=1.0", /*version=*/1, /*until=*/10},
    {"com.microsoft.Attention",
     "input weights bias? mask_index?:I past? attention_bias?", 2,
     "num_heads=0 unidirectional=0 qkv_hidden_sizes[] scale=0.0 "
     "mask_filter_value=-10000.0 do_rotary=0 rotary_embedding_dim=0 "
     "past_present_share_buffer=0"},
    {"com.microsoft.BiasAdd", "X bias skip", 1},
    {"com.microsoft.BiasGelu", "A B", 1},
    {"com.microsoft.BiasSplitGelu", "X bias", 1},
    {"com.microsoft.CDist", "A B", 1, "metric='sqeuclidean'"},
    {"com.microsoft.CausalConvWithState", "input weight bias? past_state?", 2,
     "activation='none' ndim=1 dilation==1 channels_last==0 input_channels==0 "
     "input_channel_offset==0 state_channels_last==-1 state_length==0 "
     "state_update_capacity==0 state_window==0"},
    {"com.microsoft.CropAndResize", "X rois batch_indices:S crop_size:S", 1,
     "mode='bilinear' extrapolation_value=0.0"},
    {"com.microsoft.DequantizeLinear", "x:C x_scale x_zero_point?:C", 1,
     "axis=1"},
    {"com.microsoft.DynamicQuantizeLSTM",
     "X:F W:Q R:Q B?:F sequence_lens?:I initial_h?:F initial_c?:F P?:F "
     "W_scale:F W_zero_point:Q R_scale:F R_zero_point:Q",
     3,
     "hidden_size=0 direction='forward' activations[''] activation_alpha[.] "
     "activation_beta[.] clip=0.0 input_forget=0"},
    {"com.microsoft.DynamicQuantizeMatMul",
     "A B:Q b_scale b_zero_point?:Q bias?", 1},
    {"com.microsoft.EmbedLayerNormalization",
     "input_ids:I segment_ids?:I word_embedding position_embedding "
     "segment_embedding? gamma beta mask?:I position_ids?:I",
     3, "epsilon=1.0e-12 mask_index_type=0"},
    {"com.microsoft.ExpandDims", "X:N axis:S", 1, "", /*version=*/13},
    {"com.microsoft.FastGelu", "X bias?", 1},
    {"com.microsoft.FusedConv", "X W B? Z?", 1,
     "auto_pad='NOTSET' dilations[] group=1 kernel_shape[] pads[] strides[] "
     "activation='' activation_params[.]"},
    {"com.microsoft.FusedGemm", "A B C?", 1,
     "alpha=1.0 beta=1.0 transA=0 transB=0 activation='' activation_alpha=0.0 "
     "activation_beta=0.0 activation_gamma=0.0"},
    {"com.microsoft.FusedMatMul", "A B", 1,
     "alpha=1.0 transA=0 transB=0 transBatchA=0 transBatchB=0"},
    {"com.microsoft.GatherBlockQuantized",
     "data:E indices:I scales zero_points?:E", 1,
     "bits=4 block_size=128 gather_axis=0 quantize_axis=1"},
    {"com.microsoft.GatherND", "data:N indices:I", 1},
    {"com.microsoft.Gelu", "X", 1},
    {"com.microsoft.GemmFastGelu", "X W bias?", 1},
    {"com.microsoft.GridSample", "X Grid", 1,
     "mode='bilinear' padding_mode='zeros' align_corners=0", /*version=*/16},
    {"com.microsoft.GroupNorm", "X gamma:V beta:V", 1,
     "groups! activation! epsilon=1.0e-5 channels_last=1"},
    {"com.microsoft.GroupQueryAttention",
     "query key? value? past_key? past_value? seqlens_k:I "
     "total_sequence_length:I cos_cache? sin_cache? position_ids?:I "
     "attention_bias? head_sink?",
     3,
     "num_heads=0 kv_num_heads=0 scale=0.0 softcap=0.0 local_window_size=-1 "
     "do_rotary=0 rotary_interleaved=0 smooth_softmax=-1 qk_output=0 "
     "k_quant_type='NONE' v_quant_type='NONE' kv_cache_bit_width=0 causal==1 "
     "qk_norm_epsilon==1.0e-6 sliding_window_cache==0"},
    {"com.microsoft.Inverse", "X", 1},
    {"com.microsoft.MatMulBnb4", "A B:B absmax", 1,
     "K! N! block_size! quant_type! transB=1 training_mode=0"},
    {"com.microsoft.MatMulInteger16", "A:W B:W", 1},
    {"com.microsoft.MatMulIntegerToFloat",
     "A:Q B:Q a_scale b_scale a_zero_point?:Q b_zero_point?:Q bias?", 1},
    {"com.microsoft.MatMulNBits", "A B:B scales zero_points?:Z g_idx?:I bias?",
     1, "K=0 N=0 bits=4 block_size=0 accuracy_level=0 weight_prepacked==0"},
    {"com.microsoft.MoE",
     "input router_probs fc1_experts_weights fc1_experts_bias? "
     "fc2_experts_weights fc2_experts_bias? fc3_experts_weights? "
     "fc3_experts_bias?",
     1,
     "k=1 activation_type='relu' activation_alpha=1.0 activation_beta=0.0 "
     "normalize_routing_weights=0 swiglu_fusion=0 swiglu_limit=0.0 "
     "use_sparse_mixer=0 swiglu_limit_after_activation==0"},
    {"com.microsoft.MultiHeadAttention",
     "query key? value? bias? key_padding_mask?:I attention_bias? past_key? "
     "past_value?",
     3, "num_heads=0 unidirectional=0 scale=0.0 mask_filter_value=-10000.0"},
    {"com.microsoft.NhwcConv", "X W B?", 1,
     "auto_pad='NOTSET' dilations[] group=1 kernel_shape[] pads[] strides[]"},
    {"com.microsoft.NhwcMaxPool", "x:E", 1,
     "auto_pad='NOTSET' dilations[] ceil_mode=0 kernel_shape[] pads[] "
     "strides[]"},
    {"com.microsoft.Pad", "data pads:I value?", 1, "mode='constant'",
     /*version=*/11},
    {"com.microsoft.QAttention",
     "input:Q weight:Q bias input_scale weight_scale mask_index?:I "
     "input_zero_point?:Q weight_zero_point?:Q past?",
     2,
     "num_heads! unidirectional=0 scale=0.0 mask_filter_value=-10000.0 "
     "do_rotary=0 past_present_share_buffer=0"},
    {"com.microsoft.QEmbedLayerNormalization",
     "input_ids:I segment_ids?:I word_embedding:E position_embedding:E "
     "segment_embedding?:E gamma:E beta:E mask?:I word_scale:F "
     "position_scale:F segment_scale?:F gamma_scale:F beta_scale:F "
     "word_zero_point:E position_zero_point:E segment_zero_point?:E "
     "gamma_zero_point:E beta_zero_point:E",
     2, "epsilon=1.0e-12"},
    {"com.microsoft.QGemm",
     "A:E a_scale:F a_zero_point:E B:Q b_scale:F b_zero_point:Q C?:S "
     "y_scale?:F y_zero_point?:Q",
     1, "alpha=1.0 transA=0 transB=0"},
    {"com.microsoft.QLinearAdd",
     "A:E A_scale:F A_zero_point?:E B:E B_scale:F B_zero_point?:E C_scale:F "
     "C_zero_point?:E",
     1},
    {"com.microsoft.QLinearAveragePool",
     "X:E X_scale:F X_zero_point?:E Y_scale:F Y_zero_point?:E", 1,
     "auto_pad='NOTSET' kernel_shape[] pads[] strides[] ceil_mode=0 "
     "count_include_pad=0 channels_last=0"},
    {"com.microsoft.QLinearConcat", "Y_scale:F Y_zero_point:E inputs*:A", 1,
     "axis!"},
    {"com.microsoft.QLinearConv",
     "x:E x_scale:F x_zero_point:E w:Q w_scale:F w_zero_point:Q y_scale:F "
     "y_zero_point:Q B?:S",
     1,
     "auto_pad='NOTSET' dilations[] group=1 kernel_shape[] pads[] strides[] "
     "channels_last=0"},
    {"com.microsoft.QLinearGlobalAveragePool",
     "X:E X_scale:F X_zero_point?:E Y_scale:F Y_zero_point?:E", 1,
     "channels_last=0"},
    {"com.microsoft.QLinearLeakyRelu",
     "X:E X_scale:F X_zero_point?:E Y_scale:F Y_zero_point?:E", 1,
     "alpha=0.01"},
    {"com.microsoft.QLinearMul",
     "A:E A_scale:F A_zero_point?:E B:E B_scale:F B_zero_point?:E C_scale:F "
     "C_zero_point?:E",
     1},
    {"com.microsoft.QLinearSigmoid",
     "X:E X_scale:F X_zero_point?:E Y_scale:F Y_zero_point?:E", 1},
    {"com.microsoft.QLinearSoftmax",
     "X:E X_scale:F X_zero_point?:E Y_scale:F Y_zero_point?:E", 1,
     "opset! axis=-1"},
    {"com.microsoft.QLinearWhere",
     "condition:L X:E x_scale:F x_zero_point:E Y:E y_scale:F y_zero_point:E "
     "z_scale:F z_zero_point:E",
     1},
    {"com.microsoft.QMoE",
     "input router_probs fc1_experts_weights:B fc1_scales:V fc1_experts_bias? "
     "fc2_experts_weights:B fc2_scales:V fc2_experts_bias? "
     "fc3_experts_weights?:B fc3_scales?:V fc3_experts_bias? "
     "fc1_zero_points?:B fc2_zero_points?:B fc3_zero_points?:B router_weights?",
     1,
     "k=1 activation_type='relu' activation_alpha=1.0 activation_beta=0.0 "
     "normalize_routing_weights=0 swiglu_fusion=0 swiglu_limit=0.0 "
     "use_sparse_mixer=0 expert_weight_bits=4 block_size=0 accuracy_level=0 "
     "quant_type=='int' swiglu_limit_after_activation==0 "
     "weights_prepacked==-1"},
    {"com.microsoft.QuantizeLinear", "x y_scale y_zero_point?:C", 1, "axis=1"},
    {"com.microsoft.QuickGelu", "X", 1, "alpha=1.702"},
    {"com.microsoft.Range", "start:N limit:N delta?:N", 1},
    {"com.microsoft.RotaryEmbedding",
     "input position_ids:I cos_cache sin_cache", 1,
     "interleaved=0 num_heads=0 rotary_embedding_dim=0 scale=1.0 "
     "is_packed_batching=0"},
    {"com.microsoft.SkipGroupNorm", "X gamma:V beta:V skip bias?", 2,
     "groups! activation! epsilon=1.0e-5 channels_last=1"},
    {"com.microsoft.SkipLayerNormalization", "input skip gamma beta? bias?", 4,
     "epsilon=1.0e-12"},
    {"com.microsoft.SkipSimplifiedLayerNormalization", "input skip gamma bias?",
     4, "epsilon=1.0e-12"},
    {"com.microsoft.TransposeMatMul", "A B", 1, "alpha=1.0 transA=0 transB=0"},
    {"com.microsoft.Trilu", "X:N k?:I", 1, "upper=1"},
    {"com.microsoft.UnfoldTensor", "input:N", 1, "size! dim=-1 step=1"},
    {"com.microsoft.Unique", "x:N", 3},
    {"com.microsoft.nchwc.AveragePool", "X", 1,
     "auto_pad='NOTSET' dilations[] kernel_shape[] pads[] strides[] "
     "ceil_mode=0 count_include_pad=0"},
    {"com.microsoft.nchwc.Conv", "X W B? Sum?", 1,
     "auto_pad='NOTSET' dilations[] kernel_shape[] pads[] strides[] group=1 "
     "activation='' activation_params[.]"},
    {"com.microsoft.nchwc.GlobalAveragePool", "X", 1},
    {"com.microsoft.nchwc.GlobalMaxPool", "X", 1},
    {"com.microsoft.nchwc.MaxPool", "X", 1,
     "auto_pad='NOTSET' dilations[] kernel_shape[] pads[] strides[] "
     "ceil_mode=0 storage_order=0"},
    {"com.microsoft.nchwc.ReorderInput", "X", 1, "channels_last=0"},
    {"com.microsoft.nchwc.ReorderOutput", "X", 1, "channels! channels_last=0"},
    {"com.microsoft.nchwc.Upsample", "X", 1,
     "scales[] mode='nearest' nearest_mode='floor' "
     "coordinate_transformation_mode='asymmetric'",
     /*version=*/11},
});

/// The description of an attribute that may only have its default.
constexpr llvm::StringLiteral fixedMark = "fixed";

static void addAttribute(OpSchema &schema, StringRef text) {
  using onnx::AttributeProto;
  auto [name, value] = text.split('=');
  for (auto [suffix, type] : {std::pair("!", AttributeProto::INT),
                              std::pair("[]", AttributeProto::INTS),
                              std::pair("[.]", AttributeProto::FLOATS),
                              std::pair("['']", AttributeProto::STRINGS)})
    if (name.consume_back(suffix)) {
      schema.Attr(name.str(), "", type,
                  /*required=*/type == AttributeProto::INT);
      return;
    }
  AttributeProto fallback;
  std::string description = value.consume_front("=") ? fixedMark.str() : "";
  if (value.starts_with("'")) {
    fallback.set_type(AttributeProto::STRING);
    fallback.set_s(value.trim('\'').str());
    schema.Attr({name.str(), description, fallback});
    return;
  }
  double number = 0;
  llvm::to_float(value, number);
  fallback.set_type(value.contains('.') ? AttributeProto::FLOAT
                                        : AttributeProto::INT);
  fallback.set_f(static_cast<float>(number));
  fallback.set_i(static_cast<int64_t>(number));
  schema.Attr({name.str(), description, fallback});
}

bool allowsValue(const OpSchema &schema, const onnx::AttributeProto &given) {
  const OpSchema::Attribute &declared = schema.attributes().at(given.name());
  const onnx::AttributeProto &only = declared.default_value;
  if (declared.description != fixedMark)
    return true;
  if (given.type() == onnx::AttributeProto::STRING)
    return given.s() == only.s();
  return given.type() == onnx::AttributeProto::INT ? given.i() == only.i()
                                                   : given.f() == only.f();
}

static OpSchema toSchema(const Signature &signature) {
  OpSchema schema;
  size_t dot = signature.name.rfind('.');
  schema.SetName(signature.name.substr(dot + 1).str())
      .SinceVersion(signature.version)
      .SetDomain(dot == StringRef::npos ? ""
                                        : signature.name.take_front(dot).str());

  for (const TypeClass &types : typeClasses) {
    std::vector<std::string> tensors;
    for (StringRef element : llvm::split(types.elements, ' '))
      tensors.push_back(("tensor(" + element + ")").str());
    schema.TypeConstraint(types.name.str(), tensors, "");
  }
  for (int index = 0; StringRef input : llvm::split(signature.inputs, ' ')) {
    auto [name, given] = input.split(':');
    StringRef type = given.empty() ? "T" : given;
    auto option = name.consume_back("?")   ? OpSchema::Optional
                  : name.consume_back("*") ? OpSchema::Variadic
                                           : OpSchema::Single;
    schema.Input(
        index++, name.str(), "", type.str(), option,
        std::ranges::find(typeClasses, type, &TypeClass::name)->isShared);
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

/// ONNX took this one up as it was.
constexpr const char *linearAttention = "com.microsoft.LinearAttention";

std::set<std::string> contribOperators() {
  std::set<std::string> names{linearAttention};
  for (const Signature &signature : signatures)
    names.emplace(signature.name);
  return names;
}

const OpSchema *findContribSchema(StringRef name, int64_t opset) {
  static const auto schemas = [] {
    llvm::StringMap<std::pair<OpSchema, int64_t>> all;
    for (const Signature &signature : signatures)
      all[signature.name] = {toSchema(signature), signature.until};
    return all;
  }();
  if (name == linearAttention)
    return onnx::OpSchemaRegistry::Schema("LinearAttention", 27);
  auto found = schemas.find(name);
  if (found == schemas.end())
    return nullptr;
  const auto &[schema, until] = found->second;
  return opset < until ? &schema : nullptr;
}

} // namespace atlas::importer
