"""What belongs to the whole process, and to no one session."""

import dataclasses
import operator
from collections.abc import Mapping, Sequence
from typing import TypedDict

import atlas

API_VERSION = "1.26.0"
"""The release of ONNX Runtime whose behaviour this package follows."""

WARNING_SEVERITY = 2


class AtlasOptions(TypedDict, total=False):
    """Those of atlas.CompileOptions that leave a model's inputs and outputs as they are."""

    precision: str | None
    keep_fp32: str | Sequence[str] | None
    dims: Mapping[str, int | str | tuple[int, int]] | None
    custom_ops: Sequence[atlas.CustomOp | str] | None
    flags: Sequence[str] | None


@dataclasses.dataclass
class _Defaults:
    log_severity: int = WARNING_SEVERITY
    seed: int | None = None
    options: AtlasOptions = dataclasses.field(default_factory=AtlasOptions)


defaults = _Defaults()
"""For the sessions that are made from now on."""


def get_version_string() -> str:
    return API_VERSION


def get_build_info() -> str:
    return f"ATLAS {atlas.__version__}, with the API of ONNX Runtime {API_VERSION}"


def set_seed(seed: int) -> None:
    """Makes later sessions draw the same random numbers in every process."""
    defaults.seed = operator.index(seed)


def set_default_logger_severity(severity: int) -> None:
    """From 3 up, sessions give no warnings."""
    if severity not in range(5):
        raise RuntimeError(f"the severity must be from 0 (verbose) to 4 (fatal), not {severity!r}")
    defaults.log_severity = severity


def set_default_logger_verbosity(verbosity: int) -> None:
    """ATLAS has no verbose log."""


def enable_telemetry_events() -> None:
    """ATLAS has no telemetry."""


def disable_telemetry_events() -> None:
    """ATLAS has no telemetry."""


def preload_dlls(cuda: bool = True, cudnn: bool = True, msvc: bool = True, directory: str | None = None) -> None:
    """ATLAS needs none of those libraries."""
