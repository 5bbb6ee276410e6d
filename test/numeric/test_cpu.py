"""The CPU's kernels, for each instruction set, on sizes that divide neither their vectors nor their blocks.

Each model is compiled with --checked, so an access out of bounds fails too.
"""

import math
import re

import numpy as np
import onnx
import pytest

import harness
from cpu_targets import FLAGS, TARGETS, backend_for, check, families, listing, processor_has
from harness import build, call, draw_inputs, floats, ints, normal, succeed


@pytest.fixture(params=TARGETS)
def cpu(request, tmp_path):
    return backend_for(request.param, tmp_path)


def test_products_with_weights(cpu):
    """One block of depth and several; columns within a vector, and over several tasks."""
    check(
        cpu,
        "product",
        """(float[131,1101] x, float[131,203] r, float[5,3] s) => (float[131,203] y, float[131,7] z, float[5,33] t) {
            p = MatMul(x, w) q = Add(p, r) y = Relu(q)
            z = MatMul(r, narrow)
            t = MatMul(s, shallow) }""",
        w=normal(1101, 203),
        narrow=normal(203, 7),
        shallow=normal(3, 33),
    )


@pytest.mark.parametrize("kind", ["float", "float16"])
def test_products_in_every_layout(cpu, kind):
    check(
        cpu,
        "product",
        f"""({kind}[37,531] a, {kind}[531,37] at, {kind}[531,75] b, {kind}[75,531] bt, {kind}[3,2,9,531] few,
             {kind}[2,531,48] whole) => ({kind}[37,75] p, {kind}[37,75] q, {kind}[3,2,9,48] r, {kind}[37,85] s) {{
            p = Gemm(a, b)
            q = Gemm<transA=1, transB=1>(at, bt)
            r = MatMul(few, whole)
            s = Gemm<transA=1>(at, w) }}""",
        w=normal(531, 85, dtype=np.float16 if kind == "float16" else np.float32),
    )


def test_products_of_dynamic_sizes(cpu):
    check(
        cpu,
        "product",
        "(float[m,k] a, float[k,n] b, float[m,70] x) => (float[m,n] y, float[m,90] z) "
        "{ y = MatMul(a, b) z = MatMul(x, w) }",
        "--dim m=1:300 --dim k=0:1200 --dim n=1:300",
        [{"m": m, "k": k, "n": n} for m, k, n in [(1, 1, 1), (7, 0, 5), (43, 1199, 67), (300, 33, 299)]],
        w=normal(70, 90),
    )


def test_products_of_doubles(cpu):
    model = build(
        """(double[2,m,k] a, double[k,n] b, double[87,k] c) => (double[] y, double[] z) {
          p = MatMul(a, b) y = Neg(p) t = Transpose(c) z = MatMul(a, t) }"""
    )
    artifact = cpu.compile(model, f"{FLAGS} --dim k=0:")
    assert "wide_product" in families(artifact)
    for m, k, n in (1, 1, 1), (7, 0, 5), (43, 1199, 67), (300, 33, 299):
        a, b, c = (harness.random.standard_normal(shape) for shape in ((2, m, k), (k, n), (87, k)))
        artifact.check([a, b, c], [-(a @ b), a @ c.T], tolerance=1e-13)


@pytest.mark.parametrize("kind", ["bool", "uint8", "float16", "float", "int64"])
def test_transposes_in_registers(cpu, kind):
    """Tiles whose last squares overlap, and tiles that are thinner than a square."""
    model = build(f"({kind}[2,m,n] x) => ({kind}[] y) {{ y = Transpose<perm=[0,2,1]>(x) }}")
    artifact = cpu.compile(model, FLAGS)
    for m, n in (1, 1), (16, 32), (131, 147), (300, 3):
        (x,) = draw_inputs(model, m=m, n=n)
        artifact.check([x], [x.transpose(0, 2, 1)], tolerance=0)


def test_dot_products(cpu):
    check(
        cpu,
        "dot",
        "(float[3,203] x, float[77,203] tall) => (float[3,301] y, float[77,2] z) "
        "{ y = Gemm(x, w, bias) z = MatMul(tall, thin) }",
        w=normal(203, 301),
        bias=normal(301),
        thin=normal(203, 2),
    )


