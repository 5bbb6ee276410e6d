"""The com.microsoft operators, against ONNX Runtime, which defines them."""

import numpy as np
import onnx
import onnxruntime
import pytest

from harness import assert_close, assert_refused, build, draw_inputs, floats, normal, random, reference

pytestmark = pytest.mark.sampled(8)


def tables(positions, pairs):
    angles = np.arange(positions)[:, None] * 0.5 ** np.arange(pairs)
    return {"cos": np.float32(np.cos(angles)), "sin": np.float32(np.sin(angles))}


def test_activations_and_norms(backend):
    text = """(float[2,5,24] x, float[2,5,24] skip) => (float[] a, float[] b, float[] c, float[] d, float[] e, float[] f,
                                                       float[] g, float[] sum, float[] h, float[] total) {
      a = com.microsoft.FastGelu(x, bias)
      b = com.microsoft.FastGelu(x)
      c = com.microsoft.BiasGelu(x, bias)
      d = com.microsoft.QuickGelu(x)
      e = com.microsoft.Gelu(x)
      f = SimplifiedLayerNormalization<axis=-1, epsilon=0.1>(x, gamma)
      g, "", "", sum = com.microsoft.SkipLayerNormalization<epsilon=0.01>(x, skip, gamma, beta, bias)
      h, "", "", total = com.microsoft.SkipSimplifiedLayerNormalization(x, skip, gamma, bias)
    }"""
    backend.check(text, bias=normal(24), gamma=normal(24), beta=normal(24))


def test_embedding_with_its_norm(backend):
    text = """(int32[2,5] ids, int32[2,5] kinds, int32[2,5] mask) => (float[] y, int32[] lengths) {
      y, lengths = com.microsoft.EmbedLayerNormalization(ids, kinds, words, places, segments, gamma, beta, mask) }"""
    given = [random.randint(10, size=(2, 5)), random.randint(2, size=(2, 5)), [[1] * 5, [1, 1, 0, 0, 0]]]
    weights = {"words": normal(10, 8), "places": normal(7, 8), "segments": normal(2, 8)}
    backend.check(text, given=given, gamma=normal(8), beta=normal(8), **weights)


@pytest.mark.parametrize(
    ("shape", "positions", "attributes"),
    [
        ("2,3,16", [[0, 4, 2], [7, 1, 1]], "interleaved=0"),
        ("2,2,3,8", [3], "interleaved=1"),
        ("2,3,24", [2], "num_heads=2, rotary_embedding_dim=8"),
    ],
)
def test_rotary_embedding(backend, shape, positions, attributes):
    text = f"(float[{shape}] x) => (float[] y) {{ y = com.microsoft.RotaryEmbedding<{attributes}>(x, p, cos, sin) }}"
    backend.check(text, p=np.int64(positions), **tables(8, 4))


MASKS = {
    "lengths": [5, 3],
    "ends_and_starts": [5, 4, 0, 2],
    "keys": [[1] * 5, [1, 0, 1, 1, 0]],
    "scores": np.tri(5)[None].repeat(2, 0),
}


@pytest.mark.parametrize("mask", MASKS)
def test_attention_masks(backend, mask):
    text = """(float[2,5,12] x, float[1,2,5,5] extra) => (float[] y) {
      y = com.microsoft.Attention<num_heads=2, qkv_hidden_sizes=[16,16,8]>(x, w, b, mask, "", extra) }"""
    backend.check(text, w=normal(12, 40, scale=0.3), b=normal(40), mask=np.int32(MASKS[mask]))


def test_causal_attention_with_a_past(backend):
    text = """(float[2,3,16] x, float[2,2,2,4,8] past) => (float[] y, float[] present) {
      y, present = com.microsoft.Attention<num_heads=2, unidirectional=1, scale=0.2>(x, w, b, "", past) }"""
    backend.check(text, w=normal(16, 48, scale=0.3), b=normal(48))


