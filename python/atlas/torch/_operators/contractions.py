"""Matrix products and attention."""

from atlas import ops
from atlas._tensor import Tensor
from atlas.torch._operators.call import Call, Value, aten, broadcast, convert, lowers, product, reshape, upcast
from atlas.torch._traced import UnsupportedError


@lowers(aten.mm.default, aten.bmm.default, aten.matmul.default, product="matmul")
def matmul(call: Call, a: Tensor, b: Tensor) -> Tensor:
    if a.shape[-1] == 0:
        return call.full(0, call.shape)
    return ops.matmul(a, b)


@lowers(aten.linear.default, product="matmul")
def linear(call: Call, x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    y = matmul(call, x, weight.mT if weight.ndim == 2 else weight)
    return y if bias is None else y + call.tensor(bias)


def _scaled(call: Call, x: Tensor, factor: Value) -> Tensor:
    if isinstance(factor, int | float) and factor == 1:
        return x
    return convert(upcast(x) * call.tensor(factor, upcast(x).dtype), x.dtype)


@lowers(aten.addmm.default, aten.baddbmm.default, product="matmul")
def add_product(call: Call, bias: Tensor, a: Tensor, b: Tensor, *, beta: Value = 1, alpha: Value = 1) -> Tensor:
    """A factor of 0 hides its term's NaNs."""
    has_product, has_bias = (not isinstance(factor, int | float) or factor != 0 for factor in (alpha, beta))
    y = _scaled(call, matmul(call, a, b), alpha) if has_product else call.full(0, call.shape)
    return y + _scaled(call, call.tensor(bias), beta) if has_bias else y


@lowers(aten.scaled_dot_product_attention.default, product="matmul")
def attention(
    call: Call,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Tensor:
    if dropout_p > 0:
        raise UnsupportedError("its dropout draws from PyTorch's generator")
    if key.shape[-2] == 0:
        return call.full(0, call.shape)
    *batch, heads = call.shape[:-2] or (1,)

    def in_heads(x: Tensor, may_repeat: bool) -> Tensor:
        """As [batch, heads, rows, columns]. Where it `may_repeat`, the first two may be 1."""
        x = reshape(x, (*[1] * (len(batch) + 3 - x.ndim), *x.shape))
        if not (may_repeat and product(x.shape[:-3]) == 1):
            x = broadcast(x, (*batch, *x.shape[-3:]))
        x = reshape(x, (product(x.shape[:-3]), *x.shape[-3:]))
        return broadcast(x, (x.shape[0], heads, *x.shape[2:])) if x.shape[1] == 1 and not may_repeat else x

    if mask is not None:
        mask = reshape(mask, (*[1] * (2 - mask.ndim), *mask.shape))
        mask = in_heads(broadcast(mask, (*mask.shape[:-1], key.shape[-2])), may_repeat=True)
    query, key, value = (in_heads(x, may_repeat=False) for x in (query, key, value))
    if scale is not None and query.dtype == "float64":  # The option has only the digits of a float32.
        query, scale = query * scale, 1.0
    return reshape(query.op("Attention", key, value, mask, is_causal=is_causal, scale=scale), call.shape)
