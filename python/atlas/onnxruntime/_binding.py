"""IOBinding: a run's inputs and outputs, placed beforehand."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from atlas.onnxruntime import _tensors, _types
from atlas.onnxruntime._options import RunOptions
from atlas.onnxruntime._tensors import Array, Tensor
from atlas.onnxruntime._value import OrtValue, raising_runtime_errors, to_tensor

if TYPE_CHECKING:
    from atlas.onnxruntime._session import InferenceSession


class IOBinding:
    """The caller's memory is used where it lies, and is read or written by each run."""

    def __init__(self, session: "InferenceSession") -> None:
        self._session = session
        self._inputs: dict[str, Tensor] = {}
        self._targets: dict[str, Tensor | str] = {}
        """For each output, the tensor to write, or the device on which each run makes a new one."""
        self._results: dict[str, Tensor] = {}

    def bind_cpu_input(self, name: str, arr_on_cpu: Any) -> None:
        if name not in self._session._feedable:
            raise RuntimeError(f"the model has no input {name!r}; it has: {', '.join(self._session._feedable)}")
        self._inputs[name] = to_tensor(arr_on_cpu, self._session._feedable[name])

    def bind_ortvalue_input(self, name: str, ortvalue: OrtValue) -> None:
        self.bind_cpu_input(name, ortvalue)

    def bind_input(
        self, name: str, device_type: str, device_id: int, element_type: Any, shape: Sequence[int], buffer_ptr: int
    ) -> None:
        self.bind_ortvalue_input(name, _borrow(device_type, device_id, element_type, shape, buffer_ptr))

    def bind_output(
        self,
        name: str,
        device_type: str = "cpu",
        device_id: int = 0,
        element_type: Any = None,
        shape: Sequence[int] | None = None,
        buffer_ptr: int | None = None,
    ) -> None:
        if buffer_ptr is None:
            self._targets[name] = _tensors.device_name(device_type, device_id)
            self._results.pop(name, None)
        elif element_type is None or shape is None:
            raise ValueError("an output that has a buffer_ptr needs an element_type and a shape")
        else:
            self.bind_ortvalue_output(name, _borrow(device_type, device_id, element_type, shape, buffer_ptr))

    def bind_ortvalue_output(self, name: str, ortvalue: OrtValue) -> None:
        self._targets[name] = self._results[name] = ortvalue._tensor

    def clear_binding_inputs(self) -> None:
        self._inputs.clear()

    def clear_binding_outputs(self) -> None:
        self._targets.clear()
        self._results.clear()

    @raising_runtime_errors()
    def synchronize_inputs(self) -> None:
        """Waits for all work on the session's GPU. A run follows only that of its own stream by itself."""
        if (device := self._session._engine.device) != "cpu":
            _tensors.wait_for_gpu(device)

    def synchronize_outputs(self) -> None:
        """A run has finished when it returns."""

    def get_outputs(self) -> list[OrtValue]:
        """In the order in which they were bound."""
        if missing := self._targets.keys() - self._results.keys():
            raise RuntimeError(f"output {min(missing)!r} has no value until a run gives it one")
        return [OrtValue(self._results[name]) for name in self._targets]

    def copy_outputs_to_cpu(self) -> list[Array]:
        return [value.numpy().copy() if value.device_name() == "cpu" else value.numpy() for value in self.get_outputs()]

    @raising_runtime_errors()
    def _run(self, session: "InferenceSession", run_options: RunOptions | None) -> None:
        if not self._targets:
            raise RuntimeError("no output is bound")
        self._results = session._engine.run_into(self._targets, self._inputs, run_options)


@raising_runtime_errors()
def _borrow(device_type: str, device_id: int, element_type: Any, shape: Sequence[int], address: int) -> OrtValue:
    device = _tensors.device_name(device_type, device_id)
    return OrtValue(_tensors.at_address(device, address, shape, _types.element_type(element_type)))