def test_multi_head_attention(backend):
    text = """(float[2,3,16] q, float[2,3,16] k, float[2,3,16] v, float[2,2,4,8] pk, float[2,2,4,8] pv, float[2,1,3,7] extra)
        => (float[] y, float[] keys, float[] values, float[] cross) {
      y, keys, values = com.microsoft.MultiHeadAttention<num_heads=2, unidirectional=1>(q, k, v, b, mask, extra, pk, pv)
      cross = com.microsoft.MultiHeadAttention<num_heads=2>(q, pk, pv) }"""
    backend.check(text, b=normal(48), mask=np.int32([[1] * 7, [0, 0, 1, 1, 1, 1, 1]]))


def test_packed_heads_are_the_same_as_separate_ones(backend):
    text = """(float[2,3,2,3,8] all) => (float[] y) { y = com.microsoft.MultiHeadAttention<num_heads=2>(all) }"""
    x = normal(2, 3, 2, 3, 8)
    q, k, v = x.transpose(3, 0, 2, 1, 4)
    weights = np.exp(q @ k.swapaxes(2, 3) / np.float32(np.sqrt(8)))
    expected = (weights / weights.sum(3, keepdims=True) @ v).swapaxes(1, 2).reshape(2, 3, 16)
    backend.check(text, given=[x], expect=[expected])


@pytest.mark.parametrize(
    "attributes",
    [
        'scale=0.3, qk_output=0, k_quant_type="NONE", v_quant_type="NONE", kv_cache_bit_width=0',
        "local_window_size=0",
        "do_rotary=1, local_window_size=3",
        "do_rotary=1, rotary_interleaved=1, softcap=2.0, smooth_softmax=1",
    ],
)
def test_group_query_attention(backend, attributes):
    model = build(
        f"""(int32[b] last, int32 total, float[b,n,64] q, float[b,n,32] k, float[b,n,32] v,
             float[b,2,past,16] pk, float[b,2,past,16] pv) => (float[] y, float[] keys, float[] values) {{
          y, keys, values = com.microsoft.GroupQueryAttention<num_heads=4, kv_num_heads=2, {attributes}>(
            q, k, v, pk, pv, last, total{", cos, sin" * ("rotary" in attributes)}) }}""",
        **tables(16, 8),
    )
    artifact = backend.compile(model, "--precision fp32 --dim b=1:2 --dim n=1:8 --dim past=0:12")
    # A prompt, a step that grows the caches, one within them, and a further prompt.
    for last, total, n, past in (([4, 4], 5, 5, 0), ([5, 3], 6, 1, 5), ([6, 2], 7, 1, 12), ([6], 7, 3, 4)):
        artifact.check(draw_inputs(model, [last, total], b=len(last), n=n, past=past))


@pytest.mark.parametrize(("past", "positions"), [(0, [[0, 0, 0, 1]]), (0, [[3, 1, 4, 1]]), (2, [[5, 0, 9, 1]])])
def test_a_first_prompt_counts_on_from_its_first_position(backend, past, positions):
    text = f"""(int64[1,4] positions, int32 total, float[1,4,32] q, float[1,4,16] k, float[1,4,16] v,
                float[1,1,{past},16] pk, float[1,1,{past},16] pv) => (float[] y, float[] keys, float[] values) {{
      y, keys, values = com.microsoft.GroupQueryAttention<num_heads=2, kv_num_heads=1, do_rotary=1>(
        q, k, v, pk, pv, last, total, cos, sin, positions) }}"""
    backend.check(text, given=[positions, past + 4], last=np.int32([past + 3]), **tables(16, 8))