def test_convolutions(cpu):
    """Few channels; blocks of depth that split taps; groups of whole panels, and of less; one spatial axis."""
    check(
        cpu,
        "product",
        """(float[2,3,23,19] image, float[1,150,9,8] x, float[1,6,31] line)
            => (float[2,21,12,10] stem, float[1,70,5,4] deep, float[1,32,9,8] g, float[1,15,5,4] h, float[1,5,29] l) {
            stem = Conv<strides=[2,2], pads=[3,3,3,3]>(image, a)
            deep = Conv<strides=[2,2], pads=[1,1,1,1]>(x, b)
            g = Conv<group=2, pads=[0,1,0,0]>(x, c)
            h = Conv<group=3, dilations=[2,2]>(x, d)
            l = Conv(line, e) }""",
        a=normal(21, 3, 7, 7),
        b=normal(70, 150, 3, 3),
        c=normal(32, 75, 1, 2),
        d=normal(15, 50, 3, 3),
        e=normal(5, 6, 3),
    )


def test_transposed_convolutions_skip_their_zeros(cpu):
    text = """(float[2,8,h,7] x, float[1,4,9] line) => (float[2,5,?,?] y, float[2,3,?,?] z, float[1,6,?] l) {
        y = ConvTranspose<strides=[2,2], pads=[1,0,1,2], output_padding=[0,1]>(x, a)
        z = ConvTranspose<strides=[3,1], pads=[2,1,0,1]>(x, b)
        l = ConvTranspose<strides=[8], pads=[4,4]>(line, c) }"""
    weights = {"a": normal(8, 5, 4, 4), "b": normal(8, 3, 3, 3), "c": normal(4, 6, 16)}
    artifact = check(cpu, "product", text, "--dim h=1:9", [{"h": 1}, {"h": 6}], **weights)
    assert "atlas.pad" not in listing(artifact)


def test_pools(cpu):
    check(
        cpu,
        "loop",
        """(float[1,4,9,11] x) => (float[1,5,6,83] y, float[1,83,9,11] z) {
            c = Conv(x, w) p = MaxPool<kernel_shape=[3,3], strides=[2,2], pads=[1,1,1,1]>(c)
            y = Transpose<perm=[0,2,3,1]>(p) z = AveragePool<kernel_shape=[3,3], pads=[1,1,1,1]>(c) }""",
        w=normal(83, 4, 1, 1),
    )


def test_channels_first_pools(cpu):
    """Vectors run along rows that end in padding. The large windows are reduced an axis at a time."""
    model = build(
        """(float[2,3,15,37] x, float[1,2,3,w] open) => (float[] a, float[] b, float[] c, float[] d, float[] e) {
            a = MaxPool<kernel_shape=[3,3], pads=[1,1,1,1]>(x)
            b = AveragePool<kernel_shape=[3,3], strides=[2,2], pads=[1,1,1,1]>(x)
            c = MaxPool<kernel_shape=[13,13], pads=[6,6,6,6]>(x)
            d = AveragePool<kernel_shape=[9,11], pads=[4,2,1,5]>(x)
            e = AveragePool<kernel_shape=[1,5], dilations=[1,2], pads=[0,4,0,4]>(open) }"""
    )
    artifact = cpu.compile(model, FLAGS)
    assert listing(artifact).count("atlas.pool") == 7
    for w in (1, 50):
        artifact.check(draw_inputs(model, w=w))


def test_a_pool_ignores_the_rows_beside_its_own(cpu):
    """The lanes that lie in the padding load from them."""
    x = normal(1, 3, 32)
    x[0, 0, -1], x[0, 2, 0] = np.nan, np.inf
    model = build("(float[1,3,32] x) => (float[] y) { y = AveragePool<kernel_shape=[3], pads=[1,1]>(x) }")
    cpu.compile(model, FLAGS).check([x])


@pytest.mark.parametrize("kind", ["float", "uint8"])
def test_vectors_across_edges_and_strides(cpu, kind):
    """Each is loaded whole where it can be: within one piece, between the edges of a pad, or with a short stride."""
    model = build(
        f"""({kind}[3,77] x, {kind}[3,5] narrow, {kind}[3,w] open) => ({kind}[] joined, {kind}[] padded, {kind}[] mirrored,
            {kind}[] wrapped, {kind}[] thirds, {kind}[] back, {kind}[] picked, {kind}[] tiled) {{
            joined = Concat<axis=1>(x, narrow, open, x)
            most = Max(x, x) padded = Pad(most, pads)
            mirrored = Pad<mode="reflect">(x, pads) wrapped = Pad<mode="wrap">(x, pads)
            thirds = Slice(x, one, end, one, three) back = Slice(x, end, one, one, minus)
            picked = Gather<axis=1>(x, places) tiled = Tile(x, repeats) }}""",
        pads=ints(1, 19, 0, 3),
        one=ints(1),
        three=ints(3),
        minus=ints(-1),
        end=ints(77),
        repeats=ints(2, 5),
        places=np.r_[61:77, -8:8, 40:24:-1, 3:18, 19],
    )
    artifact = cpu.compile(model, f"{FLAGS} --dim w=0:")
    for w in (0, 45):
        artifact.check(draw_inputs(model, w=w), tolerance=0)


