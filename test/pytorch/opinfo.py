"""Runs the samples of PyTorch's own OpInfo database through the back end, on the CPU."""

import dataclasses
import re
import warnings

import torch
from torch.utils import _pytree as pytree

import atlas
from atlas.torch import backend

# Their elements are whatever the memory held.
UNINITIALISED = re.compile(r"(new_)?empty.*|resize_|resize_as_")
SAMPLES_IN_A_GRAPH = 16
TOLERANCES = {
    torch.float16: {"rtol": 2e-3, "atol": 1e-3},
    torch.float32: {"rtol": 1e-4, "atol": 1e-5},
    torch.complex64: {"rtol": 1e-4, "atol": 1e-5},
}


@dataclasses.dataclass
class Outcome:
    native: int = 0
    """The samples that ran in ATLAS alone, or that needed no kernel."""
    mixed: int = 0
    """The samples of graphs that left something to PyTorch."""
    untraceable: int = 0
    """Those that fail with PyTorch's own back end `aot_eager` too."""
    faults: list[str] = dataclasses.field(default_factory=list)
    left_to_pytorch: dict[str, str] = dataclasses.field(default_factory=dict)


def _copied(arguments, dtype=None):
    def copy(x):
        if not isinstance(x, torch.Tensor) or x.layout != torch.strided:
            return x
        is_widened = dtype and x.is_floating_point()
        whole = torch.empty(0, dtype=x.dtype).set_(x.untyped_storage().clone())
        return (whole.to(dtype) if is_widened else whole).as_strided(x.shape, x.stride(), x.storage_offset())

    return pytree.tree_map(copy, arguments)


def _call(function, *arguments):
    torch.manual_seed(0)
    return function(*arguments)


def _difference(actual, expected, exact, checks_values):
    """None if they agree: within the tolerance, or else with at most four times the error that PyTorch itself has."""
    if not isinstance(expected, torch.Tensor):
        actual, expected = (torch.tensor(x) if isinstance(x, float | complex) else x for x in (actual, expected))
    if not isinstance(expected, torch.Tensor):
        return None if actual == expected else f"{actual!r} is not {expected!r}"
    if (actual.shape, actual.dtype) != (expected.shape, expected.dtype):
        return f"{actual.dtype}{list(actual.shape)} is not {expected.dtype}{list(expected.shape)}"
    if not checks_values or expected.is_meta:
        return None
    tolerances = TOLERANCES.get(expected.dtype, {})
    try:
        torch.testing.assert_close(actual, expected, equal_nan=True, **tolerances)
    except AssertionError as mismatch:
        if tolerances and (truth := exact()) is not None and expected.layout == torch.strided:
            ours, theirs = (torch.where(x == truth, 0, (x - truth).abs()).max() for x in (actual, expected))
            if ours <= 4 * theirs < torch.inf:
                return None
        return " ".join(str(mismatch).split())
    return None


def _compare(op, operands, actual, expected):
    def exact(position):
        try:
            return pytree.tree_leaves(_call(_apply, op.op, [_copied(operands, torch.float64)]))[position]
        except RuntimeError:
            return None

    actual, expected = pytree.tree_leaves(actual), pytree.tree_leaves(expected)
    if len(actual) != len(expected):
        return f"{len(actual)} results, not {len(expected)}"
    checks_values = not UNINITIALISED.fullmatch(op.name)
    found = (_difference(*pair, lambda i=i: exact(i), checks_values) for i, pair in enumerate(zip(actual, expected)))
    return next(filter(None, found), None)


def _apply(function, batch):
    return [function(first, *others, **keywords) for first, others, keywords in batch]


def _compiled(op, batch, compiler, dynamic):
    torch.compiler.reset()
    options = {"cache": False} if compiler is backend else None
    with warnings.catch_warnings(record=True) as said:
        warnings.simplefilter("always")
        function = torch.compile(_apply, backend=compiler, dynamic=dynamic, options=options)
        results = _call(function, op.op, _copied(batch))
    notes = "".join(str(warning.message) for warning in said if warning.category is atlas.ModelWarning)
    return results, dict(re.findall(r"\n  (\S+): (.*)", notes))