@pytest.mark.parametrize(("tokens", "room"), [(1, 6), (6, 0)], ids=["cache", "prompt"])
def test_group_query_attention_ignores_nans_in_its_padding(backend, tokens, room):
    text = f"""(float[2,{tokens},32] q, float[2,{tokens},16] k, float[2,{tokens},16] v, float[2,1,{room},16] pk,
                float[2,1,{room},16] pv) => (float[] y) {{
      y, keys, values = com.microsoft.GroupQueryAttention<num_heads=2, kv_num_heads=1>(q, k, v, pk, pv, last, total) }}"""
    model = build(text, last=np.int32([5, 2]), total=np.int32(6))
    inputs = draw_inputs(model)
    (expected,) = reference(model, inputs)
    for x in inputs[3:] if room else inputs[1:3]:
        x[1, ..., 3:, :] = np.nan
    (y,) = backend.compile(model).run(inputs)
    assert np.isfinite(y).all()
    assert_close(y[:, :3], expected[:, :3], 1e-4)


@pytest.mark.parametrize("mask", [[5, 3], [[1, 1, 1, 1, 1], [1, 1, 1, 0, 0]]], ids=["lengths", "flags"])
def test_multi_head_attention_ignores_nans_in_its_caches_padding(backend, mask):
    text = """(float[2,3,16] q, float[2,2,5,8] k, float[2,2,5,8] v) => (float[] y) {
      y = com.microsoft.MultiHeadAttention<num_heads=2>(q, k, v, "", mask) }"""
    model = build(text, mask=np.int32(mask))
    q, k, v = draw_inputs(model)
    expected = reference(model, [q, k, v])
    k[1, :, 3:], v[1, :, 3:] = np.nan, np.inf
    backend.compile(model).check([q, k, v], expected)


def test_packed_group_query_attention(backend):
    text = """(float[1,4,128] all) => (float[] y, float[] keys, float[] values) {
      y, keys, values = com.microsoft.GroupQueryAttention<num_heads=4, kv_num_heads=2>(all, "", "", "", "", last, total) }"""
    backend.check(text, last=np.int32([3]), total=np.int32(4))


def test_later_inputs_and_outputs_may_be_left_out(backend, tmp_path):
    text = """(float[2,3,16] q) => (float[] y) {{
      y, "", "", "" = com.microsoft.MultiHeadAttention<num_heads=2>(q, q, q, "", "", "", "", "", {}, "") }}"""
    backend.check(text.format('""'))
    assert_refused(tmp_path, build(text.format("n"), n=np.int32([0])), "at most 8")


@pytest.mark.parametrize(
    ("node", "lhs", "rhs"),
    [
        ("FusedMatMul<alpha=0.5, transB=1>", "2,3,4", "5,4"),
        ("FusedMatMul<transA=1>", "2,4,3", "4,5"),
        ("FusedMatMul<transBatchA=1, transBatchB=1, transB=1>", "3,2,6,4", "5,2,6,4"),
        ('FusedGemm<activation="LeakyRelu", activation_alpha=0.2, alpha=0.5, transA=1>', "4,3", "4,5"),
        ('FusedGemm<activation="Selu", activation_alpha=1.5, activation_gamma=1.2>', "3,4", "4,5"),
        ('FusedConv<activation="Clip", activation_params=[-0.5, 2.0], pads=[1,0,1,0]>', "1,2,5,5", "3,2,3,3"),
    ],
)
def test_fused_products(backend, node, lhs, rhs):
    backend.check(f"(float[{lhs}] a, float[{rhs}] b) => (float[] y) {{ y = com.microsoft.{node}(a, b) }}")


def test_fused_integer_products(backend):
    text = """(float[2,3,16] x, uint8[3,16] q) => (float[] y, float[] z) {
      y = com.microsoft.DynamicQuantizeMatMul(x, w, scales, zeros, bias)
      z = com.microsoft.MatMulIntegerToFloat(q, w, scale, scales, zero, zeros, bias) }"""
    codes = {"w": np.uint8(random.randint(256, size=(16, 5))), "zeros": np.uint8(random.randint(256, size=5))}
    backend.check(text, scale=floats(0.1), scales=normal(5), zero=np.uint8([4]), bias=normal(5), **codes)