@pytest.mark.parametrize("kind", ["int32", "uint32", "int8"])
def test_integer_division_is_exact(cpu, kind):
    limits = np.iinfo(kind)
    edges = np.array([limits.min + 1, limits.max, limits.max - 1, limits.max // 2, limits.max // 3, 1, 2, 3, 7])
    values = np.r_[edges, -edges[1:] if limits.min else edges, harness.random.randint(1, limits.max, 15)]
    a, b = (grid.ravel() for grid in np.meshgrid(np.r_[values, 0], values))
    model = build(
        f"({kind}[{a.size}] a, {kind}[{a.size}] b) => ({kind}[] q, {kind}[] r) {{ q = Div(a, b) r = Mod(a, b) }}"
    )
    expected = [(a - np.fmod(a, b)) // b, a % b]
    cpu.compile(model, FLAGS).check([a.astype(kind), b.astype(kind)], [y.astype(kind) for y in expected])


@pytest.mark.parametrize("kind", ["float", "double"])
def test_maxima_and_minima_keep_nans_and_order_zeros(cpu, kind):
    values = np.array(
        [np.nan, -np.nan, -np.inf, -1.5, -0.0, 0, 1e-45, np.inf], np.float32 if kind == "float" else np.float64
    )
    a, b = (grid.ravel() for grid in np.meshgrid(values, values))
    model = build(
        f"({kind}[64] a, {kind}[64] b) => ({kind}[] most, {kind}[] least) {{ most = Max(a, b) least = Min(a, b) }}"
    )
    most, least = cpu.compile(model, FLAGS).run([a, b])
    np.testing.assert_array_equal([most, least], [np.maximum(a, b), np.minimum(a, b)])
    numbers = ~np.isnan(most)
    assert (np.signbit(most) == np.signbit(a) & np.signbit(b))[numbers].all()
    assert (np.signbit(least) == np.signbit(a) | np.signbit(b))[numbers].all()


def test_float_remainders_are_exact(cpu):
    """The first half have moderate quotients, and many are nearly whole. The rest have any."""
    divisors = normal(4096)
    any_float = harness.random.randint(0, 2**32, (2, 4096), np.uint32).view(np.float32)
    special = np.meshgrid(*[floats(0, -0.0, 1, -3, np.inf, 1e-45)] * 2)
    a = np.r_[divisors * np.round(normal(4096, scale=1e5)), any_float[0], special[0].ravel()]
    b = np.r_[divisors, any_float[1], special[1].ravel()]
    model = build(f"(float[{a.size}] a, float[{a.size}] b) => (float[] y) {{ y = Mod<fmod=1>(a, b) }}")
    (actual,) = cpu.compile(model, FLAGS).run([a, b])
    with np.errstate(all="ignore"):
        expected = np.fmod(a, b)
    np.testing.assert_array_equal(actual, expected)
    assert (np.signbit(actual) == np.signbit(expected))[~np.isnan(expected)].all()


def test_narrow_groups_share_a_panel_but_no_infinity(cpu):
    text = "(float[1,24,7,9] x) => (float[] y) { y = Conv<group=8, pads=[1,1,1,1]>(x, w) }"
    artifact = check(cpu, "product", text, w=np.abs(normal(32, 3, 3, 3)))
    assert "blocks = 4" in listing(artifact)
    x = normal(1, 24, 7, 9)
    x[0, 4, 3, 3] = np.inf
    artifact.check([x])


def test_depthwise_convolutions(cpu):
    """One result is channels-last, and the others channels-first."""
    check(
        cpu,
        "depthwise",
        """(float[2,43,13,w] x, float[1,300,25] line)
            => (float[2,13,w,43] same, float[2,43,7,?] strided, float[2,86,9,?] doubled, float[1,300,25] long) {
            s = Conv<group=43, pads=[1,1,1,1]>(x, a) r = Relu(s) same = Transpose<perm=[0,2,3,1]>(r)
            strided = Conv<group=43, strides=[2,2], pads=[2,2,2,2]>(x, b)
            doubled = Conv<group=43, dilations=[3,2], pads=[0,3,2,1]>(x, c)
            long = Conv<group=300, pads=[30,0]>(line, d) }""",
        "--dim w=1:40",
        [{"w": 1}, {"w": 19}],
        a=normal(43, 1, 3, 3),
        b=normal(43, 1, 5, 5),
        c=normal(86, 1, 3, 3),
        d=normal(300, 1, 31),
    )


@pytest.mark.parametrize(("channels", "width"), [(18, 7), (20, 33), (24, 56), (32, 64)])
def test_a_depthwise_convolution_transposes_vectors_of_every_width(cpu, channels, width):
    text = f"(float[1,{channels},3,{width}] x) => (float[] y) {{ y = Conv<group={channels}, pads=[1,1,1,1]>(x, w) }}"
    check(cpu, "depthwise", text, "", [{}], w=normal(channels, 1, 3, 3))


WINOGRAD = """(float[n,37,h,17] x) => (float[n,70,h,17] y, float[n,33,?,15] z) {
    t = Conv<pads=[1,1,1,1]>(x, w) y = Relu(t)
    u = Conv<pads=[2,0,1,0]>(y, v) z = MaxPool<kernel_shape=[2,1]>(u) }"""


def test_vectors_keep_within_the_short_pieces_of_a_concatenation(cpu):
    text = """(float[9,36] a, float[9,4] b, float[9,4] c, float[9,4] d) => (float[9,48] y) {
        all = Concat<axis=1>(a, b, c, d) y = Mul(all, gain) }"""
    artifact = check(cpu, "loop", text, gain=normal(48))
    assert set(re.findall(r"vector = (\d+)", listing(artifact))) == {"4"}


def test_winograd(cpu):
    sizes = [{"n": 1, "h": 1}, {"n": 3, "h": 25}]
    weights = {"w": normal(70, 37, 3, 3), "v": normal(33, 70, 3, 3)}
    check(cpu, "winograd", WINOGRAD, "--dim n=1:3 --dim h=1:25", sizes, **weights)


@pytest.mark.parametrize(("image", "family"), [("1,256,16,16", "winograd"), ("36,256,1,1", "product")])
def test_winograd_is_chosen_only_where_it_saves_products(cpu, image, family):
    """A patch takes 16 products however few of its four pixels exist, and one pixel alone takes 9."""
    model = build(f"(float[{image}] x) => (float[] y) {{ y = Conv<pads=[1,1,1,1]>(x, w) }}", w=normal(256, 256, 3, 3))
    assert families(cpu.compile(model, FLAGS)) & {"winograd", "product"} == {family}


def test_winograd_is_as_accurate_as_a_plain_sum_and_keeps_infinities(cpu):
    weights = normal(48, 256, 3, 3)
    model = build("(float[1,256,16,16] x) => (float[1,48,14,14] y) { y = Conv(x, w) }", w=weights)
    artifact = cpu.compile(model, FLAGS)
    assert "winograd" in families(artifact)

    def windows(image, dtype):
        return np.lib.stride_tricks.sliding_window_view(image[0].astype(dtype), (3, 3), (1, 2))

    def exact(image):
        return np.einsum("cyxij,ocij->oyx", windows(image, np.float64), weights.astype(np.float64))[None]

    x = np.abs(normal(1, 256, 16, 16))
    plain = np.zeros((48, 14, 14), np.float32)
    for c, i, j in np.ndindex(256, 3, 3):
        plain += weights[:, c, i, j, None, None] * x[0, c, i : i + 14, j : j + 14]
    assert np.abs(artifact.run([x])[0] - exact(x)).max() <= np.abs(plain - exact(x)).max()

    x[0, 3, 0, 0], x[0, 5, 7, 8], x[0, 9, 12, 3] = np.inf, -np.inf, np.nan
    artifact.check([x], [exact(x).astype(np.float32)])


ATTENTION = """(float[2,m,20] q, float[2,n,20] k, float[2,n,37] v, float[2,1,n] bias) => (float[2,m,37] y) {
    kt = Transpose<perm=[0,2,1]>(k) s = MatMul(q, kt) t = Add(s, bias) p = Softmax(t) y = MatMul(p, v) }"""


def test_attention(cpu):
    sizes = [{"m": 1, "n": 1}, {"m": 13, "n": 47}, {"m": 389, "n": 531}]
    artifact = check(cpu, "attention", ATTENTION, "--dim m=1:400 --dim n=1:600", sizes)
    assert artifact.summary["workspace_bytes"] == 0


def test_causal_attention(cpu):
    check(
        cpu,
        "attention",
        "(float[301,24] q, float[24,301] k, float[40,301] vt) => (float[301,40] y) "
        "{ s = MatMul(q, k) t = Add(s, mask) p = Softmax(t) v = Transpose(vt) y = MatMul(p, v) }",
        mask=np.triu(np.full((301, 301), -np.inf, np.float32), 1),
    )


def test_loops_and_reductions(cpu):
    check(
        cpu,
        "reduction",
        """(float[3,77,203] x) => (float[3,77,203] p, float[3,203] m, float[203,3,77] t) {
            p = Softmax(x) m = ReduceMax<keepdims=0>(x, axes) n = Neg(x) t = Transpose<perm=[2,0,1]>(n) }""",
        axes=ints(1),
    )


def test_functions_are_within_four_units_in_the_last_place(cpu):
    functions = {"Exp": np.exp, "Log": np.log, "Tanh": np.tanh, "Sin": np.sin, "Cos": np.cos}
    functions |= {"Erf": np.vectorize(math.erf), "Atan": np.arctan, "Asin": np.arcsin, "Acos": np.arccos}
    every_exponent = harness.random.randint(0, 2**32, 20001, np.uint32).view(np.float32)
    special = floats(0, -0.0, np.inf, -np.inf, 0.5, -0.5, 1, -1)
    x = np.concatenate([every_exponent, normal(20000, scale=3), normal(20000, scale=50), special])
    outputs = ", ".join(f"float[{x.size}] y{name}" for name in functions)
    nodes = " ".join(f"y{name} = {name}(x)" for name in functions)
    results = cpu.compile(build(f"(float[{x.size}] x) => ({outputs}) {{ {nodes} }}"), FLAGS).run([x])
    for (name, function), actual in zip(functions.items(), results):
        with np.errstate(all="ignore"):
            expected = function(x.astype(np.float64))
            rounded = expected.astype(np.float32)
        finite = np.isfinite(rounded)
        np.testing.assert_array_equal(actual[~finite], rounded[~finite], name)
        units = np.abs(actual[finite] - expected[finite]) / np.spacing(np.abs(rounded[finite]))
        assert units.max() <= 4, name


MIXED = """(float[1,40,30,30] x) => (float[48,77] y, float s) {
    c = Conv<pads=[1,1,1,1]>(x, w) d = Conv<group=48>(c, e) r = Reshape(d, shape)
    m = MatMul(r, v) y = Softmax(m) s = ReduceSum<keepdims=0>(c) }"""


def mixed_model():
    return build(
        MIXED,
        w=normal(48, 40, 3, 3, scale=0.05),
        e=normal(48, 1, 3, 3),
        shape=ints(48, 784),
        v=normal(784, 77, scale=0.01),
    )


def test_any_number_of_threads_gives_the_same_bits(cpu):
    model = mixed_model()
    artifact, inputs = cpu.compile(model), draw_inputs(model)

    alone, *others = ([y.tobytes() for y in artifact.run(inputs, "--threads", n)] for n in (1, 2, 7))
    assert others == [alone, alone]


def test_an_artifact_runs_on_older_processors_and_holds_its_weights_once(tmp_path, monkeypatch):
    weights = normal(700, 500)
    model = build("(float[9,700] x) => (float[9,500] y) { t = MatMul(x, w) y = Erf(t) }", w=weights / 26)
    artifact = harness.Backend("cpu", "cpu", "cpu", tmp_path).compile(model)
    assert artifact.path.stat().st_size < 1.1 * weights.nbytes
    for hidden, variant in [("", "cpu_avx512"), ("avx512bw", "cpu_avx2"), ("avx512f,fma", "cpu_sse2")]:
        monkeypatch.setenv("ATLAS_HIDE_CPU_FEATURES", hidden)
        artifact.check(draw_inputs(model))
        if processor_has(TARGETS[variant]):
            assert f'"variant": "{variant}"' in succeed("atlas-run", artifact.path, "--bench", "--json")


def test_code_that_the_processor_cannot_run_is_refused(tmp_path):
    onnx.save(build("(float[9] x) => (float[9] y) { y = Relu(x) }"), source := tmp_path / "model.onnx")
    succeed("atlas-compile", source, "--target", "cpu_avx2", "-o", path := tmp_path / "model.atlas")
    result = call("atlas-run", path, "--device", "cpu", "--bench", env={"ATLAS_HIDE_CPU_FEATURES": "avx2"})
    assert result.returncode == 1
    assert re.search("'cpu_avx2' needs .*avx2.*--target cpu", result.stderr)
