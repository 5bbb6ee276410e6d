"""Interpolation and grid sampling."""

from collections.abc import Callable, Sequence

from atlas import ops
from atlas._sizes import Extent
from atlas._tensor import Tensor
from atlas.torch._operators.call import Call, along, aten, cast, lowers, take, upcast
from atlas.torch._traced import UnsupportedError

Sizes = Sequence[Extent] | None
Scales = Sequence[float] | None


def _step(call: Call, x: Tensor, axis: int, scales: Scales, dtype: str) -> Tensor:
    """The distance in `x` between two results, rounded as PyTorch rounds it."""
    if scales:
        return call.tensor(1 / scales[axis - 2], dtype)
    return call.tensor(x.shape[axis], dtype) / call.tensor(call.shape[axis], dtype)


def _follows_sizes(call: Call, x: Tensor, scales: Scales) -> bool:
    """Whether the scales, if there are any, are the ratios of the sizes."""
    ratios = [float(scale).as_integer_ratio() for scale in scales or () if isinstance(scale, int | float)]
    return len(ratios) == len(scales or ()) and all(
        max(up, down) <= 1 << 20 and extent * up == count * down
        for (up, down), extent, count in zip(ratios, x.shape[2:], call.shape[2:])
    )


def _nearest(offset: float) -> Callable[[Call, Tensor, Sizes, Scales], Tensor]:
    def lower(call: Call, x: Tensor, _: Sizes, scales: Scales) -> Tensor:
        # Powers of two are exact in floats, so those need no gather.
        factors = [
            next((factor for factor in (1, 2, 4, 8, 16, 32) if extent * factor == count), None)
            for extent, count in zip(x.shape, call.shape)
        ]
        if None not in factors and _follows_sizes(call, x, scales):
            options = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
            return x.op("Resize", scales=factors, mode="nearest", **options)
        for axis in range(2, x.ndim):
            if scales and factors[axis] in (1, 2) and scales[axis - 2] != factors[axis]:
                raise UnsupportedError("PyTorch's kernels disagree on a scale that is not the ratio of the sizes")
            centres = cast(call.positions(call.shape[axis]), "float32") + offset
            places = cast(centres * _step(call, x, axis, scales, "float32"), "int64")
            x = take(x, axis, ops.minimum(places, x.shape[axis] - 1))
        return x

    return lower


def _resize(call: Call, x: Tensor, align_corners: bool, scales: Scales, **options: object) -> Tensor:
    if "float" not in x.dtype:
        raise UnsupportedError("ATLAS interpolates only floats")
    if not align_corners and not _follows_sizes(call, x, scales):
        raise UnsupportedError("its scales are not the ratios of its sizes")
    mode = "align_corners" if align_corners else "half_pixel"
    return x.op("Resize", sizes=call.shape[2:], axes=range(2, x.ndim), coordinate_transformation_mode=mode, **options)


@lowers(aten.upsample_linear1d.vec, aten.upsample_bilinear2d.vec, aten.upsample_trilinear3d.vec)
def linear(call: Call, x: Tensor, _: Sizes, align_corners: bool, scales: Scales) -> Tensor:
    if align_corners or _follows_sizes(call, x, scales) or "float" not in x.dtype:
        return _resize(call, x, align_corners, scales, mode="linear")
    x = upcast(x)
    for axis in range(2, x.ndim):
        extent, count = x.shape[axis], call.shape[axis]
        if extent == count:
            continue
        centres = cast(call.positions(count), x.dtype) + 0.5
        places = ops.maximum(centres * _step(call, x, axis, scales, x.dtype) - 0.5, 0)
        below = ops.minimum(cast(places, "int64"), extent - 1)
        share = along(places - cast(below, x.dtype), axis, x.ndim)
        x = take(x, axis, below) * (1 - share) + take(x, axis, ops.minimum(below + 1, extent - 1)) * share
    return x


@lowers(aten.upsample_bicubic2d.vec)
def cubic(call: Call, x: Tensor, _: Sizes, align_corners: bool, scales: Scales) -> Tensor:
    return _resize(call, x, align_corners, scales, mode="cubic")


def _antialiased(mode: str) -> Callable[[Call, Tensor, Sizes, bool, Scales], Tensor]:
    def lower(call: Call, x: Tensor, _: Sizes, align_corners: bool, scales: Scales) -> Tensor:
        if align_corners:
            raise UnsupportedError("ATLAS does not antialias with aligned corners")
        return _resize(call, x, False, scales, mode=mode, antialias=True, exclude_outside=True, cubic_coeff_a=-0.5)

    return lower


lowers(aten._upsample_bilinear2d_aa.vec)(_antialiased("linear"))
lowers(aten._upsample_bicubic2d_aa.vec)(_antialiased("cubic"))
for _rank in (1, 2, 3):
    lowers(getattr(aten, f"upsample_nearest{_rank}d").vec)(_nearest(0.0))
    lowers(getattr(aten, f"_upsample_nearest_exact{_rank}d").vec)(_nearest(0.5))


@lowers(aten.grid_sampler.default, aten.grid_sampler_2d.default, aten.grid_sampler_3d.default)
def grid_sample(call: Call, x: Tensor, grid: Tensor, interpolation: int, padding: int, align_corners: bool) -> Tensor:
    mode, padding_mode = ("linear", "nearest", "cubic")[interpolation], ("zeros", "border", "reflection")[padding]
    return x.op("GridSample", grid, mode=mode, padding_mode=padding_mode, align_corners=align_corners)
