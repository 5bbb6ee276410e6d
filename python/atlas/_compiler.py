"""Runs atlas-compile.

The compiler gets a process of its own. So its LLVM never meets PyTorch's, its memory is given back, and Ctrl-C
stops it. What is in memory reaches it in files that have no name, which nothing can leave behind.
"""

import contextlib
import dataclasses
import errno
import json
import operator
import os
import re
import signal
import subprocess
import sys
import tempfile
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any, Literal, NamedTuple, Protocol, TypedDict

import numpy as np

from atlas import _install
from atlas._custom import CustomOp
from atlas._errors import Error, ModelWarning, reporting_shortages
from atlas._files import check_replaces_none
from atlas._graph import GraphBuilder

if TYPE_CHECKING:
    from typing_extensions import Unpack


class Serializable(Protocol):
    """Such as onnx.ModelProto."""

    def SerializeToString(self) -> bytes: ...


class ExportedProgram(Protocol):
    """What `torch.export.export` returns."""

    def run_decompositions(self, decomp_table: Any) -> Any: ...


ModelSource = str | os.PathLike[str] | bytes | bytearray | memoryview | Serializable | ExportedProgram | GraphBuilder
_BYTECODE_MAGIC = b"ML\xefR"
UNNAMED_OUTPUT = "model.atlas"
"""What messages call an output that is an open file."""


class CompileOptions(TypedDict, total=False):
    """The keyword arguments of Session and compile. Each is a flag of atlas-compile."""

    precision: Literal["tf32", "fp32", "fp16", "bf16", "auto"] | str | None
    dims: Mapping[str, int | str | tuple[int, int | None]] | None
    """`{"batch": 8, "seq": (1, 512), "past": (0, None)}`, where None is no upper bound."""
    shapes: Mapping[str, Sequence[int | None]] | None
    """`{"images": (None, 3, 224, 224)}`, where None leaves an extent open."""
    bind: Mapping[str, Any] | None
    """Arrays that freeze inputs as constants."""
    state: Mapping[str, str] | None
    """Inputs that stay on the device, and the outputs that replace them: `{"past.*": "present.*"}`."""
    parameters: str | Sequence[str] | None
    """The weights that `set_weights` can replace. `*` matches any text."""
    freeze: bool
    """Makes constants of the parameters that an exported program or a graph has."""
    weights: str | os.PathLike[str] | None
    """A .safetensors file with the parameters' first values, which then stay out of the artifact."""
    keep_fp32: str | Sequence[str] | None
    """Nodes that are never rounded to 16 bits. `*` matches any text."""
    size_classes: Sequence[Mapping[str, int]] | None
    """Upper bounds that get a plan of their own, in place of the compiler's choice: `[{"batch": 1}]`."""
    custom_ops: Sequence[CustomOp | str | os.PathLike[str]] | None
    """Ops, or the files that define them, to stand for the ONNX nodes of their names."""
    seed: int | None
    """Makes the model's random numbers repeatable."""
    pipeline_parallel: int | None
    tensor_parallel: int | None
    target: str | Sequence[str] | None
    checked: bool
    tune: bool
    tuning: str | os.PathLike[str] | None
    flags: Sequence[str] | None
    """Further words for the command line."""


class Needs(NamedTuple):
    """What the compiler must be told before it takes a model."""

    dimensions: Sequence[tuple[str, str, int]] = ()
    """Each that must be fixed: its name, and an input and an axis that have it."""
    shapes: Sequence[str] = ()
    values: Sequence[str] = ()


class Refusal(Error):
    """A failure to compile that further flags would mend."""

    def __init__(self, message: str, needs: Needs = Needs()) -> None:  # noqa: B008
        super().__init__(message, "compile_error")
        self.needs = needs


