"""Amounts of memory, as users write and read them."""

import decimal
import math
import numbers
import re

from atlas import _native
from atlas._errors import Error

# The driver needs the rest, for code and graphs.
_SHARE_OF_FREE = 0.9
_POWERS = {"k": 1, "m": 2, "g": 3, "t": 4}


def parse(amount: object) -> int | None:
    """Bytes, or None for "auto". As in `atlas-run`, "6G" is 6 GiB; "6GB" is 6e9 bytes."""
    if isinstance(amount, str):
        if amount == "auto":
            return None
        if match := re.fullmatch(r"\s*(\d+\.?\d*|\.\d+)\s*(?:([kmgt])(ib|b)?|b)?\s*", amount.lower()):
            unit = (1000 if match[3] == "b" else 1024) ** _POWERS.get(match[2], 0)
            return int(decimal.Decimal(match[1]) * unit)
    elif isinstance(amount, numbers.Real) and not isinstance(amount, bool):
        if (size := float(amount)) >= 0 and size.is_integer():
            return int(size)
    raise Error(f'gpu_memory must be "auto", a number of bytes, or a size such as "2.5GB" or "512MiB"; not {amount!r}')


def spell(size: int) -> str:
    """Rounded up, so that a need can be given back as a budget."""
    for unit, name in ((10**9, "GB"), (10**6, "MB"), (10**3, "kB")):
        if size >= unit:
            return f"{math.ceil(size * 100 / unit) / 100:g} {name}"
    return f"{size} B"


def available(device: str, budget: int | None, held: int) -> tuple[int, str]:
    """The bytes that a sampler may use, which holds `held` now, and what decides that."""
    usage = _native.memory_usage(device)
    bounds = [(max(usage.limit_bytes - max(usage.used_bytes - held, 0), 0), "what atlas.set_memory_limit leaves")]
    if budget is None:
        free = _native.device_properties(device).free_bytes + usage.idle_bytes + held
        bounds.append((int(free * _SHARE_OF_FREE), f"the memory that is free on {device}"))
    else:
        bounds.append((budget, "gpu_memory"))
    return min(bounds)
