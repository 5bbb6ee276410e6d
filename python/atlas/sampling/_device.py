"""What a sampler has on its device: some programs with their weights, and one block that all buffers are cut from.

All work goes to the default stream, in order, so stages can take turns at the block and no run is waited for.
"""

from __future__ import annotations

import contextlib
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from atlas import _arrays, _native
from atlas._errors import Error
from atlas._locks import ProcessLock
from atlas.sampling._pipeline import Array, Pipeline, Program, Spec
from atlas.sampling._stages import UPDATE, Call, Stage
from atlas.sampling._weights import Weights

_ALIGNMENT = 256
_STREAM = 0
# New weights pass through the device's memory on their way, so they go a little at a time.
_CHUNK_BYTES = 32 << 20
_DLPACK_CPU, _DLPACK_CUDA = 1, 2
# ONNX's number, and DLPack's code and bits.
_TYPES = {
    "float32": (1, (2, 32)),
    "uint8": (2, (1, 8)),
    "int64": (7, (0, 64)),
    "float16": (10, (2, 16)),
    "uint64": (13, (1, 64)),
    "bfloat16": (16, (4, 16)),
}


def _aligned(size: int) -> int:
    return -(-size // _ALIGNMENT) * _ALIGNMENT


@contextlib.contextmanager
def _naming(code: str) -> Iterator[None]:
    try:
        yield
    except Error as error:
        raise Error(f"the program '{code}': {error}", error.code) from None


class Footprint(NamedTuple):
    """The bytes that a stage needs."""

    programs: Mapping[Program, int]
    block: int
    """For its buffers and its workspace."""
    loading: int
    """For a moment, while a program is loaded. There is no block then."""

    def total(self, others: Mapping[Program, int] | None = None) -> int:
        return sum({**(others or {}), **self.programs}.values()) + max(self.block, self.loading)


class _Buffer(NamedTuple):
    address: int
    spec: Spec


class _Buffers(_arrays.Library):
    def export(self, value: Any, port: _native.Port, device: str, stream: int) -> object:
        place = (_DLPACK_CPU, 0) if device == "cpu" else (_DLPACK_CUDA, int(device.removeprefix("cuda:")))
        return _native.to_dlpack(value.address, value.spec.shape, _TYPES[value.spec.dtype][1], place, self)


_BUFFERS = _Buffers()


class _Loaded(NamedTuple):
    model: _native.Model
    context: _native.ContextPool
    values: dict[str, Array]
    """The arrays that its parameters were last set from."""


class Device:
    """For one thread at a time."""

    def __init__(self, name: str, pipeline: Pipeline, weights: Weights, threads: int) -> None:
        self.name, self._pipeline, self._weights, self._threads = name, pipeline, weights, threads
        self._forecasts: dict[object, _native.MemoryForecast] = {}
        self._chunk_bytes: dict[Program, int] = {}
        self._loaded: dict[Program, _Loaded] = {}
        self._program_bytes: dict[Program, int] = {}
        self._memory: _native.DeviceMemory | None = None
        self._address = self._size = 0
        self._calls: dict[str, Call] = {}
        self._buffers: dict[str, _Buffer] = {}

    @property
    def held_bytes(self) -> int:
        return self._size + sum(self._program_bytes.get(program, 0) for program in self._loaded)

    def open(self) -> None:
        """Loads the one program that has no weights. It keeps a GPU's context alive, and lends the block."""
        if not self._memory:
            self._load(UPDATE)
            self._memory = _native.DeviceMemory(self._loaded[UPDATE].model)

    def clear(self) -> None:
        self._free_block()
        self._memory = None
        self._loaded.clear()
        _native.release_memory(self.name)

    # Forecasts

    def footprint(self, stage: Stage) -> Footprint:
        programs, workspace, loading = {}, _ALIGNMENT, 0
        for call in stage.calls.values():
            forecast = self._forecast(call.program.code, [stage.buffers[name] for name in call.inputs])
            programs[call.program] = forecast.weight_bytes + 2 * _aligned(forecast.persistent_bytes)
            workspace = max(workspace, _aligned(forecast.workspace_bytes))
            loading = max(loading, forecast.swap_bytes + self._largest_chunk(call.program))
        return Footprint(programs, workspace + sum(_aligned(spec.nbytes) for spec in stage.buffers.values()), loading)

    def _forecast(self, code: str, inputs: Sequence[Spec]) -> _native.MemoryForecast:
        if (key := (code, *inputs)) not in self._forecasts:
            described = [(_TYPES[spec.dtype][0], spec.shape) for spec in inputs]
            with _naming(code):
                self._forecasts[key] = _native.forecast_memory(self._pipeline.code(code).artifact, self.name, described)
        return self._forecasts[key]

    def _largest_chunk(self, program: Program) -> int:
        if program not in self._chunk_bytes:
            names = self._pipeline.code(program.code).parameters
            sizes = [_aligned(self._weights.current[program.prefix + name].nbytes) for name in names]
            self._chunk_bytes[program] = max([min(sum(sizes) // 16, _CHUNK_BYTES), *sizes])
        return self._chunk_bytes[program]

    # Stages

    def enter(self, stage: Stage, budget: int, resident: Collection[Program] = ()) -> None:
        """Makes ready for a stage's calls. Other programs leave as the budget demands, the `resident` ones last."""
        self.open()
        need = self.footprint(stage)
        self._program_bytes |= need.programs
        stale = [program for program in need.programs if not self._is_current(program)]
        others = sorted(
            self._loaded.keys() - need.programs.keys() - {UPDATE}, key=lambda other: (other in resident, other)
        )

        def total(block: int) -> int:
            return need._replace(block=block).total({program: self._program_bytes[program] for program in others})

        if stale or self._size < need.block or total(self._size) > budget:
            self._free_block()
            while others and total(need.block) > budget:
                del self._loaded[others.pop(0)]
            _native.release_memory(self.name)
            for program in stale:
                self._load(program)
            assert self._memory
            self._address, self._size = self._memory.allocate(need.block), need.block

        self._calls, self._buffers, end = stage.calls, {}, self._address
        for name, spec in stage.buffers.items():
            self._buffers[name] = _Buffer(end, spec)
            end += _aligned(spec.nbytes)
        for program in need.programs:
            self._loaded[program].context.set_workspace(end, self._address + self._size - end)

    def _free_block(self) -> None:
        for loaded in self._loaded.values():
            loaded.context.synchronize()
        address, self._address, self._size, self._buffers = self._address, 0, 0, {}
        if self._memory and address:
            self._memory.deallocate(address)

    def _is_current(self, program: Program) -> bool:
        return program in self._loaded and not any(self._changes(program))

    def _changes(self, program: Program) -> Iterator[tuple[str, Array]]:
        values, current = self._loaded[program].values, self._weights.current
        for name in self._pipeline.code(program.code).parameters:
            if values.get(name) is not (value := current[program.prefix + name]):
                yield name, value

    def _load(self, program: Program) -> None:
        """Sets the weights that have changed. If it is cut short, the next call sets the rest."""
        if program not in self._loaded:
            with _naming(program.code):
                model = _native.Model(self._pipeline.code(program.code).artifact, self.name)
            self._loaded[program] = _Loaded(model, _native.ContextPool(model, self._threads, ProcessLock()), {})
        model, _, values = self._loaded[program]
        positions = {port.name: position for position, port in enumerate(model.parameters)}
        chunks: list[dict[str, Array]] = []
        room = 0
        for name, value in self._changes(program):
            if (size := _aligned(value.nbytes)) > room:
                chunks.append({})
                room = self._largest_chunk(program)
            chunks[-1][name] = value
            room -= size
        for chunk in chunks:
            for name in chunk:
                values.pop(name, None)
            given = {positions[name]: value for name, value in chunk.items() if name in positions}
            model.set_weights(given, _arrays.NUMPY, _arrays.DEFAULT_STREAM)
            values |= chunk
            _native.release_memory(self.name)

    # Within a stage

    def start(self, name: str) -> None:
        """Enqueues a call."""
        call = self._calls[name]
        inputs, outputs = ([self._buffers[buffer] for buffer in side] for side in (call.inputs, call.outputs))
        self._loaded[call.program].context.run(inputs, dict(enumerate(outputs)), _BUFFERS, _STREAM, False, None)

    def wait_for(self, program: Program) -> None:
        """Waits for its last call, and not for any that was enqueued later."""
        self._loaded[program].context.synchronize()

    def write(self, name: str, values: Any) -> None:
        """To the start of a buffer."""
        address, spec = self._buffers[name]
        array = np.ascontiguousarray(values, _arrays.numpy_dtype(spec.dtype))
        assert self._memory and array.nbytes <= spec.nbytes
        self._memory.upload(address, array.ctypes.data, array.nbytes)

    def read(self, name: str, out: Array | None = None) -> Array:
        """A buffer, or as much of its start as `out` holds. It waits for all the calls so far."""
        address, spec = self._buffers[name]
        array = np.empty(spec.shape, _arrays.numpy_dtype(spec.dtype)) if out is None else out
        assert self._memory and array.nbytes <= spec.nbytes and array.flags.c_contiguous
        self._memory.download(array.ctypes.data, address, array.nbytes)
        return array
