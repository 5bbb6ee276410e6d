"""Convolutions and pools, in ONNX's channels-first layout."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from .case import Case, Data, F, ints, normal, vision


class Window(NamedTuple):
    """The same along every spatial axis."""

    image: tuple[int, ...]
    """The channels, and the spatial extents."""
    filters: int
    size: int
    stride: int = 1
    padding: int = 0
    dilation: int = 1
    groups: int = 1

    @property
    def rank(self) -> int:
        return len(self.image) - 1

    def attributes(self) -> str:
        lists = {"kernel_shape": [self.size], "strides": [self.stride], "pads": [self.padding] * 2}
        lists["dilations"] = [self.dilation]
        text = ", ".join(f"{name}={values * self.rank}" for name, values in lists.items())
        return f"{text}, group={self.groups}" if self.filters else text

    def filter_shape(self) -> tuple[int, ...]:
        return (self.filters, self.image[0] // self.groups, *[self.size] * self.rank)

    def convolve(self, x: Any, w: Any, b: Any = None) -> Any:
        return getattr(F, f"conv{self.rank}d")(x, w, b, self.stride, self.padding, self.dilation, self.groups)

    def convolve_transposed(self, x: Any, w: Any, b: Any) -> Any:
        function = getattr(F, f"conv_transpose{self.rank}d")
        return function(x, w, b, self.stride, self.padding, 0, self.groups, self.dilation)


CONVOLUTIONS = {
    "3x3": Window((64, 56, 56), 64, 3, padding=1),
    "3x3_deep": Window((512, 7, 7), 512, 3, padding=1),
    "3x3_strided": Window((64, 56, 56), 128, 3, 2, 1),
    "3x3_dilated": Window((128, 33, 33), 128, 3, padding=6, dilation=6),
    "1x1": Window((256, 56, 56), 64, 1),
    "stem": Window((3, 224, 224), 64, 7, 2, 3),
    "patches": Window((3, 224, 224), 384, 16, 16),
    "grouped": Window((128, 56, 56), 128, 3, padding=1, groups=32),
    "depthwise": Window((144, 56, 56), 144, 3, padding=1, groups=144),
    "depthwise_7x7": Window((96, 56, 56), 96, 7, padding=3, groups=96),
    "few_filters": Window((64, 128, 128), 3, 3, padding=1),
    "blur": Window((1, 512, 512), 1, 5, padding=2),
    "1d": Window((128, 2000), 128, 7, padding=9, dilation=3),
    "1d_stft": Window((1, 48000), 514, 512, 160),
    "1d_depthwise": Window((256, 1000), 256, 31, padding=15, groups=256),
    "3d": Window((32, 8, 28, 28), 32, 3, padding=1),
}
TRANSPOSED = {
    "2x2": Window((128, 32, 32), 64, 2, 2),
    "3x3": Window((128, 32, 32), 64, 3, 2, 1),
    "4x4": Window((128, 32, 32), 64, 4, 2, 1),
    "unit_stride": Window((64, 32, 32), 64, 3, 1, 1),
    "few_filters": Window((64, 64, 64), 3, 4, 2, 1),
    "grouped": Window((128, 32, 32), 128, 4, 2, 1, groups=4),
    "depthwise": Window((64, 64, 64), 64, 4, 2, 1, groups=64),
    "1d": Window((256, 200), 128, 16, 8, 4),
    "1d_ragged": Window((256, 200), 128, 11, 5, 3),
    "3d": Window((32, 8, 16, 16), 16, 3, 2, 1),
}
POOLS = {
    "2x2": Window((64, 112, 112), 0, 2, 2),
    "3x3_strided": Window((64, 112, 112), 0, 3, 2, 1),
    "3x3": Window((192, 35, 35), 0, 3, 1, 1),
    "13x13": Window((256, 20, 20), 0, 13, 1, 6),
    "1d": Window((128, 8000), 0, 4, 4),
    "3d": Window((32, 16, 56, 56), 0, 2, 2),
}


def convolutions(n: int) -> Iterator[Case]:
    for name, window in CONVOLUTIONS.items():
        weights = {"w": normal(*window.filter_shape()), "b": normal(window.filters)}
        nodes = f"y = Conv<{window.attributes()}>(x, w, b)"
        yield Case(f"Conv_{name}", nodes, window.convolve, {"x": normal(n, *window.image)}, weights)
    for name, window in TRANSPOSED.items():
        shape = (window.image[0], window.filters // window.groups, *[window.size] * window.rank)
        weights = {"w": normal(*shape), "b": normal(window.filters)}
        nodes = f"y = ConvTranspose<{window.attributes()}>(x, w, b)"
        yield Case(f"ConvTranspose_{name}", nodes, window.convolve_transposed, {"x": normal(n, *window.image)}, weights)
    yield Case(
        "DeformConv",
        "y = DeformConv<pads=[1,1,1,1]>(x, w, offsets)",
        lambda x, w, offsets: vision.deform_conv2d(x, offsets, w, padding=1),
        {"x": normal(n, 64, 40, 40), "offsets": normal(n, 18, 40, 40)},
        {"w": normal(64, 64, 3, 3)},
        opset=19,
    )
    yield Case(
        "CausalConvWithState",
        "y, state = CausalConvWithState(x, w)",
        lambda x, w: F.conv1d(F.pad(x, (3, 0)), w, groups=1024),
        {"x": normal(n, 1024, 512)},
        {"w": normal(1024, 1, 4)},
        opset=27,
    )
    yield Case(
        "Col2Im_3x3",
        "y = Col2Im<pads=[1,1,1,1]>(x, s, b)",
        lambda x: F.fold(x, 56, 3, padding=1),
        {"x": normal(n, 64 * 9, 56 * 56)},
        {"s": ints(56, 56), "b": ints(3, 3)},
    )


def corners(n: int) -> Data:
    """The offset of the first element of each 2x2 window of [n, 64, 112, 112]."""
    return Data((n, 64, 56, 56), "int64", lambda _: np.arange(n * 64 * 112 * 112).reshape(-1, 112)[::2, ::2])


def pools(n: int) -> Iterator[Case]:
    for name, window in POOLS.items():
        x = {"x": normal(n, *window.image)}
        for operator, kind, extra in (("MaxPool", "max", ""), ("AveragePool", "avg", ", count_include_pad=1")):
            yield Case(
                f"{operator}_{name}",
                f"y = {operator}<{window.attributes()}{extra}>(x)",
                lambda x, k=kind, p=window: getattr(F, f"{k}_pool{p.rank}d")(x, p.size, p.stride, p.padding),
                x,
            )
    x, halves = {"x": normal(n, 64, 112, 112)}, "kernel_shape=[2,2], strides=[2,2]"
    yield Case("LpPool", f"y = LpPool<{halves}>(x)", lambda x: F.lp_pool2d(x, 2, 2), x)
    yield Case(
        "MaxPool_indices",
        f"y, i = MaxPool<{halves}>(x) plane = Mod(i, area)",
        lambda x: F.max_pool2d(x, 2, return_indices=True),
        x,
        {"area": ints(112 * 112)},
        outputs="float[] y, int64[] plane",
    )
    yield Case(
        "MaxUnpool",
        f"y = MaxUnpool<{halves}>(x, i)",
        lambda x, i: x.new_zeros(4 * x.numel()).scatter_(0, i.flatten(), x.flatten()).view(n, 64, 112, 112),
        {"x": normal(n, 64, 56, 56), "i": corners(n)},
    )


def cases(n: int) -> Iterator[Case]:
    yield from convolutions(n)
    yield from pools(n)