def read_source(model: ModelSource) -> Path | bytes:
    if isinstance(model, str | os.PathLike):
        if "\0" in os.fspath(model):
            raise Error("the model's path has a null character")
        return Path(model)
    if isinstance(model, bytes | bytearray | memoryview):
        return bytes(model)
    if isinstance(model, GraphBuilder):
        return model.to_bytecode()
    if hasattr(model, "SerializeToString"):
        return model.SerializeToString()
    if hasattr(model, "run_decompositions"):
        from atlas.torch import lower  # Only this needs PyTorch.

        return lower(model).to_bytecode()
    kinds = "a path, bytes, an onnx.ModelProto, a GraphBuilder or what torch.export.export returns"
    raise Error(f"the model must be {kinds}, not a {type(model).__name__}")


def _words(value: str | Iterable[str] | None) -> list[str]:
    return [value] if isinstance(value, str) else [str(word) for word in value or ()]


def _entries(options: Mapping[str, Any], name: str) -> Iterable[tuple[str, Any]]:
    value = options.get(name) or {}
    if not isinstance(value, Mapping):
        raise Error(f"{name} must be a dict, not a {type(value).__name__}")
    return value.items()


def _extents(name: str, value: Any, separator: str, open_word: str) -> str:
    if isinstance(value, str):
        return value
    try:
        extents = (
            [open_word if n is None else operator.index(n) for n in value]
            if np.ndim(value)
            else [operator.index(value)]
        )
        return separator.join(map(str, extents))
    except (TypeError, ValueError):
        raise Error(f"the size of '{name}' must be made of integers, but is {value!r}") from None


def _limits(size_class: object) -> str:
    if not isinstance(size_class, Mapping):
        raise Error(f"size_classes must be a list of dicts, but has {size_class!r}")
    return ",".join(f"{name}={limit}" for name, limit in size_class.items())


def files_behind(model: ModelSource, options: CompileOptions) -> list[Path]:
    """The files that Python reads for a compile, and that the compiler therefore doesn't know of."""
    ops = (op.path if isinstance(op, CustomOp) else Path(op) for op in options.get("custom_ops") or ())
    return [*filter(None, ops), *(model.files_read if isinstance(model, GraphBuilder) else ())]


def path_of(descriptor: int) -> str:
    """A path to an open file, for this process or a child that inherits the descriptor."""
    return f"/proc/self/fd/{descriptor}"


class _UnnamedFiles(contextlib.ExitStack):
    def __init__(self) -> None:
        super().__init__()
        self.labels: dict[int, str] = {}
        """What messages should call each descriptor."""

    def add(self, label: str, contents: bytes | np.ndarray[Any, Any]) -> str:
        file = self.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
        if isinstance(contents, bytes):
            file.write(contents)
        else:
            np.save(file, contents, allow_pickle=False)
        file.flush()
        self.labels[file.fileno()] = label
        return path_of(file.fileno())

    def relabel(self, message: str) -> str:
        return re.sub(r"/proc/self/fd/(\d+)", lambda path: self.labels.get(int(path[1]), path[0]), message)


def _call(command: list[str], descriptors: Iterable[int]) -> tuple[int, bytes, bytes]:
    """The status, and both streams. Unlike subprocess.run, it lets an interrupted child remove its files."""
    pipe = subprocess.PIPE
    # For a .pt2 file, the compiler starts a Python of its own.
    environment = {"ATLAS_PYTHON": sys.executable} | dict(os.environ)
    with subprocess.Popen(
        command, env=environment, stdin=subprocess.DEVNULL, stdout=pipe, stderr=pipe, pass_fds=[*descriptors]
    ) as child:
        try:
            output, errors = child.communicate()
        except BaseException:
            child.terminate()
            child.wait()
            raise
    return child.returncode, output, errors


def _refusal(report: Mapping[str, Any], log: str) -> Error:
    asked = report["needs"]
    needs = Needs([(d["name"], d["input"], d["axis"]) for d in asked["dims"]], asked["shapes"], asked["bind"])
    return Refusal(log, needs) if any(needs) else _failure(1, log)


