"""Col2Im, and the transposed convolutions that become a matmul and an overlap-add."""

import numpy as np
import pytest

from harness import assert_refused, build, draw_inputs, ints, normal, succeed

# The input, the filter and the attributes.
TRANSPOSED = {
    "one_filter": ("2,5,7,19", (5, 1, 9, 9), "strides=[4,4]"),
    "long_window": ("1,6,21", (6, 1, 100), "strides=[30], pads=[37,5]"),
    "many_filters": ("2,5,4,6", (5, 19, 3, 3), "strides=[2,2], pads=[1,1,1,1], output_padding=[1,1]"),
    "gaps_between_windows": ("1,3,5,18", (3, 2, 2, 1), "strides=[3,2], output_padding=[2,1]"),
    "groups": ("2,6,5,4", (6, 17, 4, 4), "strides=[2,2], group=2, pads=[1,0,2,1]"),
    "narrow_groups": ("1,6,5,17", (6, 2, 3, 4), "strides=[2,2], group=3"),
    "depthwise": ("2,18,5,4", (18, 1, 4, 4), "strides=[2,2], group=18, pads=[1,1,1,1]"),
    "depthwise_doubled": ("1,3,20", (3, 2, 5), "strides=[3], group=3"),
    "dilated": ("1,4,6,7", (4, 3, 3, 4), "strides=[2,1], dilations=[3,2], pads=[7,2,0,3]"),
    "volume": ("1,3,3,4,5", (3, 2, 3, 3, 2), 'strides=[2,2,3], auto_pad="SAME_UPPER"'),
}


def ops(artifact):
    source, target = artifact.path.with_suffix(".onnx"), artifact.backend.target
    return succeed("atlas-compile", source, "--target", target, "--emit", "mlir", *artifact.flags)


@pytest.mark.parametrize("name", TRANSPOSED)
def test_transposed_convolutions(backend, name):
    shape, filter_shape, attributes = TRANSPOSED[name]
    text = f"(float[{shape}] x) => (float[] y) {{ y = ConvTranspose<{attributes}>(x, w) }}"
    artifact = backend.check(text, flags="--precision fp32 --checked", w=normal(*filter_shape))
    assert "atlas.conv" not in ops(artifact)


def test_open_sizes_and_a_filter_that_is_an_input(backend):
    model = build(
        """(float[n,4,h,w] x, float[4,2,5,3] f) => (float[] few, float[] many) {
            few = ConvTranspose<strides=[3,2], pads=[2,0,1,1]>(x, f)
            many = ConvTranspose<strides=[2,2]>(x, g, b) }""",
        g=normal(4, 16, 3, 3),
        b=normal(16),
    )
    artifact = backend.compile(model, "--precision fp32 --checked")
    for n, h, w in [(1, 1, 1), (3, 4, 37)]:
        artifact.check(draw_inputs(model, n=n, h=h, w=w))


@pytest.mark.parametrize("filters", [1, 16])
def test_an_infinity_reaches_only_its_own_window(backend, filters):
    """The window of 5 is padded to two strides of 3. No product with that padding may be summed."""
    x, w = normal(1, 2, 20), np.abs(normal(2, filters, 5))
    x[0, 1, 7] = np.inf
    artifact = backend.check(
        "(float[1,2,20] x) => (float[] y) { y = ConvTranspose<strides=[3]>(x, w) }", given=[x], w=w
    )
    assert np.flatnonzero(~np.isfinite(artifact.run([x])[0][0, 0])).tolist() == [21, 22, 23, 24, 25]


def test_half_precision_products_are_summed_in_fp32(backend):
    """Each product is past fp16's range, and neighbours cancel."""
    x, w = np.full((1, 8, 9), 200, np.float16), np.zeros((8, 1, 3), np.float16)
    w[:, 0, 0], w[:, 0, 2] = 100, -100
    text = "(float16[1,8,9] x) => (float16[] y) { y = ConvTranspose<strides=[2], pads=[1,1]>(x, w) }"
    backend.check(text, given=[x], expect=[np.zeros((1, 1, 17), np.float16)], w=w)


@pytest.mark.parametrize(
    ("columns", "image", "block", "attributes"),
    [
        ("2,128,133", (32, 80), (8, 8), "strides=[4,4]"),
        ("1,27,185", (5, 37), (3, 3), "pads=[1,1,1,1], strides=[1,1]"),
        ("1,12,100", (9, 23), (3, 2), "dilations=[2,3], strides=[1,1], pads=[0,0,0,0]"),
        ("1,10,6", (23,), (5,), "strides=[4], pads=[3,0]"),
        ("1,8,12", (5, 7, 4), (2, 2, 2), "strides=[3,2,2]"),
    ],
)
def test_col2im(backend, columns, image, block, attributes):
    text = f"(float[{columns}] x) => (float[] y) {{ y = Col2Im<{attributes}>(x, image, block) }}"
    # With other than two axes, ONNX Runtime 1.26 reads memory that nothing wrote.
    oracle = "onnxruntime" if len(image) == 2 else "onnx"
    backend.check(text, flags="--precision fp32 --checked", oracle=oracle, image=ints(*image), block=ints(*block))


def test_col2im_of_open_sizes(backend):
    text = (
        "(float[n,18,l] x, float[h,w] like) => (float[] y) { s = Shape(like) y = Col2Im<strides=[2,2]>(x, s, block) }"
    )
    model = build(text, block=ints(3, 3))
    artifact = backend.compile(model, "--precision fp32 --checked")
    for n, h, w in [(1, 3, 3), (2, 8, 41)]:
        artifact.check(draw_inputs(model, n=n, h=h, w=w, l=((h - 1) // 2) * ((w - 1) // 2)))


def test_col2im_of_too_few_blocks_is_refused(tmp_path):
    model = build("(float[1,4,8] x) => (float[] y) { y = Col2Im(x, image, block) }", image=ints(4, 4), block=ints(2, 2))
    assert_refused(tmp_path, model, "does not hold 9 blocks of 4 elements")