@pytest.mark.parametrize(
    ("fused", "plain"),
    [
        ("BiasAdd(x, b, x)", "t = Add(x, b) y = Add(t, x)"),
        ("BiasSplitGelu(x, b)", "t = Add(x, b) u, v = Split<axis=3, num_outputs=2>(t) a = Gelu(v) y = Mul(u, a)"),
        ("GemmFastGelu(x, m, b)", 't = MatMul(x, m) u = Add(t, b) y = Gelu<approximate="tanh">(u)'),
        (
            "NhwcConv<pads=[1,0,0,1], group=2>(x, w, b)",
            "f = Transpose<perm=[0,3,1,2]>(w) z = Conv<pads=[1,0,0,1], group=2>(first, f, b)",
        ),
        (
            "GroupNorm<groups=2, activation=0, epsilon=0.1>(x, g, b)",
            "z = GroupNormalization<num_groups=2, epsilon=0.1>(first, g, b)",
        ),
        (
            "GroupNorm<groups=3, activation=0, channels_last=0>(first, g, b)",
            "y = GroupNormalization<num_groups=3>(first, g, b)",
        ),
        (
            "SkipGroupNorm<groups=3, activation=1>(x, g, b, skip, g)",
            """s = Unsqueeze(skip, middle) t = Add(x, s) u = Add(t, g) v = Transpose<perm=[0,3,1,2]>(u)
               n = GroupNormalization<num_groups=3>(v, g, b) a = Sigmoid(n) z = Mul(n, a)""",
        ),
    ],
    ids=lambda text: text.split("(")[0],
)
def test_operators_that_onnx_runtime_has_only_for_gpus(backend, fused, plain):
    """Against the nodes that its optimiser makes them from."""
    text = "(float[2,4,5,6] x, float[2,6] skip) => (float[] y) {{ first = Transpose<perm=[0,3,1,2]>(x) {} }}"
    weights = {"b": normal(6), "g": normal(6), "m": normal(6, 6), "w": normal(6, 2, 3, 3), "middle": np.int64([1, 2])}
    plain += " y = Transpose<perm=[0,2,3,1]>(z)" * ("z = " in plain)
    model = build(text.format(f"y = com.microsoft.{fused}"), 21, **weights)
    inputs = draw_inputs(model)
    backend.compile(model).check(inputs, reference(build(text.format(plain), 21, **weights), inputs))


@pytest.mark.parametrize(("attributes", "rest"), [('activation="silu", ndim=1', ", b, past"), ("ndim=1", "")])
@pytest.mark.parametrize(("steps", "taps"), [(1, 4), (5, 4), (5, 6)])
def test_causal_convolution(backend, attributes, rest, steps, taps):
    text = f"""(float[2,6,{steps}] x, float[2,6,{taps - 1}] past) => (float[] y, float[] present) {{
      y, present = com.microsoft.CausalConvWithState<{attributes}>(x, w{rest}) }}"""
    backend.check(text, w=normal(6, 1, taps), b=normal(6))


@pytest.mark.parametrize(("rule", "rest"), [("linear", ""), ("gated_delta", ", past, decay, beta")])
def test_linear_attention(backend, rule, rest):
    text = f"""(float[2,3,16] q, float[2,3,8] k, float[2,3,8] v, float[2,2,4,4] past, float[2,3,2] decay,
                float[2,3,2] beta) => (float[] y, float[] present) {{
      y, present = com.microsoft.LinearAttention<q_num_heads=4, kv_num_heads=2, update_rule="{rule}">(q, k, v{rest}) }}"""
    backend.check(text)


SWIGLU = 'activation_type="swiglu", swiglu_fusion=1, activation_alpha=1.702, activation_beta=1.0, swiglu_limit=0.8'


