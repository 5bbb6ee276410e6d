"""Whether a quantised model's outputs differ only because of values that lie halfway between two codes.

Such a tie may be too rare for the spread to meet one. So the session also returns all its codes, and ONNX Runtime is
made to go on from those in place of its own. Then no flip can spread: the outputs must be close, and each quantiser
must give the same codes but for a few neighbours.
"""

import copy
from pathlib import Path

import numpy as np
import onnx
from onnx import helper

import atlas
from feeds import Feed
from reference import Outputs, is_close, run_reference

_QUANTISERS = ("QuantizeLinear", "DynamicQuantizeLinear", "QLinear", "QGemm")
_MAX_FLIPPED = 0.01


def _quantisers(graph: onnx.GraphProto) -> list[onnx.NodeProto]:
    outputs = {output.name for output in graph.output}
    return [node for node in graph.node if node.op_type.startswith(_QUANTISERS) and node.output[0] not in outputs]


def _going_on_from(model: onnx.ModelProto, codes: Feed) -> bytes:
    """The model with `codes` as inputs, and with its own codes as further outputs."""
    model = copy.deepcopy(model)
    for node in _quantisers(model.graph):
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
    names, count = [node.output[0] for node in _quantisers(model.graph)], len(model.graph.output)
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
        for ours, theirs in zip(codes.values(), outputs[count:]):
            steps = np.abs(ours.astype(np.float64) - theirs)
            if (steps > 1).any() or np.count_nonzero(steps) > max(_MAX_FLIPPED * steps.size, 1):
                return False
    return all(map(is_close, found, expected))
