"""ONNX's backend interface, in strict fp32. It needs the `onnx` package.

    import atlas.backend
    outputs = atlas.backend.prepare(model, "CUDA").run(inputs)

A prepared model is an atlas.Session, which compiles again where an input's value decides a shape or an axis.
"""

import re
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

import numpy as np
import onnx
from onnx.backend import base

from atlas._errors import Error
from atlas._session import Session

_NEWEST_OPSET = 27


def _device_name(device: str) -> str:
    if not re.fullmatch(r"CPU|CUDA(:\d+)?", device):
        raise Error(f"the device must be 'CPU', 'CUDA' or 'CUDA:N', not {device!r}")
    return device.lower()


class BackendRep(base.BackendRep):
    # The driver closes a GPU when its last session goes, and takes up to a second to open it again.
    _last_on_gpu: ClassVar[dict[str, Session]] = {}

    def __init__(self, model: onnx.ModelProto, device: str, options: Mapping[str, Any]) -> None:
        keywords: dict[str, Any] = {"precision": "fp32", **options}
        self._session = Session(model, _device_name(device), **keywords)
        self._inputs = [tensor.name for tensor in self._session.get_inputs()]
        self._outputs = base.namedtupledict("Outputs", [tensor.name for tensor in self._session.get_outputs()])

    def run(self, inputs: Any, **kwargs: Any) -> tuple[Any, ...]:
        """`inputs` are a dict by name, a list in the graph's order, or one array."""
        if not isinstance(inputs, Mapping):
            listed = inputs if isinstance(inputs, Sequence) else [inputs]
            if len(listed) != len(self._inputs):
                raise Error(f"the model has {len(self._inputs)} inputs, not {len(listed)}")
            inputs = dict(zip(self._inputs, listed))
        outputs: tuple[Any, ...] = self._outputs(*self._session.run(None, inputs))
        if self._session.device != "cpu":
            self._last_on_gpu[self._session.device] = self._session
        return outputs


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
