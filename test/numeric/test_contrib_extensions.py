"""What ONNX Runtime runs beyond the standard: dropped operators, its own additions, and lenient files."""

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import TensorProto, helper, numpy_helper

from harness import ToolError, assert_refused, build, draw_inputs, floats, ints, normal, random, reference

pytestmark = pytest.mark.sampled(8)


def test_experimental_operators(backend):
    text = """(float[2,3,6,7] x) => (float[] a, float[] b, float[] c, float[] d, float[] e, float[] f, float[] g, float[] h,
                                     float[] i, float[] j, float[] k) {
      a = Affine<alpha=2.0, beta=0.5>(x)
      b = Crop<border=[1,2,3,1]>(x)
      c = Crop<border=[2,1,0,0], scale=[3,4]>(x)
      d = DynamicSlice(x, starts, ends, axes)
      e = ImageScaler<scale=0.5, bias=[1.0,2.0,3.0]>(x)
      f = ParametricSoftplus<alpha=2.0, beta=3.0>(x)
      g = Scale<scale=3.0>(x)
      h = ScaledTanh<alpha=2.0, beta=0.5>(x)
      i = ThresholdedRelu<alpha=0.3>(x)
      j = MeanVarianceNormalization(x)
      k = MeanVarianceNormalization<across_channels=1, normalize_variance=0>(x)
    }"""
    backend.check(text, opset=8, starts=ints(1, -4), ends=ints(3, 100), axes=ints(1, 3))


def test_reshape_by_an_attribute(backend):
    backend.check("(float[2,3,4] x) => (float[] y) { y = Reshape<shape=[0,-1]>(x) }", opset=4)


def test_batch_norm_of_early_opsets(backend):
    text = "(float[2,3,4] x) => (float[] y) { y = BatchNormalization<spatial=0>(x, s, b, m, v) }"
    backend.check(text, opset=7, s=normal(3, 4), b=normal(3, 4), m=normal(3, 4), v=normal(3, 4) ** 2)
    text = "(float[2,3,4] x) => (float[] y, float[] p, float[] q, float[] r, float[] t) { y, p, q, r, t = BatchNormalization(x, s, b, m, v) }"
    backend.check(text, opset=9, s=normal(3), b=normal(3), m=normal(3), v=normal(3) ** 2)


def test_operators_that_onnx_took_up_later(backend):
    text = """(float[2,3,4,5] x, float[2,3,3,2] grid) => (float[] a, float[] b, float[] c, float[] d, int32[] e, float[] f, float[] g) {
      axis = Constant<value=int32 {-2}>()
      a = com.microsoft.ExpandDims(x, axis)
      b = com.microsoft.GatherND(x, places)
      c = com.microsoft.GridSample<padding_mode="border">(x, grid)
      d = com.microsoft.Pad(x, pads, fill)
      e = com.microsoft.Range(axis, limit)
      f = com.microsoft.TransposeMatMul<transA=1, alpha=0.5>(x, x)
      g = com.microsoft.Trilu<upper=0>(x)
    }"""
    weights = {"limit": np.int32(3), "places": np.int32([[1, 2], [0, 1]])}
    backend.check(text, pads=ints(0, 0, 1, 2, 0, 0, 2, 0), fill=floats(7), **weights)


def test_operators_that_onnx_lacks(backend):
    text = """(float[5,3] x, float[4,3] z, int16[2,3] i, float[7] v) => (float[] a, float[] b, int32[] c, float[] d, float[] e, int64[] f, int64[] g) {
      a = com.microsoft.CDist<metric="sqeuclidean">(x, z)
      b = com.microsoft.CDist<metric="euclidean">(x, z)
      c = com.microsoft.MatMulInteger16(i, w)
      d = com.microsoft.UnfoldTensor<dim=0, size=2, step=2>(x)
      e, f, g = com.microsoft.Unique(v)
    }"""
    given = [normal(5, 3), normal(4, 3), [[30000, -2, 7], [-9000, 5, 1]], [2, 1, 1, 3, 4, 3, 2]]
    backend.check(text, given=given, w=np.int16([[300, -1], [2, 9], [-30000, 4]]))


def test_inverse_pivots(backend):
    matrices = np.float32([4 * np.eye(5)[random.permutation(5)] + np.triu(normal(5, 5), 1) / 2 for _ in range(3)])
    backend.check("(float[3,5,5] x) => (float[] y) { y = com.microsoft.Inverse(x) }", given=[matrices])


@pytest.mark.parametrize(("mode", "size"), [("bilinear", [3, 4]), ("nearest", [1, 5])])
def test_crop_and_resize(backend, mode, size):
    text = f"""(float[2,3,6,7] x, float[3,4] regions) => (float[] y) {{
      y = com.microsoft.CropAndResize<mode="{mode}", extrapolation_value=9.0>(x, regions, images, size) }}"""
    regions = [[0, 0, 1, 1], [0.9, 0.13, 0.21, 0.77], [-0.3, 0.4, 0.8, 1.3]]
    backend.check(text, given=[normal(2, 3, 6, 7), regions], images=np.int32([1, 0, 1]), size=np.int32(size))


def test_lenient_nodes(backend):
    text = """(float[3] x, int8[2,3] q) => (float[] a, float[] b, float[] c, float[] d) {
      a = Relu<__note=1>(x)
      b = PRelu(x, slopes)
      c = DequantizeLinear(q, x)
      d = Slice(x, back, endless, first, back)
    }"""
    backend.check(text, opset=10, slopes=normal(2, 1), back=ints(-1), endless=ints(2**63 - 1), first=ints(0))