def _faults(op, batch, compiler, dynamic):
    """What is wrong with the results, if anything, and the operators that were left to PyTorch."""
    expected = _call(_apply, op.op, _copied(batch))
    try:
        actual, left = _compiled(op, batch, compiler, dynamic)
    except Exception as error:  # Dynamo wraps some, and not others.
        return f"{type(error).__name__}: {' '.join(str(error).split())[:300]}", {}
    return next(filter(None, (_compare(op, *triple) for triple in zip(batch, actual, expected))), None), left


def _try(op, batch, dynamic, outcome):
    """Many samples share a graph, which is halved until a fault is left alone."""
    fault, left = _faults(op, batch, backend, dynamic)
    if not fault:
        outcome.left_to_pytorch |= left
        outcome.native, outcome.mixed = (
            outcome.native + len(batch) * (not left),
            outcome.mixed + len(batch) * bool(left),
        )
    elif len(batch) > 1:
        _try(op, batch[: len(batch) // 2], dynamic, outcome)
        _try(op, batch[len(batch) // 2 :], dynamic, outcome)
    elif _faults(op, batch, "aot_eager", dynamic)[0]:
        outcome.untraceable += 1
    else:
        shown = pytree.tree_map_only(torch.Tensor, lambda x: f"{x.dtype}{list(x.shape)}", batch[0])
        outcome.faults.append(f"{shown}: {fault}")


def _runs_eagerly(op, operands):
    try:
        _apply(op.op, [_copied(operands)])
    except (RuntimeError, TypeError, ValueError):
        return False
    return True


def check(op, choose=list, dtype=torch.float32, dynamic=False):
    """`choose` picks among the operator's samples."""
    outcome = Outcome()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        torch.manual_seed(0)
        samples = [(x.input, x.args, x.kwargs) for x in op.sample_inputs("cpu", dtype)]
        samples = [operands for operands in choose(samples) if _runs_eagerly(op, operands)]
        for start in range(0, len(samples), SAMPLES_IN_A_GRAPH):
            _try(op, samples[start : start + SAMPLES_IN_A_GRAPH], dynamic, outcome)
    return outcome


def _gradients(function, op, operands):
    """Of a seeded sum of the results."""
    operands = pytree.tree_map_only(
        torch.Tensor, lambda x: x.detach().clone().requires_grad_(x.requires_grad), operands
    )
    inputs, results = (
        [x for x in pytree.tree_leaves(nest) if getattr(x, "requires_grad", False)]
        for nest in (operands, _call(function, op.op, [operands]))
    )
    torch.manual_seed(0)
    weights = [torch.randn(result.shape, dtype=result.dtype) for result in results]
    return torch.autograd.grad(results, inputs, weights, materialize_grads=True)


def check_gradients(op, choose):
    """Returns the faults, but for those that PyTorch's own back end `aot_eager` has too."""

    def fault(operands, expected, compiler):
        torch.compiler.reset()
        try:
            actual = _gradients(torch.compile(_apply, backend=compiler), op, operands)
        except Exception as error:  # Dynamo wraps some, and not others.
            return f"{type(error).__name__}: {' '.join(str(error).split())[:300]}"
        return next(filter(None, (_difference(*pair, lambda: None, True) for pair in zip(actual, expected))), None)

    faults = []
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        torch.manual_seed(0)
        for sample in choose(list(op.sample_inputs("cpu", torch.float32, requires_grad=True))):
            operands = sample.input, sample.args, sample.kwargs
            try:
                expected = _gradients(_apply, op, operands)
            except (RuntimeError, TypeError, ValueError):
                continue
            if (found := fault(operands, expected, backend)) and not fault(operands, expected, "aot_eager"):
                faults.append(f"{sample.summary()}: {found}")
    return faults
