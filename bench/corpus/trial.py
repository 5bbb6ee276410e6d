"""Tries one file in a default session."""

import contextlib
import dataclasses
import enum
import hashlib
import os
import pickle
import re
import tempfile
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

import onnx
import onnxruntime

import atlas
import reference
from exact import is_nearer
from feeds import Feed, Hint, make_feeds
from isolation import Failed, isolated
from reference import WIDE_SPREAD, Outputs
from ties import only_ties_differ

_Value = TypeVar("_Value")


class Verdict(str, enum.Enum):
    MATCH = "match"
    REFUSED = "refused by name"
    WRONG = "wrong"
    CRASH = "crash"
    TIMEOUT = "timeout"
    NOT_TENSORS = "strings or ai.onnx.ml"
    NO_REFERENCE = "not run by ONNX Runtime"


class Grounds(str, enum.Enum):
    """Why outputs count as a match."""

    CLOSE = "close"
    SPREAD = "within the spread"
    WIDE_SPREAD = f"within a spread of over {reference.WIDE_SPREAD}, which shows little"
    TIES = "only ties differ"
    NEARER = "nearer to float64 than ONNX Runtime"


@dataclasses.dataclass
class Result:
    verdict: Verdict
    detail: str = ""
    grounds: Grounds = Grounds.CLOSE
    spread: float = 0
    """The greatest among the outputs that are not close; see reference.py."""
    specialised: bool = False
    """Whether the session compiled during a run."""
    seconds: float = 0
    """The processor time of the session and its compilers."""


def _run_session(path: Path, feeds: list[Feed]) -> tuple[Result, Outputs]:
    warnings.simplefilter("ignore", atlas.ModelWarning)
    with tempfile.TemporaryDirectory() as cache:
        result, outputs = Result(Verdict.MATCH), []
        try:
            session = atlas.Session(path, "cpu", cache=cache)
            compiled = set(Path(cache).glob("*.atlas"))
            outputs = reference.run_feeds(session, feeds)
            result.specialised = set(Path(cache).glob("*.atlas")) != compiled
        except atlas.Error as error:
            names_cause = re.search(r"(node|input|output|weight|dimension) '|unsupported operators|opset", str(error))
            is_orderly = names_cause and error.code in ("compile_error", "invalid_argument")
            result = Result(Verdict.REFUSED if is_orderly else Verdict.CRASH, str(error).replace(f"{path}: ", ""))
    result.seconds = sum(os.times()[:4])
    return result, outputs


def _needs_more_than_tensors(model: onnx.ModelProto) -> bool:
    graphs = list(reference.graphs_of(model.graph))
    types = {value.type.tensor_type.elem_type for graph in graphs for value in (*graph.input, *graph.output)}
    types |= {tensor.data_type for graph in graphs for tensor in graph.initializer}
    return onnx.TensorProto.STRING in types or any(n.domain == "ai.onnx.ml" for graph in graphs for n in graph.node)


def _cached(path: Path, compute: Callable[[], _Value], limit_s: float) -> _Value:
    if not path.exists():
        partial = path.with_suffix(f".{os.getpid()}")
        partial.write_bytes(pickle.dumps(isolated(compute, limit_s)))
        partial.replace(path)
    value: _Value = pickle.loads(path.read_bytes())
    return value


def _hold_to_spreads(result: Result, outputs: Outputs, expected: Outputs, spreads: list[float]) -> bool:
    """Whether all are within them. Describes the first tensor that is not, or else the one with the greatest spread."""
    for index, (found, wanted, spread) in enumerate(zip(outputs, expected, spreads)):
        if reference.is_close(found, wanted):
            continue
        distance = reference.distance(found, wanted)
        is_wrong = distance > reference.SPREAD_FACTOR * spread
        if is_wrong or spread >= result.spread:
            result.spread = spread
            result.detail = f"tensor {index} has an error of {distance:.1e}, and a spread of {spread:.1e}"
        if (found.dtype, found.shape) != (wanted.dtype, wanted.shape):
            result.detail = f"tensor {index} is {found.dtype}{found.shape}, not {wanted.dtype}{wanted.shape}"
        if is_wrong:
            return False
    return True


def try_file(path: Path, hint: Hint, references: Path, limit_s: float) -> Result:
    """`references` is a folder that keeps ONNX Runtime's outputs."""
    contents = path.read_bytes()
    model = onnx.load_from_string(contents)
    method = Path(reference.__file__).read_bytes() + onnxruntime.__version__.encode()
    try:
        feeds = make_feeds(model.graph, hint)
        key = references / hashlib.sha256(contents + pickle.dumps(feeds) + method).hexdigest()
        expected = _cached(key.with_suffix(".outputs"), lambda: reference.run_reference(path, feeds), limit_s)
    except (Failed, TimeoutError) as error:
        return Result(Verdict.NO_REFERENCE, str(error))

    try:
        result, outputs = isolated(lambda: _run_session(path, feeds), limit_s)
    except Failed as error:
        return Result(Verdict.CRASH, str(error))
    except TimeoutError as error:
        return Result(Verdict.TIMEOUT, str(error))
    if result.verdict is Verdict.REFUSED and _needs_more_than_tensors(model):
        result.verdict = Verdict.NOT_TENSORS
    if result.verdict is not Verdict.MATCH:
        return result
    if len(outputs) != len(expected):
        return Result(Verdict.WRONG, f"{len(outputs)} tensors, not {len(expected)}")
    if all(map(reference.is_close, outputs, expected)):
        return result

    spreads = [0.0] * len(expected)
    with contextlib.suppress(Failed, TimeoutError):
        spreads = _cached(key.with_suffix(".spread"), lambda: reference.measure_spread(path, feeds, expected), limit_s)
    is_within = _hold_to_spreads(result, outputs, expected, spreads)
    if is_within and result.spread <= WIDE_SPREAD:
        return dataclasses.replace(result, grounds=Grounds.SPREAD)
    for grounds, holds in (
        (Grounds.TIES, lambda: only_ties_differ(path, feeds, outputs)),
        (Grounds.NEARER, lambda: is_nearer(path, feeds, outputs, expected)),
    ):
        with contextlib.suppress(Failed, TimeoutError):
            if isolated(holds, limit_s):
                return dataclasses.replace(result, grounds=grounds)
    if is_within:
        return dataclasses.replace(result, grounds=Grounds.WIDE_SPREAD)
    return dataclasses.replace(result, verdict=Verdict.WRONG)
