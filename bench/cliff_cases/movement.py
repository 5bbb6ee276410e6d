"""Operators that move, pick or resample elements. PyTorch's views are copied, as ONNX's results are dense."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from .case import Case, Data, F, given, integers, ints, normal, torch, uniform, vision


def copies(n: int) -> Iterator[Case]:
    transposes = {
        "matrix": ((1024 * n, 1024), (1, 0)),
        "odd_matrix": ((1000 * n, 777), (1, 0)),
        "to_channels_last": ((n, 64, 112, 112), (0, 2, 3, 1)),
        "to_channels_first": ((n, 112, 112, 64), (0, 3, 1, 2)),
        "pixels_to_planes": ((n, 640, 640, 3), (0, 3, 1, 2)),
        "planes_to_pixels": ((n, 3, 640, 640), (0, 2, 3, 1)),
        "heads": ((4 * n, 384, 12, 64), (0, 2, 1, 3)),
    }
    for name, (shape, order) in transposes.items():
        nodes, x = f"y = Transpose<perm={list(order)}>(x)", {"x": normal(*shape)}
        yield Case(f"Transpose_{name}", nodes, lambda x, order=order: x.permute(order).contiguous(), x)
    yield Case(
        "Transpose_bytes",
        "y = Transpose<perm=[0,2,3,1]>(x)",
        lambda x: x.permute(0, 2, 3, 1).contiguous(),
        {"x": integers(0, 256, 2 * n, 64, 112, 112, dtype="uint8")},
        outputs="uint8[] y",
    )
    joined = {
        "channels": ((n, 96, 56, 56), (n, 256, 56, 56)),
        "ragged_rows": ((2048 * n, 300), (2048 * n, 101)),
        "short_rows": ((200_000 * n, 4), (200_000 * n, 1)),
    }
    for name, (a, b) in joined.items():
        inputs = {"a": normal(*a), "b": normal(*b)}
        yield Case(f"Concat_{name}", "y = Concat<axis=1>(a, b)", lambda a, b: torch.cat((a, b), 1), inputs)
    image, matrix = {"x": normal(n, 64, 126, 126)}, {"x": normal(1024 * n, 1200)}
    yield Case(
        "Split",
        "a, b, c = Split<axis=1, num_outputs=3>(x)",
        lambda x: [part.contiguous() for part in x.chunk(3, 1)],
        matrix,
        outputs="float[] a, float[] b, float[] c",
    )
    for operator, (cut, join) in {"SplitToSequence": (1, 0), "ConcatFromSequence": (0, 1)}.items():
        yield Case(
            operator,
            f"s = SplitToSequence<axis={cut}>(x, size) y = ConcatFromSequence<axis={join}>(s)",
            lambda x, cut=cut, join=join: torch.cat(x.split(256 * n, cut), join),
            {"x": normal(1024 * n, 1024) if cut == 0 else normal(1024, 1024 * n)},
            {"size": given(256 * n, "int64")},
        )
    for name, (start, end, step) in {"crop": (3, 120, 1), "strided": (1, 126, 2), "reversed": (-1, -127, -1)}.items():
        yield Case(
            f"Slice_{name}",
            "y = Slice(x, starts, ends, axes, steps)",
            lambda x, a=start, b=end, c=step: x[..., a:b:c].contiguous() if c > 0 else x.flip(3),
            image,
            {"starts": ints(start), "ends": ints(end), "axes": ints(3), "steps": ints(step)},
        )
    for mode, alias in {"constant": "constant", "reflect": "reflect", "edge": "replicate", "wrap": "circular"}.items():
        nodes, pads = f'y = Pad<mode="{mode}">(x, pads)', {"pads": ints(0, 0, 3, 3, 0, 0, 3, 3)}
        yield Case(f"Pad_{mode}", nodes, lambda x, alias=alias: F.pad(x, (3, 3, 3, 3), alias), image, pads)
    nodes = "y = CenterCropPad<axes=[2,3]>(x, s)"
    yield Case("CenterCropPad", nodes, lambda x: F.pad(x, (7, 7, -7, -7)), image, {"s": ints(112, 140)})
    x, wide = {"x": normal(n, 8, 1, 512, 64)}, (n, 8, 4, 512, 64)
    yield Case("Expand", "y = Expand(x, s)", lambda x: x.expand(wide).contiguous(), x, {"s": ints(*wide)})
    yield Case("Tile", "y = Tile(x, r)", lambda x: x.repeat(2, 5), {"x": normal(1024 * n, 100)}, {"r": ints(2, 5)})
    yield Case("Trilu", "y = Trilu(x)", lambda x: x.triu(), {"x": normal(4 * n, 512, 512)})
    nodes = 'y = DepthToSpace<blocksize=2, mode="CRD">(x)'
    yield Case("DepthToSpace", nodes, lambda x: F.pixel_shuffle(x, 2), image)
    yield Case(
        "SpaceToDepth",
        "y = SpaceToDepth<blocksize=2>(x)",
        lambda x: x.view(n, 64, 63, 2, 63, 2).permute(0, 3, 5, 1, 2, 4).reshape(n, 256, 63, 63),
        image,
    )


def reverse_sequences(x: Any, lengths: Any) -> Any:
    steps = torch.arange(len(x), device=x.device)[:, None]
    return x.gather(0, torch.where(steps < lengths, lengths - 1 - steps, steps)[..., None].expand_as(x))


def gathers(n: int) -> Iterator[Case]:
    table = {"x": normal(10000, 256), "i": integers(0, 10000, 4096 * n)}
    yield Case("Gather_rows", "y = Gather(x, i)", lambda x, i: F.embedding(i, x), table)
    matrix = normal(1024 * n, 1000)
    columns = {"x": matrix, "i": integers(0, 1000, 700)}
    yield Case("Gather_columns", "y = Gather<axis=1>(x, i)", lambda x, i: x.index_select(1, i), columns)
    elements = {"x": matrix, "i": integers(0, 1000, 1024 * n, 500)}
    for axis in (0, 1):
        nodes = f"y = GatherElements<axis={axis}>(x, i)"
        yield Case(f"GatherElements_{axis}", nodes, lambda x, i, axis=axis: x.gather(axis, i), elements)
    points = {"x": normal(200, 200, 32), "i": integers(0, 200, 30000 * n, 2)}
    yield Case("GatherND", "y = GatherND(x, i)", lambda x, i: x[i[:, 0], i[:, 1]], points)
    yield Case(
        "OneHot",
        "y = OneHot(i, depth, values)",
        lambda i, values: values.new_zeros(len(i), 1000).scatter_(1, i[:, None], 1),
        {"i": integers(0, 1000, 1024 * n)},
        {"depth": given(1000, "int64"), "values": given([0, 1])},
    )
    padded = {"x": normal(128, 32 * n, 256), "lengths": integers(1, 129, 32 * n)}
    yield Case("ReverseSequence", "y = ReverseSequence(x, lengths)", reverse_sequences, padded)


def resizes(n: int) -> Iterator[Case]:
    features, photo = (n, 64, 64, 64), (n, 3, 720, 1280)
    nearest = 'mode="nearest", coordinate_transformation_mode="asymmetric", nearest_mode="floor"'
    corners = 'mode="linear", coordinate_transformation_mode="align_corners"'
    smooth = 'mode="linear", antialias=1, exclude_outside=1'
    forms: dict[str, tuple[tuple[int, ...], tuple[int, ...], str, dict[str, Any]]] = {
        "nearest_2x": (features, (128, 128), nearest, {"mode": "nearest"}),
        "nearest_down": (photo, (360, 512), nearest, {"mode": "nearest"}),
        "linear_2x": (features, (128, 128), 'mode="linear"', {"mode": "bilinear"}),
        "linear_corners": ((n, 21, 65, 65), (257, 257), corners, {"mode": "bilinear", "align_corners": True}),
        "linear_down": (photo, (384, 640), 'mode="linear"', {"mode": "bilinear"}),
        "antialias": (photo, (224, 224), smooth, {"mode": "bilinear", "antialias": True}),
        "cubic": ((n, 3, 256, 256), (512, 512), 'mode="cubic"', {"mode": "bicubic"}),
        "trilinear": ((n, 16, 16, 32, 32), (32, 64, 64), 'mode="linear"', {"mode": "trilinear"}),
    }
    for name, (shape, size, attributes, options) in forms.items():
        yield Case(
            f"Resize_{name}",
            f'y = Resize<{attributes}>(x, "", "", sizes)',
            lambda x, size=size, options=options: F.interpolate(x, size, **options),
            {"x": normal(*shape)},
            {"sizes": ints(*shape[:2], *size)},
        )
    x, scales = {"x": normal(*features)}, {"s": given([1, 1, 2, 2])}
    yield Case("Upsample", "y = Upsample(x, s)", lambda x: F.interpolate(x, scale_factor=2), x, scales, opset=9)


def regions(count: int, side: float) -> Data:
    """Rows of an image's number, which is 0, and two corners."""

    def make(seed: int) -> Any:
        corner, size = np.random.default_rng(seed).uniform(0, side / 2, (2, count, 2))
        return np.concatenate([np.zeros((count, 1)), corner, corner + size / 2 + 2], 1)

    return Data((count, 5), "float32", make)


