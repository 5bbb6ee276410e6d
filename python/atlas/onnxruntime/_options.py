"""The options of a session, and of a run."""

import dataclasses
import enum
import operator
from typing import Any, NoReturn

from atlas.onnxruntime import _errors


class GraphOptimizationLevel(enum.IntEnum):
    ORT_DISABLE_ALL = 0
    ORT_ENABLE_BASIC = 1
    ORT_ENABLE_EXTENDED = 2
    ORT_ENABLE_LAYOUT = 3
    ORT_ENABLE_ALL = 99


class ExecutionMode(enum.IntEnum):
    ORT_SEQUENTIAL = 0
    ORT_PARALLEL = 1


class ExecutionOrder(enum.IntEnum):
    DEFAULT = 0
    PRIORITY_BASED = 1
    MEMORY_EFFICIENT = 2


@dataclasses.dataclass(eq=False)
class _Options:
    """Refuses a name that is no field, and a value that is not of its field's type."""

    logid: str = ""
    log_severity_level: int = -1
    log_verbosity_level: int = 0
    _entries: dict[str, str] = dataclasses.field(default_factory=dict, repr=False)

    def __setattr__(self, name: str, value: Any) -> None:
        if name not in self.__dataclass_fields__:
            raise AttributeError(f"{type(self).__name__} has no option {name!r}")
        default = self.__dataclass_fields__[name].default
        if isinstance(default, bool):
            value = bool(value)
        elif isinstance(default, int):
            value = type(default)(operator.index(value))
        elif isinstance(default, str) and not isinstance(value, str):
            raise TypeError(f"{name} must be a str, not a {type(value).__name__}")
        super().__setattr__(name, value)

    def _entry(self, key: str) -> str:
        if key not in self._entries:
            raise RuntimeError(f"{type(self).__name__} has no entry {key!r}")
        return self._entries[key]


def _refuse(feature: str, advice: str) -> NoReturn:
    raise _errors.NotImplemented.saying(f"ATLAS cannot {feature}\n  note: {advice}", "unavailable")


@dataclasses.dataclass(eq=False)
class SessionOptions(_Options):
    intra_op_num_threads: int = 0
    enable_profiling: bool = False
    profile_file_prefix: str = "onnxruntime_profile_"
    optimized_model_filepath: str = ""

    # These tune ONNX Runtime's own optimiser, allocator and scheduler, and change nothing here.
    graph_optimization_level: GraphOptimizationLevel = GraphOptimizationLevel.ORT_ENABLE_ALL
    execution_mode: ExecutionMode = ExecutionMode.ORT_SEQUENTIAL
    execution_order: ExecutionOrder = ExecutionOrder.DEFAULT
    inter_op_num_threads: int = 0
    enable_cpu_mem_arena: bool = True
    enable_mem_pattern: bool = True
    enable_mem_reuse: bool = True
    use_deterministic_compute: bool = False
    use_per_session_threads: bool = True

    _extents_by_name: dict[str, int] = dataclasses.field(default_factory=dict, repr=False)
    _extents_by_denotation: dict[str, int] = dataclasses.field(default_factory=dict, repr=False)

    def add_free_dimension_override_by_name(self, name: str, extent: int) -> None:
        """Compiles for that extent alone. A name that the model lacks is passed over."""
        self._extents_by_name[name] = operator.index(extent)

    def add_free_dimension_override_by_denotation(self, denotation: str, extent: int) -> None:
        """The same, for the axes of a denotation such as "DATA_BATCH"."""
        self._extents_by_denotation[denotation.lower()] = operator.index(extent)

    def add_session_config_entry(self, key: str, value: str) -> None:
        self._entries[key] = value

    def get_session_config_entry(self, key: str) -> str:
        return self._entry(key)

    def has_providers(self) -> bool:
        return False

    def add_initializer(self, name: str, value: object) -> NoReturn:
        _refuse("take weights from a session's options", "list the weight among the graph's inputs, and feed it")

    def add_external_initializers(self, names: list[str], values: list[object]) -> NoReturn:
        _refuse("take weights from a session's options", "give the path of a model whose external data is beside it")

    def register_custom_ops_library(self, path: str) -> NoReturn:
        _refuse("load ONNX Runtime's operator libraries", "write the operator as an atlas.CustomOp, for custom_ops=")


@dataclasses.dataclass(eq=False)
class RunOptions(_Options):
    terminate: bool = False
    """Any thread may set it, to end the runs that were given these options."""
    only_execute_path_to_fetches: bool = False

    def add_run_config_entry(self, key: str, value: str) -> None:
        self._entries[key] = value

    def get_run_config_entry(self, key: str) -> str:
        return self._entry(key)