@pytest.mark.parametrize(
    "attributes",
    [
        "k=1",
        'k=2, activation_type="gelu", normalize_routing_weights=1',
        'k=4, activation_type="silu"',
        'k=3, activation_type="identity"',
        f"k=2, {SWIGLU}",
    ],
)
def test_mixture_of_experts(backend, attributes):
    text = f"""(float[6,4] scores, float[2,3,8] x) => (float[] y) {{
      y = com.microsoft.MoE<{attributes}>(x, scores, w1, b1, w2, b2) }}"""
    scores, wide = normal(6, 4), 24 if "swiglu" in attributes else 12
    scores[0] = 1
    backend.check(text, given=[scores], w1=normal(4, wide, 8), b1=normal(4, wide), w2=normal(4, 8, 12), b2=normal(4, 8))


@pytest.mark.parametrize("bits", [4, 8])
@pytest.mark.parametrize("normalizes", [0, 1])
@pytest.mark.parametrize(("block", "zero_points"), [(0, ""), (16, ""), (16, ', "", "", "", z1, z2')])
def test_quantized_mixture_of_experts(backend, bits, normalizes, block, zero_points):
    text = f"""(float[5,32] x, float[5,4] scores) => (float[] y) {{
      y = com.microsoft.QMoE<k=2, expert_weight_bits={bits}, block_size={block}, normalize_routing_weights={normalizes},
        {SWIGLU}>(x, scores, w1, s1, b1, w2, s2, b2{zero_points}) }}"""
    weights = {}
    for layer, rows, depth in ((1, 128, 32), (2, 32, 64)):
        weights[f"w{layer}"] = np.uint8(random.randint(256, size=(4, rows, depth * bits // 8)))
        weights[f"s{layer}"] = normal(4, rows, *([depth // block] if block else []), scale=2.0**-bits)
        weights[f"z{layer}"] = np.uint8(random.randint(256, size=(4, rows, depth // 16 * bits // 8)))
        weights[f"b{layer}"] = normal(4, rows)
    backend.check(text, **weights)


@pytest.mark.parametrize(
    ("node", "message"),
    [
        ("MoE<k=3>(x, x, w, '', w)", "cannot choose 3 of 2"),
        ("MoE<use_sparse_mixer=1>(x, x, w, '', w)", "use_sparse_mixer"),
        ("MoE<activation_type='swiglu', swiglu_fusion=2>(x, x, w, '', w)", "swiglu_fusion=1"),
        ("MoE(x, x, w, '', w, '', w)", "fc3"),
        ("CausalConvWithState<ndim=2>(w, w)", "ndim=1"),
    ],
)
def test_unsupported_forms_are_refused(tmp_path, node, message):
    text = f"(float[2,2] x, float[2,2,2] w) => (float[] y) {{ y = com.microsoft.{node} }}"
    assert_refused(tmp_path, build(text.replace("'", '"')), message)


def test_model_that_onnx_runtime_has_optimised(backend, tmp_path):
    model = build(
        """(float[2,3,8] x) => (float[2,3,3] y) {
          m = ReduceMean<axes=[-1]>(x) d = Sub(x, m) p = Pow(d, two) v = ReduceMean<axes=[-1]>(p) e = Add(v, small)
          s = Sqrt(e) n = Div(d, s) u = Mul(n, gain) l = Add(u, bias)
          k = Transpose<perm=[0,2,1]>(l) a = MatMul(l, k) y = Div(a, two) }""",
        14,
        two=np.float32(2),
        small=np.float32(1e-5),
        gain=normal(8),
        bias=normal(8),
    )
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath = str(tmp_path / "optimised.onnx")
    onnxruntime.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])
    optimised = onnx.load(options.optimized_model_filepath)
    assert {"LayerNormalization", "FusedMatMul"} <= {node.op_type for node in optimised.graph.node}
    backend.compile(optimised).check(draw_inputs(model))


def test_unknown_attribute_is_refused(tmp_path):
    assert_refused(tmp_path, build("(float[2] x) => (float[2] y) { y = com.microsoft.FastGelu<cubic=2>(x) }"), "cubic")
