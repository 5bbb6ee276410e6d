"""Matmuls and convolutions, in every kernel family and on sizes that don't divide the tiles.

Elements are -1, 0 or 1, so that every type holds every sum exactly: one lost or misplaced product fails a test.
A model holds several independent problems, as starting the tools takes longer than running them.
"""

import re

import numpy as np
import pytest

from harness import BFLOAT16, build, draw_inputs, normal, random, succeed

DTYPES = {"float": np.float32, "float16": np.float16, "bfloat16": BFLOAT16, "double": np.float64}
DTYPES |= {"int32": np.int32, "int64": np.int64}
TENSOR_CORE_TYPES = ["float16", "bfloat16", "float"]
on_tensor_cores = pytest.mark.backends("cuda", "sm_80")
on_portable_kernels = pytest.mark.backends("stand_in", "portable")


def signs(*shape):
    return random.randint(-1, 2, size=shape)


class Problems:
    """Collects contractions into one model. An extent may be the name of a dimension."""

    def __init__(self, element="float16"):
        self.element = element
        self.inputs, self.outputs, self.nodes, self.constants = [], [], [], {}

    def tensor(self, *shape, constant=False):
        name = f"t{len(self.inputs) + len(self.constants)}"
        if constant:
            self.constants[name] = signs(*shape).astype(DTYPES[self.element])
        else:
            self.inputs.append(f"{self.element}[{','.join(map(str, shape))}] {name}")
        return name

    def node(self, text):
        name = f"v{len(self.nodes)}"
        self.nodes.append(f"{name} = {text}")
        return name

    def permuted(self, shape, order, constant=False):
        """A tensor of `shape` that is stored with its axes in `order`."""
        stored = self.tensor(*(shape[axis] for axis in order), constant=constant)
        return self.node(f"Transpose<perm={np.argsort(order).tolist()}>({stored})")

    def matrix(self, *shape, transposed, constant=False):
        order = list(range(len(shape)))
        return self.permuted(shape, order[:-2] + order[:-3:-1] if transposed else order, constant)

    def output(self, name):
        self.outputs.append(f"{self.element}[] {name}")

    def matmul(self, m, n, k, batch=(), shared=True, flip="", residual=False, weights=True, outputs=1):
        """`flip` names which of a, b and the result y are stored transposed."""
        a = self.matrix(*batch, m, k, transposed="a" in flip)
        b = self.matrix(*(() if shared else batch), k, n, transposed="b" in flip, constant=weights)
        y = self.node(f"MatMul({a}, {b})")
        if outputs == 2:
            self.output(self.node(f"Neg({y})"))
        y = self.node(f"Add({y}, {self.tensor(n, constant=weights)})")
        if residual:
            y = self.node(f"Add({y}, {self.tensor(*batch, m, n)})")
        if "y" in flip:
            y = self.node(f"Transpose<perm={[*range(len(batch)), len(batch) + 1, len(batch)]}>({y})")
        self.output(y)
        return self

    def conv(self, images, channels, size, filters, window, channels_last="xy", **attributes):
        """`channels_last` names which of the input x and the result y are stored so."""
        shape, last = (images, channels, *size), [0, *range(2, len(size) + 2), 1]
        x = self.permuted(shape, last) if "x" in channels_last else self.tensor(*shape)
        w = self.tensor(filters, channels // attributes.get("group", 1), *window, constant=True)
        settings = ", ".join(f"{name}={value}" for name, value in {"kernel_shape": list(window), **attributes}.items())
        y = self.node(f"Conv<{settings}>({x}, {w}, {self.tensor(filters, constant=True)})")
        y = self.node(f"Relu({y})")
        self.output(self.node(f"Transpose<perm={last}>({y})") if "y" in channels_last else y)
        return self

    def model(self):
        text = f"({', '.join(self.inputs)}) => ({', '.join(self.outputs)}) {{ {' '.join(self.nodes)} }}"
        return build(text, 22, **self.constants)

    def check(self, backend, schedule=None, flags=(), sizes=({},), repeats=0):
        """Runs the model at each of `sizes`. Some kernel must have `schedule`, a family with some parameters."""
        model = self.model()
        artifact = backend.compile(model, [*flags, *(["--schedule", schedule] if schedule else [])])
        if schedule and schedule.startswith("wgmma") and not is_hopper(artifact):
            pytest.skip("wgmma needs an sm_90 GPU")
        if schedule:
            wanted = set(re.split("[:,]", schedule))
            assert any(wanted <= used for used in schedules_of(artifact)), f"no kernel has the schedule {schedule}"
        for dimensions in sizes:
            shapes = [values.shape for values in draw_inputs(model, **dimensions)]
            artifact.check([signs(*shape).astype(DTYPES[self.element]) for shape in shapes], tolerance=0)
        if repeats:
            artifact.check_repeatable(draw_inputs(model), repeats)
        return artifact.summary


def schedules_of(artifact):
    """Each kernel's family and parameters, as a set such as {"mma", "tile_m=64"...}."""
    source = artifact.path.with_suffix(".onnx")
    code = succeed("atlas-compile", source, "--target", artifact.summary["target"], "--emit", "cuda", *artifact.flags)
    return [set(re.split("[:,]", schedule)) for schedule in re.findall(r"// schedule: (.*)", code)]


def is_hopper(artifact):
    return artifact.summary["target"] == "sm_90"


def layouts(element):
    """Every operand and the result in both layouts, with and without whole 16-byte accesses."""
    problems = Problems(element)
    problems.matmul(72, 40, 88, flip="a", residual=True).matmul(40, 72, 136, weights=False, outputs=2)
    problems.matmul(24, 56, 40, batch=(2, 3), shared=False, flip="by", weights=False)
    return problems.matmul(37, 19, 45, batch=(2,), flip="ay").matmul(21, 35, 50, weights=False, residual=True)


def convolutions(element):
    problems = Problems(element)
    problems.conv(2, 40, (9, 7), 40, (3, 2), strides=[2, 1], pads=[1, 0, 2, 1], dilations=[1, 2])
    problems.conv(1, 3, (11, 12), 10, (5, 5), channels_last="", strides=[2, 3], pads=[2, 2, 2, 2])
    problems.conv(3, 16, (21,), 8, (4,), pads=[3, 0], strides=[2])
    return problems.conv(1, 8, (4, 5, 3), 12, (2, 3, 2), pads=[1, 0, 1, 0, 1, 1])


# The portable families.


@on_portable_kernels
@pytest.mark.parametrize("element", ["float", "float16", "double", "int32", "int64"])
def test_fma_layouts(backend, element):
    layouts(element).check(backend, "fma")


@on_portable_kernels
@pytest.mark.parametrize("tile", [(128, 64), (64, 64), (64, 32), (32, 32), (64, 16)])
def test_fma_tiles(backend, tile):
    Problems("float").matmul(131, 68, 52, residual=True).check(backend, "fma:tile_m={},tile_n={}".format(*tile))


@on_portable_kernels
def test_fma_convolutions(backend):
    convolutions("float").check(backend, "fma")


@pytest.mark.backends("stand_in", "cuda")
def test_long_strict_sums_stay_accurate(backend):
    """Summing these one after another would be several times worse."""
    x, w = np.abs(normal(20, 8192)), np.abs(normal(8192, 8))
    exact = x.astype(np.float64) @ w.astype(np.float64)
    backend.check(
        "(float[20,8192] x) => (float[] y) { y = MatMul(x, w) }", given=[x], w=w, expect=[exact], tolerance=5e-7
    )


@pytest.mark.backends("stand_in", "cuda")
@pytest.mark.parametrize("element", ["float", "float16"])
def test_skinny(backend, element):
    problems = Problems(element).matmul(1, 1061, 2200, residual=True).matmul(3, 10, 37).matmul(13, 21, 128)
    problems.matmul(2, 9, 64, batch=(3,), shared=False, flip="b", weights=False).check(backend, "skinny")


@pytest.mark.backends("stand_in", "cuda")
def test_skinny_computes_its_operand(backend):
    text = """(float16[1,208] x) => (float16[] y) {
        gate, up = Split<axis=1, num_outputs=2>(x) s = Sigmoid(gate) silu = Mul(gate, s) h = Mul(silu, up)
        y = MatMul(h, w) }"""
    assert backend.check(text, flags="", w=normal(104, 50, dtype=np.float16)).summary["kernels"] == 1


@pytest.mark.backends("stand_in", "cuda")
@pytest.mark.parametrize(("norm", "rows", "depth"), [("RMSNormalization", 2, 2200), ("LayerNormalization", 1, 1003)])
def test_skinny_normalises_its_operand(backend, norm, rows, depth):
    text = f"(float16[1,{rows},{depth}] x) => (float16[] y) {{ h = {norm}(x, scale) y = MatMul(h, w) }}"
    weights = {"scale": normal(depth, dtype=np.float16), "w": normal(depth, 1100, dtype=np.float16)}
    assert backend.check(text, opset=23, flags="", **weights).summary["kernels"] == 1


# Tensor cores.


@on_tensor_cores
@pytest.mark.parametrize("element", TENSOR_CORE_TYPES)
def test_tensor_core_layouts(backend, element):
    layouts(element).check(backend, "mma" if backend.name == "sm_80" else None)


@on_tensor_cores
@pytest.mark.parametrize("element", TENSOR_CORE_TYPES)
def test_tensor_core_convolutions(backend, element):
    convolutions(element).check(backend, "mma")
    convolutions(element).check(backend)


@pytest.mark.backends("sm_80")
@pytest.mark.parametrize("tile", [(128, 128), (128, 64), (64, 128), (64, 64), (32, 64), (16, 64), (16, 32)])
def test_mma_tiles(backend, tile):
    problems = Problems().matmul(200, 136, 520, flip="a", weights=False).matmul(131, 144, 328, residual=True)
    problems.check(backend, "mma:tile_m={},tile_n={}".format(*tile))


WGMMA_EDGES = [
    "tile_m=64,tile_n=16", "tile_m=64,tile_n=96", "tile_m=128,tile_n=160", "tile_m=128,tile_n=256",
    "tile_m=192,tile_n=128", "tile_m=256,tile_n=64", "split_k=2,tile_m=128", "split_k=4,tile_n=64", "split_k=8",
    "split_k=3,tile_n=96", "split_k=6",
]  # fmt: skip


@pytest.mark.backends("cuda")
@pytest.mark.parametrize("settings", WGMMA_EDGES)
def test_wgmma_edges(backend, settings):
    """Tiles that move back from an edge, that can't, and that are larger than the matrix."""
    problems = Problems().matmul(275, 288, 1096, residual=True).matmul(45, 24, 1024).matmul(130, 77, 1032, outputs=2)
    problems.matmul(264, 200, 1040, flip="ay", weights=False).matmul(72, 136, 1064, batch=(2,), flip="y")
    problems.conv(2, 128, (12, 10), 96, (3, 3), channels_last="x", pads=[1] * 4).check(backend, "wgmma:" + settings)


WGMMA_PERSISTENT = [
    "ping_pong=1,tile_m=128,tile_n=192", "ping_pong=1,tile_m=64", "ping_pong=1,multicast=2", "ping_pong=0,multicast=2,tile_n=256",
    "warp_groups=3", "ping_pong=0,warp_groups=1", "ping_pong=1,staging_buffers=2", "blocks_per_sm=2",
]  # fmt: skip


@pytest.mark.backends("cuda")
@pytest.mark.parametrize("settings", WGMMA_PERSISTENT)
def test_wgmma_blocks_take_several_tiles(backend, settings):
    problems = Problems().matmul(2680, 2080, 2056).matmul(9001, 544, 72, residual=True)
    problems.conv(3, 64, (80, 72), 256, (3, 3), channels_last="x", pads=[1] * 4).check(backend, "wgmma:" + settings)


@pytest.mark.backends("cuda")
@pytest.mark.parametrize("settings", ["halo=0", "halo=0,split_k=2", "halo=0,multicast=2"])
def test_wgmma_in_three_dimensions(backend, settings):
    """The last two reach as far as TMA's five bits allow, and further."""
    problems = Problems().conv(2, 64, (5, 9, 7), 72, (3, 3, 3), pads=[1] * 6)
    problems.conv(3, 104, (7, 6, 11), 64, (3, 2, 4), strides=[2, 1, 3], pads=[2, 0, 1, 0, 1, 3], dilations=[1, 2, 1])
    problems.conv(2, 64, (6, 8, 8), 64, (3, 1, 1), channels_last="x", pads=[1, 0, 0] * 2)
    problems.conv(2, 64, (5, 7, 9), 40, (1, 1, 1), strides=[2, 2, 2])
    for reach in (31, 32):
        problems.conv(1, 64, (20, 3, 3), 16, (2, 1, 1), dilations=[reach, 1, 1], pads=[16, 0, 0] * 2)
    problems.check(backend, "wgmma:" + settings)


@pytest.mark.backends("cuda")
@pytest.mark.parametrize("settings", ["tile_m=64,staging_buffers=0", "tile_m=128,staging_buffers=2", "ping_pong=1"])
@pytest.mark.parametrize("step, depths", [(64, (24, 96, 160)), (32, (16, 40, 112))])
def test_wgmma_short_steps(backend, settings, step, depths):
    problems = Problems()
    for depth in depths:
        problems.matmul(30011, 72, depth, residual=True)
    problems.conv(9, depths[2], (121, 130), 48, (3, 3), strides=[2, 2], pads=[1] * 4)
    problems.check(backend, f"wgmma:halo=0,step_bytes={step},{settings}")


WGMMA_HALOS = [
    "step_bytes=128,tile_m=128,ping_pong=0", "step_bytes=64,tile_m=256,ping_pong=0", "step_bytes=32,tile_m=192",
    "step_bytes=64,multicast=2", "step_bytes=128,tile_m=256,ping_pong=1",
]  # fmt: skip


@pytest.mark.backends("cuda")
@pytest.mark.parametrize("settings", WGMMA_HALOS)
def test_wgmma_halos(backend, settings):
    """Each row of pixels has the same padding on both sides, more on one side, or none."""
    problems = Problems().conv(2, 64, (9, 45, 47), 64, (3, 3, 3), pads=[1] * 6)
    problems.conv(3, 88, (13, 21), 72, (2, 4), strides=[2, 1], pads=[1, 5, 0, 2], dilations=[1, 3])
    problems.conv(2, 96, (17, 19), 33, (3, 2)).conv(5, 128, (70,), 128, (3,), pads=[2, 0], group=2)
    problems.check(backend, "wgmma:" + settings)


@pytest.mark.backends("cuda", "stand_in_sm_90")
def test_halo_at_any_size(backend):
    problems = Problems().conv("b", 32, ("d", 3, "w"), 32, (3, 3, 3), pads=[1] * 6)
    sizes = [dict(zip("bdw", size)) for size in ((1, 1, 1), (2, 3, 5), (1, 2, 70))]
    problems.check(backend, "wgmma:halo=2", sizes=sizes)


@pytest.mark.backends("stand_in", "cuda", "sm_80")
def test_dynamic_sizes(backend):
    problems = Problems().matmul("m", 96, 72, batch=("b",), residual=True).matmul(40, "m", 64, flip="b", weights=False)
    problems.matmul(24, 32, "m", flip="a", weights=False)
    problems.conv("b", 16, ("h", "w"), 32, (3, 3), strides=[2, 1], pads=[1] * 4)
    flags = [f"--dim={bounds}" for bounds in ("b=1:3", "m=1:200", "h=1:12", "w=1:9")]
    sizes = [dict(zip("bmhw", size)) for size in ((1, 1, 1, 1), (2, 67, 7, 4), (3, 200, 12, 9))]
    problems.check(backend, flags=flags, sizes=sizes)


@pytest.mark.backends("cpu", "cuda", "sm_80")
def test_repacked_convolutions(backend):
    """Stems, patches and 1x1 filters, large enough for their inputs to be rearranged."""
    problems = Problems().conv(2, 3, (75, 70), 64, (7, 7), channels_last="y", strides=[2, 2], pads=[3] * 4)
    problems.conv(1, 3, (100, 99), 64, (3, 3), channels_last="", pads=[1] * 4)
    problems.conv(2, 3, (116, 112), 256, (16, 16), channels_last="y", strides=[16, 16])
    problems.conv(2, 5, (64, 66), 448, (4, 2), strides=[4, 2]).conv(2, 72, (10, 12), 40, (1, 1), channels_last="")
    problems.conv(2, 64, (9, 9), 32, (1, 1), strides=[2, 2]).check(backend)


@pytest.mark.backends("stand_in", "cuda", "sm_80")
@pytest.mark.parametrize("element", ["float16", "float"])
def test_depthwise_convolutions(backend, element):
    problems = Problems(element).conv(2, 24, (9, 13), 24, (3, 3), group=24, pads=[1] * 4)
    problems.conv(1, 6, (12, 11), 12, (5, 4), channels_last="", group=6, strides=[2, 2], pads=[2, 1, 0, 3])
    problems.conv(3, 5, (19,), 5, (4,), group=5, pads=[6, 0], dilations=[2])
    problems.conv(1, 8, (3, 4, 9), 8, (2, 3, 2), group=8, pads=[1, 1, 0, 0, 1, 1]).check(backend, "depthwise")


@pytest.mark.backends("stand_in", "cuda", "sm_80")
def test_grouped_convolutions(backend):
    """Groups that are widened for the tensor cores, that fill whole steps, and that do neither."""
    problems = Problems().conv(2, 128, (7, 9), 128, (3, 3), group=32, pads=[1] * 4)
    problems.conv(2, 128, (8, 8), 96, (2, 3), channels_last="x", group=2, strides=[2, 1])
    problems.conv(1, 18, (6, 5), 15, (3, 1), channels_last="", group=3, pads=[1, 0, 1, 0]).check(backend)


@on_tensor_cores
@pytest.mark.parametrize("schedule", [None, "wgmma:split_k=2", "mma"])
def test_summed_matmuls(backend, schedule):
    """A shortcut's strided 1x1 convolution joins the block's last one, and its rows are not evenly spaced."""
    problems = Problems()
    x, h = (problems.permuted(shape, [0, 2, 3, 1]) for shape in ((3, 136, 13, 9), (3, 128, 7, 5)))
    left = problems.node(f"Conv<strides=[2,2]>({x}, {problems.tensor(72, 136, 1, 1, constant=True)})")
    right = problems.node(
        f"Conv({h}, {problems.tensor(72, 128, 1, 1, constant=True)}, {problems.tensor(72, constant=True)})"
    )
    problems.output(problems.node(f"Add({left}, {right})"))
    summary = problems.check(backend, schedule)
    assert summary["kernels"] == (1 if summary["target"] == "sm_90" else 2)


@on_tensor_cores
def test_concatenated_operand(backend):
    problems = Problems()
    joined = problems.node(f"Concat<axis=1>({', '.join(problems.tensor(75, k) for k in (64, 128, 24))})")
    problems.output(problems.node(f"MatMul({joined}, {problems.tensor(216, 40, constant=True)})"))
    summary = problems.check(backend)
    assert summary["kernels"] == (1 if summary["target"] == "sm_90" else 2)


@pytest.mark.backends("cuda")
@pytest.mark.parametrize(("images", "last"), [(1, "x"), (40, "xy")])
def test_independent_problems_share_a_launch(backend, images, last):
    problems = Problems()
    for size, result in (((25, 24), "x"), ((13, 12), "xy"), ((7, 5), last)):
        problems.conv("n", 64, size, 128, (3, 3), channels_last=result, pads=[1] * 4)
    summary = problems.check(backend, flags=[f"--dim=n=1:{images}"], sizes=[{"n": 1}, {"n": images}])
    assert summary["kernels"] == (1 if summary["target"] == "sm_90" else 3)


@pytest.mark.backends("cuda")
@pytest.mark.parametrize(
    ("size", "settings"),
    [(200, "tile_m=64,tile_n=80"), (56, "tile_m=128,tile_n=64"), (1000, "tile_m=128,tile_n=192"), (840, "ping_pong=1")],
)
def test_one_triangle_of_symmetric_products(backend, size, settings):
    problems = Problems()
    x = problems.tensor(2, size, 72)
    gram = problems.node(f"MatMul({x}, {problems.node(f'Transpose<perm=[0,2,1]>({x})')})")
    small = problems.node(f"Sign({gram})")
    problems.output(problems.node(f"Sub({problems.node(f'MatMul({small}, {small})')}, {small})"))
    problems.check(backend, "wgmma:triangle=1," + settings, repeats=10)


@pytest.mark.backends("cpu", "cuda")
@pytest.mark.parametrize("flags", [[], ["--precision", "fp32"]], ids=["tf32", "strict"])
def test_transposed_convolutions(backend, flags):
    """Where the strides divide the window, they are computed a block of the result at a time."""
    problems = Problems("float")
    for window, settings in (
        ((2, 2), "strides=[2,2]"),
        ((4, 4), "strides=[2,2], pads=[1,1,1,1]"),
        ((3, 5), "strides=[2,3], pads=[1,0,1,2], output_padding=[1,0]"),
        ((2, 3), "strides=[3,1]"),
        ((6,), "strides=[3]"),
    ):
        x = problems.tensor(2, 12, *(5, 6)[: len(window)])
        w, bias = problems.tensor(12, 8, *window, constant=True), problems.tensor(8, constant=True)
        problems.output(problems.node(f"ConvTranspose<{settings}>({x}, {w}, {bias})"))
    problems.check(backend, flags=flags)


@on_tensor_cores
@pytest.mark.parametrize("element", ["float16", "float"])
def test_large_unaligned_operands_are_copied(backend, element):
    problems = Problems(element).matmul(700, 520, 403).matmul(640, 525, 416, weights=False)
    summary = problems.check(backend)
    assert summary["target"] != "sm_90" or not any(kernel["schedule"].startswith("mma") for kernel in summary["cubins"])


@pytest.mark.sampled(2)
@pytest.mark.parametrize("element", ["float16", "float"])
def test_long_sums_of_few_tiles(backend, element):
    """On a GPU they are cut into a batch, evenly or with padding."""
    problems = Problems(element).matmul(24, 16, 20000, weights=False).matmul(1, 5, 17011)
    problems.matmul(9, 8, 16392, (2,), False, "a", False, False)
    summary = problems.check(backend, flags=["--precision", "fp32"] if element == "float" else [])
    assert backend.name == "cpu" or summary["kernels"] >= 6


@pytest.mark.backends("cpu", "cuda", "sm_80")
def test_gram_matrix_of_any_number_of_points(backend):
    model = build("(float16[n,24] x) => (float16[24,24] y) { t = Transpose(x) y = MatMul(t, x) }")
    artifact = backend.compile(model, "--dim n=1:100000 --size-class none")
    for points in (1, 777, 40001):
        artifact.check([normal(points, 24, scale=0.5, dtype=np.float16)])


def random_extent():
    """Tiny, odd, or a multiple of the widths that kernels care about."""
    return int(random.choice([1, 1, 2, 8, 8, 32]) * random.randint(1, random.choice([4, 20])))


@pytest.mark.backends("cuda", "sm_80", "portable")
@pytest.mark.parametrize("seed", range(6))
def test_random_shapes(backend, seed):
    random.seed(seed)
    problems = Problems(["float16", "float"][seed % 3 == 2])
    for _ in range(6):
        m, n, k = (random_extent() for _ in range(3))
        batch = tuple(int(extent) for extent in random.randint(1, 4, random.randint(3)))
        flip = "".join(letter for letter in "aby" if random.rand() < 0.3)
        shared, residual, weights = random.rand(3) < 0.6
        problems.matmul(m, n, k, batch, shared, flip, residual, weights)
    for _ in range(4):
        window, strides, dilations = (random.randint(1, most + 1, 2) for most in (4, 3, 2))
        size = (window - 1) * dilations + random.randint(1, 20, 2)
        problems.conv(
            random.randint(1, 4), random_extent(), size.tolist(), random_extent(), window.tolist(),
            random.choice(["xy", "x", "y", ""]), strides=strides.tolist(), dilations=dilations.tolist(),
            pads=random.randint(0, 3, 4).tolist(),
        )  # fmt: skip
    problems.check(backend, repeats=100)


@on_tensor_cores
@pytest.mark.parametrize("seed", range(2))
def test_huge_random_shapes(backend, seed):
    """One extent is huge and the others are small, so that the reference is quick and k may be split."""
    random.seed(seed)
    problems = Problems()
    for huge in range(3):
        extents = [int(random.randint(5, 40) * random.choice([1, 8])) for _ in range(3)]
        extents[huge] = int(random.randint(1000, 3000) * random.choice([7, 8]))
        problems.matmul(*extents)
    size = random.randint(100, 200, 2).tolist()
    problems.conv(2, 8 * random.randint(1, 10), size, random.randint(8, 70), (3, 3), pads=[1] * 4)
    problems.check(backend, repeats=100)