def test_later_attributes_are_taken_at_their_defaults(backend, tmp_path):
    """ONNX Runtime writes them all into the files that it saves."""
    text = "(float[2,32] x) => (float[] y) {{ y = com.microsoft.MatMulNBits<K=32, N=4, block_size=32{}>(x, w, s) }}"
    weights = {"w": np.uint8(random.randint(256, size=(4, 1, 16))), "s": normal(4)}
    plain, x = build(text.format(""), **weights), normal(2, 32)
    backend.compile(build(text.format(", weight_prepacked=0"), **weights)).check([x], reference(plain, [x]))
    assert_refused(tmp_path, build(text.format(", weight_prepacked=1"), **weights), "default", "'weight_prepacked'")


def test_a_cache_of_open_size_must_fit_its_keys(backend):
    text = """(float[b,1,16] q, float[c,2,p,d] keys, float[c,2,p,d] values, int32[b] last, int32 total) => (float[] y, float[] k, float[] v) {
      y, k, v = com.microsoft.GroupQueryAttention<num_heads=2, kv_num_heads=2>(q, q, q, keys, values, last, total) }"""
    artifact = backend.compile(build(text))

    def inputs(caches, features):
        cache = normal(caches, 2, 3, features)
        return [normal(2, 1, 16), cache, -cache, np.int32([3, 3]), np.array(4, np.int32)]

    artifact.check(inputs(2, 8))
    for misfit in (inputs(3, 8), inputs(2, 4)):
        with pytest.raises(ToolError, match="node 'y'"):
            artifact.run(misfit)


def test_a_network_in_blocks_of_channels(backend, tmp_path):
    """It has each kind of filter, a sum and an activation inside a Conv, and a product that reshapes the blocks."""
    text = """(float[n,3,12,10] x, float[n,12,10,20] z) => (float[] y, float[] last) {
      stem = Conv<pads=[1,1,1,1]>(x, w1, b1)
      active = Relu(stem)
      depthwise = Conv<group=32, pads=[1,1,1,1]>(active, w2)
      planes = Transpose<perm=[0,3,1,2]>(z)
      side = Conv(planes, w3)
      sum = Add(depthwise, side)
      mean = GlobalAveragePool(sum)
      gated = Mul(sum, mean)
      most = MaxPool<kernel_shape=[2,2], strides=[2,2]>(gated)
      smooth = AveragePool<kernel_shape=[3,3], pads=[1,1,1,1]>(most)
      up = Resize<coordinate_transformation_mode="asymmetric", nearest_mode="floor">(smooth, "", twice)
      both = Concat<axis=1>(up, active)
      grouped = Conv<group=2>(both, w4)
      y = Conv(grouped, w5)
      last = Transpose<perm=[0,2,3,1]>(grouped)
    }"""
    filters = {
        "w1": (32, 3, 3, 3),
        "w2": (32, 1, 3, 3),
        "w3": (32, 20, 1, 1),
        "w4": (32, 32, 3, 2),
        "w5": (5, 32, 1, 1),
    }
    weights = {name: normal(*shape, scale=0.2) for name, shape in filters.items()}
    model = build(text, 17, b1=normal(32), twice=floats(1, 1, 2, 2), **weights)
    options = onnxruntime.SessionOptions()
    options.optimized_model_filepath = str(path := tmp_path / "blocked.onnx")
    onnxruntime.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])
    if not any(node.domain == "com.microsoft.nchwc" for node in onnx.load(path).graph.node):
        pytest.skip("ONNX Runtime has no NCHWc kernels for this processor")
    backend.compile(path).check(draw_inputs(model, n=2))


def test_blocks_of_another_size_are_refused(tmp_path):
    model = build("(float[1,4,2,2] x) => (float[] y) { y = com.microsoft.nchwc.ReorderOutput<channels=3>(x) }")
    assert_refused(tmp_path, model, "'y'", "another kind of processor")


# Weights


def sparse(name, values, indices, shape):
    return helper.make_sparse_tensor(
        numpy_helper.from_array(floats(*values), name), numpy_helper.from_array(np.int64(indices)), shape
    )


def test_sparse_weights(backend):
    model = build("(float[2,3] x) => (float[] y) { y = Sum(x, flat, rows, node) }")
    model.graph.sparse_initializer.append(sparse("flat", [1, 2], [1, 5], [2, 3]))
    model.graph.sparse_initializer.append(sparse("rows", [10, 20], [[0, 2], [1, 0]], [2, 3]))
    model.graph.node.insert(0, helper.make_node("Constant", [], ["node"], sparse_value=sparse("", [100], [1], [3])))
    x = normal(2, 3)
    backend.compile(model).check([x], expect=[x + np.float32([[0, 101, 10], [20, 100, 2]])])


@pytest.mark.parametrize(
    ("indices", "shape", "words"),
    [
        ([6], [2, 3], "index 6"),
        ([[0, -1]], [2, 3], "index -1"),
        ([0, 1], [2, 3], "an index for each"),
        ([0], [2**40, 3], "2 GB"),
    ],
)
def test_bad_sparse_weights(tmp_path, indices, shape, words):
    model = build("(float[3] x) => (float[] y) { y = Add(x, w) }")
    model.graph.sparse_initializer.append(sparse("w", [1], indices, shape))
    assert_refused(tmp_path, model, "weight 'w'", words)


def test_weights_that_repeat_or_are_never_read(backend):
    text = """(float[2] x) => (float[] y) {
      c = Constant<value=float[2] {1, 2}>() c = Constant<value=float[2] {3, 4}>() y = Sum(x, c, w) }"""
    model = build(text, c=normal(2), w=normal(2))
    model.graph.initializer.append(numpy_helper.from_array(normal(2), "w"))
    model.graph.initializer.append(helper.make_tensor("labels", TensorProto.STRING, [1], [b"cat"]))
    backend.compile(model).check(draw_inputs(model))