def samplers(n: int) -> Iterator[Case]:
    warp = {"x": normal(n, 32, 128, 128), "g": uniform(-1.1, 1.1, n, 128, 128, 2)}
    for mode, alias in {"linear": "bilinear", "cubic": "bicubic"}.items():
        nodes = f'y = GridSample<mode="{mode}">(x, g)'
        yield Case(f"GridSample_{mode}", nodes, lambda x, g, m=alias: F.grid_sample(x, g, m, align_corners=False), warp)
    size = (4 * n, 3, 256, 256)
    nodes, matrices = "y = AffineGrid(t, s)", {"t": normal(4 * n, 2, 3)}
    yield Case("AffineGrid", nodes, lambda t: F.affine_grid(t, size, False), matrices, {"s": ints(*size)})
    pyramid = {"x": normal(1, 256, 50, 50), "r": regions(100 * n, 50)}
    for name, ratio in {"fixed": 2, "adaptive": 0}.items():
        yield Case(
            f"RoiAlign_{name}",
            f"""first, boxes = Split<axis=1>(r, parts) flat = Squeeze(first) image = Cast<to=7>(flat)
                y = RoiAlign<output_height=7, output_width=7, sampling_ratio={ratio}>(x, boxes, image)""",
            lambda x, r, ratio=ratio: vision.roi_align(x, r, 7, 1, ratio, aligned=True),
            pyramid,
            {"parts": ints(1, 4)},
        )
    yield Case("MaxRoiPool", "y = MaxRoiPool<pooled_shape=[7,7]>(x, r)", lambda x, r: vision.roi_pool(x, r, 7), pyramid)


def cases(n: int) -> Iterator[Case]:
    for group in (copies, gathers, resizes, samplers):
        yield from group(n)
