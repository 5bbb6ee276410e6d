"""Convolutions and pools."""

import math
from collections.abc import Callable, Sequence

from atlas import ops
from atlas._sizes import Extent
from atlas._tensor import Tensor
from atlas.torch._operators.call import Call, aten, cast, fixed, lowers, product, replaced, reshape, take, upcast
from atlas.torch._traced import UnsupportedError

Numbers = Sequence[Extent] | int


def _for_each_axis(numbers: Numbers, rank: int) -> list[int]:
    """One number stands for all."""
    given = [fixed(number, "its window") for number in ([numbers] if isinstance(numbers, int) else numbers)]
    return given * rank if len(given) == 1 else given


@lowers(aten.convolution.default, product="conv")
def convolution(
    call: Call,
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    stride: Numbers,
    padding: Numbers,
    dilation: Numbers,
    transposed: bool,
    output_padding: Numbers,
    groups: Extent,
) -> Tensor:
    rank = weight.ndim - 2
    return x.op(
        "ConvTranspose" if transposed else "Conv",
        weight,
        None if bias is None else call.tensor(bias),
        strides=_for_each_axis(stride, rank),
        pads=_for_each_axis(padding, rank) * 2,
        dilations=_for_each_axis(dilation, rank),
        output_padding=_for_each_axis(output_padding, rank) if transposed else None,
        group=groups,
    )


@lowers(aten.col2im.default)
def col2im(
    call: Call, x: Tensor, size: Sequence[Extent], kernel: Numbers, dilation: Numbers, padding: Numbers, stride: Numbers
) -> Tensor:
    image = reshape(x, (*[1] * (3 - x.ndim), *x.shape)).op(
        "Col2Im",
        image_shape=call.shape[-2:],
        block_shape=_for_each_axis(kernel, 2),
        dilations=_for_each_axis(dilation, 2),
        pads=_for_each_axis(padding, 2) * 2,
        strides=_for_each_axis(stride, 2),
    )
    return reshape(image, call.shape)


# Pools. Their batch axis is optional.


def _batched(x: Tensor, rank: int) -> Tensor:
    return reshape(x, (*[1] * (rank + 2 - x.ndim), *x.shape))


def _window(rank: int, kernel: Numbers, stride: Numbers, padding: Numbers, ceil_mode: bool) -> dict[str, object]:
    return {
        "kernel_shape": _for_each_axis(kernel, rank),
        "strides": _for_each_axis(stride or kernel, rank),
        "pads": _for_each_axis(padding, rank) * 2,
        "ceil_mode": ceil_mode,
    }


def _max_pool(rank: int) -> Callable[..., list[Tensor]]:
    def lower(
        call: Call,
        x: Tensor,
        kernel: Numbers,
        stride: Numbers = (),
        padding: Numbers = 0,
        dilation: Numbers = 1,
        ceil_mode: bool = False,
    ) -> list[Tensor]:
        window = _window(rank, kernel, stride, padding, ceil_mode) | {"dilations": _for_each_axis(dilation, rank)}
        peaks, *offsets = call.graph.apply("MaxPool", _batched(x, rank), **window, outputs=1 + call.needs(1))
        return [reshape(y, call.shape) for y in (peaks, *(y % product(x.shape[-rank:]) for y in offsets))]

    return lower


def _average_pool(rank: int) -> Callable[..., Tensor]:
    def lower(
        call: Call,
        x: Tensor,
        kernel: Numbers,
        stride: Numbers = (),
        padding: Numbers = 0,
        ceil_mode: bool = False,
        count_include_pad: bool = True,
        divisor: int | None = None,
    ) -> Tensor:
        if "float" not in x.dtype:
            raise UnsupportedError("ATLAS averages only floats")
        x, window = _batched(x, rank), _window(rank, kernel, stride, padding, ceil_mode)
        if divisor is None:
            return reshape(x.op("AveragePool", **window, count_include_pad=count_include_pad), call.shape)
        # With enough padding, every window counts as whole.
        sizes, strides, before = (_for_each_axis(numbers, rank) for numbers in (kernel, stride or kernel, padding))
        after = [
            max(fixed((count - 1) * step + size - extent - low, "the last window's padding"), 0)
            for count, step, size, extent, low in zip(call.shape[-rank:], strides, sizes, x.shape[2:], before)
        ]
        window |= {"pads": before + after, "ceil_mode": False}
        means = upcast(x).op("AveragePool", **window, count_include_pad=True)
        return reshape(means * (math.prod(sizes) / divisor), call.shape)

    return lower


def _adaptive_windows(call: Call, x: Tensor, axis: int, count: Extent) -> tuple[Tensor, Tensor]:
    """`x` with the axes [count, taps] in place of `axis`, and which of the taps are within their windows."""
    extent, window = x.shape[axis], call.positions(count, 0, 2)
    places = window * extent // count + call.positions(extent // count + 2)
    is_inside = places * count < (window + 1) * extent
    return take(x, axis, places), reshape(is_inside, (*places.shape, *[1] * (x.ndim - axis - 1)))


def _even_windows(x: Tensor, counts: Sequence[Extent]) -> list[int] | None:
    """The size of the windows, if they tile `x`."""
    pairs = zip(x.shape[-len(counts) :], counts)
    sizes = [a // b for a, b in pairs if isinstance(a, int) and isinstance(b, int) and a % b == 0]
    return sizes if len(sizes) == len(counts) else None


@lowers(aten._adaptive_avg_pool2d.default, aten._adaptive_avg_pool3d.default)
def adaptive_average_pool(call: Call, x: Tensor, counts: Sequence[Extent]) -> Tensor:
    if sizes := _even_windows(x, counts):
        return _average_pool(len(sizes))(call, x, sizes)
    x = upcast(x)
    for axis, count in enumerate(counts, x.ndim - len(counts)):
        taps, is_inside = _adaptive_windows(call, x, axis, count)
        x = ops.where(is_inside, taps, 0).sum(axis + 1) / cast(is_inside, x.dtype).sum(1)
    return x


@lowers(aten.adaptive_max_pool2d.default, aten.adaptive_max_pool3d.default)
def adaptive_max_pool(call: Call, x: Tensor, counts: Sequence[Extent]) -> list[Tensor]:
    if sizes := _even_windows(x, counts):
        return _max_pool(len(sizes))(call, x, sizes)
    if call.needs(1):
        raise UnsupportedError("ATLAS gives the indices only of windows that tile the input")
    for axis, count in enumerate(counts, x.ndim - len(counts)):
        taps, is_inside = _adaptive_windows(call, x, axis, count)
        x = reshape(ops.where(is_inside, taps, -math.inf).max(axis + 1), replaced(x.shape, axis, count))
    return [x]


for _rank in (2, 3):
    lowers(getattr(aten, f"max_pool{_rank}d_with_indices").default)(_max_pool(_rank))
    lowers(getattr(aten, f"avg_pool{_rank}d").default)(_average_pool(_rank))