def _failure(status: int, log: str) -> Error:
    if status == -signal.SIGKILL:
        return Error("the compiler was killed, most likely because the machine ran out of memory", "out_of_memory")
    if status < 0:
        return Error(f"the compiler ended on signal {-status}\n{log}".strip(), "internal_error")
    if log.endswith(("error: out of memory", os.strerror(errno.ENOMEM))):
        return Error(log, "out_of_memory")
    return Error(log, "compile_error" if status == 1 else "invalid_argument")


@dataclasses.dataclass(frozen=True)
class Job:
    """All that an artifact depends on, but for the machine."""

    source: Path | bytes
    flags: tuple[str, ...]
    arrays: Mapping[str, np.ndarray[Any, Any]]
    """Flags such as `--bind=x`, whose value is to be the name of the array's file."""
    definitions: tuple[str, ...]
    """Of custom ops."""
    gpus: tuple[str, ...] = ()
    """The cards of `--device`. They belong to the machine: like cards get the same artifact."""

    @staticmethod
    def describe(source: Path | bytes, options: CompileOptions) -> "Job":
        if unknown := options.keys() - CompileOptions.__annotations__.keys():
            raise Error(f"unknown option '{min(unknown)}'; there are: {', '.join(CompileOptions.__annotations__)}")
        flags = [f"--{name}={value}" for name in ("precision", "tuning") if (value := options.get(name))]
        flags += [f"--{name}" for name in ("checked", "tune", "freeze") if options.get(name)]
        flags += [f"--dim={name}={_extents(name, size, ':', '')}" for name, size in _entries(options, "dims")]
        flags += [f"--shape={name}={_extents(name, size, 'x', '?')}" for name, size in _entries(options, "shapes")]
        flags += [f"--state={name}={output}" for name, output in _entries(options, "state")]
        flags += [f"--parameter={pattern}" for pattern in _words(options.get("parameters"))]
        if weights := options.get("weights"):
            if not isinstance(weights, str | os.PathLike):
                raise Error(f"weights must be a path, not a {type(weights).__name__}; set_weights takes arrays")
            flags.append(f"--weights={Path(weights).absolute()}")
        flags += [f"--keep-fp32={node}" for node in _words(options.get("keep_fp32"))]
        if (classes := options.get("size_classes")) is not None:
            flags += [f"--size-class={_limits(limits)}" for limits in classes] or ["--size-class=none"]
        for mode, count in (("pipeline", options.get("pipeline_parallel")), ("tensor", options.get("tensor_parallel"))):
            flags += [] if count is None else [f"--{mode}-parallel={count}"]
        if (seed := options.get("seed")) is not None:
            flags.append(f"--seed={seed}")
        if targets := _words(options.get("target")):
            flags.append(f"--target={','.join(targets)}")
        arrays = {f"--bind={name}": np.array(array) for name, array in _entries(options, "bind")}
        custom = [op if isinstance(op, CustomOp) else CustomOp.load(op) for op in options.get("custom_ops") or ()]
        return Job(source, (*flags, *_words(options.get("flags"))), arrays, tuple(op.definition for op in custom))

    def _flags_and_values(self) -> Iterator[tuple[str, list[str]]]:
        """Each flag's name, and its words. A value may be a word of its own."""
        starts = [i for i, word in enumerate(self.flags) if word.startswith("--")]
        for start, end in zip([0, *starts], [*starts, len(self.flags)]):
            if words := list(self.flags[start:end]):
                yield words[0].partition("=")[0], words

    def values_of(self, flag: str) -> list[str]:
        """What follows each use of a flag that takes a value. An array's file is left out."""
        uses = [words for name, words in self._flags_and_values() if name == flag]
        uses += ([word] for word in self.arrays if word.startswith(f"{flag}="))
        return [words[0].partition("=")[2] or "".join(words[1:2]) for words in uses]

    def flags_without(self, *flags: str) -> tuple[str, ...]:
        return tuple(word for name, words in self._flags_and_values() if name not in flags for word in words)

    def check(self) -> None:
        """Raises as `run` would if the importer refuses the model, and compiles nothing."""
        flags = (*self.flags_without("--target", "--tune", "--tune-log"), "--target=cpu_native", "--check")
        dataclasses.replace(self, flags=flags, gpus=()).run(None)

    def run(self, output: Path | IO[bytes] | None) -> tuple[dict[str, Any], str]:
        """Writes the artifact, if there is an `output`. Returns the summary, and the compiler's warnings."""
        try:
            with _UnnamedFiles() as files:
                device = [f"--device={','.join(self.gpus)}"] if self.gpus else []
                words = [*self._input_words(files), *device, *self.flags, *self._output_words(output, files)]
                status, printed, errors = _call([str(_install.compiler()), *words, "--json", "--quiet"], files.labels)
        except (OSError, ValueError) as error:
            raise Error(f"cannot run the compiler: {error}", "io_error") from None
        log = files.relabel(errors.decode(errors="backslashreplace")).strip()
        if status < 0 or (status and not printed):
            raise _failure(status, log)
        summary = json.loads(printed)
        if "error" in summary:
            raise _refusal(summary, log)
        if output is not None:
            passed = set(map(path_of, files.labels))
            summary["files_read"] = [path for path in summary["files_read"] if path not in passed]
        return summary, log

    def _input_words(self, files: _UnnamedFiles) -> list[str]:
        """Puts what is in memory where the compiler can read it. Returns the words that name the files."""
        if isinstance(self.source, bytes):
            label = Path("graph.mlirbc" if self.source.startswith(_BYTECODE_MAGIC) else "model.onnx")
            words = [files.add(str(label), self.source), f"--name={label.stem}"]
        else:
            words = [os.path.join(".", self.source) if str(self.source).startswith("-") else str(self.source)]
        for number, (flag, array) in enumerate(self.arrays.items()):
            words.append(f"{flag}={files.add(f'{number}.npy', array)}")
        for number, definition in enumerate(self.definitions):
            words.append(f"--custom-op={files.add(f'{number}.cu', definition.encode())}")
        return words

    def _output_words(self, output: Path | IO[bytes] | None, files: _UnnamedFiles) -> list[str]:
        if output is None:
            return []
        if isinstance(output, Path):
            return [f"-o={output}"]
        files.labels[output.fileno()] = UNNAMED_OUTPUT
        words = [f"-o={path_of(output.fileno())}"]
        # The tuning file would go beside the output, which is in no folder.
        if "--tune" in self.flags and not any(flag.startswith("--tuning") for flag in self.flags):
            words.append(f"--tuning={os.devnull}")
        return words


