"""ONNX's backend interface, in strict fp32. It needs the `onnx` package.

    import atlas.backend
    outputs = atlas.backend.prepare(model, "CUDA").run(inputs)

A model is compiled when it is first run, for the shapes of those inputs, and again for other shapes. An input whose
value decides a shape or an axis is frozen likewise.
"""

import collections
import re
from collections.abc import Hashable, Mapping, Sequence
from typing import Any, ClassVar

import numpy as np
import onnx
from onnx.backend import base

from atlas._errors import Error
from atlas._session import Session

_Array = np.ndarray[Any, Any]
_KEPT_SESSIONS = 8
_NEWEST_OPSET = 27
_ASKS_TO_BIND = re.compile(r"note: freeze the input '(.*?)' with --bind \1=FILE", re.DOTALL)


def _device_name(device: str) -> str:
    if not re.fullmatch(r"CPU|CUDA(:\d+)?", device):
        raise Error(f"the device must be 'CPU', 'CUDA' or 'CUDA:N', not {device!r}")
    return device.lower()


class BackendRep(base.BackendRep):
    """A model, and its sessions for the inputs that it has lately been given."""

    # The driver closes a GPU when its last session goes, and takes up to a second to open it again.
    _last_on_gpu: ClassVar[dict[str, Session]] = {}

    def __init__(self, model: onnx.ModelProto, device: str, options: Mapping[str, Any]) -> None:
        weights = {tensor.name for tensor in model.graph.initializer}
        self._model = model.SerializeToString()
        self._device = _device_name(device)
        self._options = {"precision": "fp32", **options}
        self._inputs = [value.name for value in model.graph.input if value.name not in weights]
        self._outputs = base.namedtupledict("Outputs", [value.name for value in model.graph.output])
        self._frozen = weights & {value.name for value in model.graph.input}
        self._sessions: collections.OrderedDict[Hashable, Session] = collections.OrderedDict()

    def run(self, inputs: Any, **kwargs: Any) -> tuple[Any, ...]:
        """`inputs` are a dict by name, a list in the graph's order, or one array."""
        feed = self._name_inputs(inputs)
        session = self._session_for(feed)
        if session.device != "cpu":
            self._last_on_gpu[session.device] = session
        values = session.run(None, {name: array for name, array in feed.items() if name not in self._frozen})
        outputs: tuple[Any, ...] = self._outputs(*values)
        return outputs

    def _name_inputs(self, inputs: Any) -> dict[str, _Array]:
        if not isinstance(inputs, Mapping):
            listed = inputs if isinstance(inputs, Sequence) else [inputs]
            if len(listed) != len(self._inputs):
                raise Error(f"the model has {len(self._inputs)} inputs, not {len(listed)}")
            inputs = dict(zip(self._inputs, listed))
        if missing := [name for name in self._inputs if name not in inputs]:
            raise Error(f"these inputs are missing: {', '.join(map(repr, missing))}")
        return {name: np.asarray(array) for name, array in inputs.items()}

    def _session_for(self, feed: Mapping[str, _Array]) -> Session:
        frozen = {name: array for name, array in feed.items() if name in self._frozen}
        shapes = {name: array.shape for name, array in feed.items()}
        key = frozenset((name, shapes[name], frozen[name].tobytes() if name in frozen else None) for name in feed)
        if key not in self._sessions:
            try:
                ranked = {name: shape for name, shape in shapes.items() if shape}
                self._sessions[key] = Session(self._model, self._device, shapes=ranked, bind=frozen, **self._options)
            except Error as error:
                if not (wanted := (feed.keys() & _ASKS_TO_BIND.findall(str(error))) - self._frozen):
                    raise
                self._frozen |= wanted
                return self._session_for(feed)
        self._sessions.move_to_end(key)
        if len(self._sessions) > _KEPT_SESSIONS:
            self._sessions.popitem(last=False)
        return self._sessions[key]


class Backend(base.Backend):
    @classmethod
    def prepare(cls, model: onnx.ModelProto, device: str = "CPU", **kwargs: Any) -> BackendRep:
        """The keywords are those of Session."""
        return BackendRep(model, device, kwargs)

    @classmethod
    def run_node(
        cls,
        node: onnx.NodeProto,
        inputs: Any,
        device: str = "CPU",
        outputs_info: Sequence[tuple[np.dtype[Any], tuple[int, ...]]] | None = None,
        **kwargs: Any,
    ) -> tuple[Any, ...]:
        """`opset_version` picks the opset, and is otherwise the newest that both `onnx` and the compiler know."""
        newest = min(onnx.defs.onnx_opset_version(), _NEWEST_OPSET)
        opset = onnx.helper.make_opsetid("", kwargs.pop("opset_version", newest))
        feed = {name: np.asarray(array) for name, array in zip(filter(None, node.input), inputs, strict=True)}
        declared = [
            onnx.helper.make_tensor_value_info(name, onnx.helper.np_dtype_to_tensor_dtype(array.dtype), array.shape)
            for name, array in feed.items()
        ]
        results = [onnx.helper.make_empty_tensor_value_info(name) for name in node.output if name]
        model = onnx.helper.make_model(onnx.helper.make_graph([node], "node", declared, results), opset_imports=[opset])
        return cls.prepare(model, device, **kwargs).run(feed)

    @classmethod
    def supports_device(cls, device: str) -> bool:
        try:
            cls.run_node(onnx.helper.make_node("Identity", ["x"], ["y"]), [np.float32(0)], device)
        except Error:
            return False
        return True


is_compatible = Backend.is_compatible
prepare = Backend.prepare
run_model = Backend.run_model
run_node = Backend.run_node
supports_device = Backend.supports_device
