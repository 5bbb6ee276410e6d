"""Whether outputs differ only because of values that lie on a step of the model's, where rounding picks the side.

A quantiser's input may lie halfway between two codes. A Fourier transform's bin may be nothing but rounding error,
whose angle the model takes. The spread may miss either. So the session also returns all its codes and spectra, and ONNX
Runtime is made to go on from those in place of its own. Then no flip can spread: the outputs must be close, each
quantiser must give the same codes but for a few neighbours, and each spectrum must be close or within its own spread.
"""

import copy
import tempfile
from pathlib import Path

import numpy as np
import onnx
from onnx import helper

import atlas
from feeds import Array, Feed
from reference import SPREAD_FACTOR, WIDE_SPREAD, Outputs, distance, is_close, measure_spread, run_reference

_QUANTISERS = ("QuantizeLinear", "DynamicQuantizeLinear", "QLinear", "QGemm")
_TRANSFORMS = ("DFT", "STFT")
_MAX_FLIPPED = 0.01


def _cuts(graph: onnx.GraphProto) -> list[onnx.NodeProto]:
    outputs = {output.name for output in graph.output}
    kinds = _QUANTISERS + _TRANSFORMS
    return [node for node in graph.node if node.op_type.startswith(kinds) and node.output[0] not in outputs]


def _agree(ours: Array, theirs: Array, spread: float) -> bool:
    if ours.dtype.kind == "f":
        return is_close(ours, theirs) or distance(ours, theirs) <= SPREAD_FACTOR * min(spread, WIDE_SPREAD)
    steps = np.abs(ours.astype(np.float64) - theirs)
    return bool((steps <= 1).all() and np.count_nonzero(steps) <= max(_MAX_FLIPPED * steps.size, 1))


def _spreads_of(exposed: onnx.ModelProto, feed: Feed) -> list[float]:
    with tempfile.TemporaryDirectory() as folder:
        onnx.save(exposed, path := Path(folder, "exposed.onnx"))
        return measure_spread(path, [feed], run_reference(path, [feed]))


def _going_on_from(model: onnx.ModelProto, codes: Feed) -> bytes:
    """The model with `codes` as inputs, and with its own as further outputs. Spectra count as codes."""
    model = copy.deepcopy(model)
    for node in _cuts(model.graph):
        name = node.output[0]
        node.output[0] += "/own"
        model.graph.output.add(name=node.output[0])
        model.graph.input.append(
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(codes[name].dtype), None)
        )
    return bytes(model.SerializeToString())


def only_ties_differ(path: Path, feeds: list[Feed], found: Outputs) -> bool:
    """`found` is what a session gave for the file as it is."""
    model = onnx.load(path)
    names, count = [node.output[0] for node in _cuts(model.graph)], len(model.graph.output)
    if not names:
        return False
    exposed = copy.deepcopy(model)
    exposed.graph.output.extend(map(helper.make_empty_tensor_value_info, names))
    session = atlas.Session(exposed, "cpu", cache=False)

    expected: Outputs = []
    for feed in feeds:
        codes = dict(zip(names, session.run(names, feed)))
        outputs = run_reference(_going_on_from(model, codes), [feed | codes], optimize=False)
        expected += outputs[:count]
        has_spectra = any(values.dtype.kind == "f" for values in codes.values())
        spreads = _spreads_of(exposed, feed)[count:] if has_spectra else [0.0] * len(names)
        if not all(map(_agree, codes.values(), outputs[count:], spreads)):
            return False
    return all(map(is_close, found, expected))