@reporting_shortages
def compile(model: ModelSource, output: str | os.PathLike[str], **options: "Unpack[CompileOptions]") -> dict[str, Any]:
    """Writes an .atlas file, as atlas-compile does, and returns the summary that its `--json` prints."""
    job = Job.describe(read_source(model), options)
    check_replaces_none(output, files_behind(model, options))
    summary, log = job.run(Path(output))
    if log:
        warnings.warn(log, ModelWarning, stacklevel=3)
    return summary


@reporting_shortages
def compare(
    model: ModelSource, input_feed: Mapping[str, Any] | None = None, **options: "Unpack[CompileOptions]"
) -> dict[str, Any]:
    """Compares a compiled model with its strict fp32 run on the CPU, as `atlas-compile --compare --json` does.

    The report has `agrees`, each output's relative L2 error in `errors`, and in `first` the kernel and the node that
    overflow or diverge first. Inputs that are not given are random.
    """
    job = Job.describe(read_source(model), options)
    inputs = {f"--input={name}": np.asarray(array) for name, array in (input_feed or {}).items()}
    report, log = dataclasses.replace(job, flags=(*job.flags, "--compare"), arrays={**job.arrays, **inputs}).run(None)
    if log:
        warnings.warn(log, ModelWarning, stacklevel=3)
    return report
