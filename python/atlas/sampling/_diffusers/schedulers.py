"""Reads the coefficients of each step off a scheduler of diffusers, by running it on unit vectors.

The sample, the prediction, the noise and each tensor that the scheduler remembers is a vector with a 1 in the place of
its term. Whatever the scheduler makes of them then holds its own coefficients. Further elements are random, and show
whether those coefficients explain the result; so a setting that is not linear is refused, even one unknown here.
"""

import inspect
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import diffusers
import numpy as np
import torch

from atlas._errors import Error
from atlas.sampling import _update
from atlas.sampling._pipeline import Array
from atlas.sampling._update import CLAMPED, NOISE, PREDICTION, STATES, TERMS

NAMES: dict[str, tuple[str, dict[str, Any]]] = {
    "ddpm": ("DDPMScheduler", {}),
    "ddim": ("DDIMScheduler", {}),
    "euler": ("EulerDiscreteScheduler", {}),
    "euler_ancestral": ("EulerAncestralDiscreteScheduler", {}),
    "dpmsolver++": ("DPMSolverMultistepScheduler", {"algorithm_type": "dpmsolver++"}),
    "dpmsolver++_karras": ("DPMSolverMultistepScheduler", {"algorithm_type": "dpmsolver++", "use_karras_sigmas": True}),
    "sde-dpmsolver++": ("DPMSolverMultistepScheduler", {"algorithm_type": "sde-dpmsolver++"}),
    "deis": ("DEISMultistepScheduler", {}),
    "heun": ("HeunDiscreteScheduler", {}),
    "lms": ("LMSDiscreteScheduler", {}),
    "pndm": ("PNDMScheduler", {}),
    "unipc": ("UniPCMultistepScheduler", {}),
}
CLASSES = {name for name, _ in NAMES.values()} | {
    "DPMSolverSinglestepScheduler",
    "KDPM2AncestralDiscreteScheduler",
    "KDPM2DiscreteScheduler",
    "LCMScheduler",
}
# These say what the network was trained for, so no scheduler may drop them.
_ESSENTIAL = "rescale_betas_zero_snr", "trained_betas", "thresholding", "use_flow_sigmas"
# The identity, three random columns, and one of zeros.
_PROBES = np.hstack([np.eye(TERMS), np.random.default_rng(0).normal(0, 3, (TERMS, 3)), np.zeros((TERMS, 1))])


def _parameters(function: Any) -> Mapping[str, Any]:
    return inspect.signature(function).parameters


def check_class(name: object) -> None:
    if name not in CLASSES:
        raise Error(f"the scheduler {name} is not supported\n  note: give scheduler= one of {', '.join(NAMES)}")


def settings_of(scheduler: Any) -> dict[str, Any]:
    """The arguments that make another like it."""
    taken = _parameters(type(scheduler))
    return {name: value for name, value in scheduler.config.items() if name in taken}


def choose(wanted: Any, own_config: Mapping[str, Any], has_latents: bool) -> Any:
    """One that is named takes the settings of the model's own, as in diffusers."""
    if isinstance(wanted, str):
        if wanted not in NAMES:
            raise Error(f"unknown scheduler '{wanted}'; there are: {', '.join(NAMES)}")
        kind, settings = getattr(diffusers, NAMES[wanted][0]), dict(NAMES[wanted][1])
        if dropped := [name for name in _ESSENTIAL if own_config.get(name) and name not in _parameters(kind)]:
            raise Error(f"the model's scheduler has {dropped[0]}, which the scheduler '{wanted}' lacks")
        if has_latents and "clip_sample" in _parameters(kind):
            settings["clip_sample"] = False
        try:
            wanted = kind.from_config(own_config, **settings)
        except (ImportError, NotImplementedError, ValueError) as error:
            raise Error(f"the scheduler '{wanted}' cannot take the model's settings: {error}") from None
    elif not isinstance(wanted, diffusers.SchedulerMixin):
        raise Error(f"scheduler must be a name or a scheduler of diffusers, not a {type(wanted).__name__}")
    check_class(name := type(wanted).__name__)
    settings = settings_of(wanted)
    if settings.get("thresholding"):
        raise Error(f"the {name} has thresholding, which is not supported")
    if settings.get("variance_type") in ("learned", "learned_range"):
        raise Error(f"the {name} has the variance_type {settings['variance_type']}, which is not supported")
    return wanted


class _NotLinearError(Exception):
    pass


def _probe(term: int) -> torch.Tensor:
    return torch.from_numpy(_PROBES[term].reshape(1, 1, 1, -1).copy())


def _is_probe(value: object) -> bool:
    return isinstance(value, torch.Tensor) and value.shape == (1, 1, 1, _PROBES.shape[1])


def _coefficients(result: torch.Tensor) -> Array:
    values: Array = result.numpy().ravel().astype(np.float64)
    if not np.isfinite(values).all():
        raise ValueError("its coefficients are not finite")
    # Some schedulers compute in float32.
    if np.abs(values[:TERMS] @ _PROBES - values).max() > 1e-4 * (1 + np.abs(values[:TERMS]).sum()):
        raise _NotLinearError("it is not linear in its samples")
    return values[:TERMS]


class _Interception(torch.overrides.TorchFunctionMode):
    """Makes terms of a step's draw of noise and of its clamp."""

    def __init__(self, row: Array) -> None:
        super().__init__()
        self._row = row
        self._seen: set[int] = set()

    def __torch_function__(
        self, function: Callable[..., Any], types: Any, arguments: Any = (), options: Any = None
    ) -> Any:
        if function is torch.randn:
            term = NOISE
        elif function is torch.Tensor.clamp and len(arguments) == 3 and _is_probe(arguments[0]):
            term = CLAMPED
            self._row[_update.CLAMP_OPERAND] = _coefficients(arguments[0])[:CLAMPED]
            self._row[[_update.CLAMP_LOW, _update.CLAMP_HIGH]] = arguments[1:]
        else:
            return function(*arguments, **options or {})
        if term in self._seen:
            raise _NotLinearError("it draws noise or clamps twice in a step")
        self._seen.add(term)
        return _probe(term)


def _memories(scheduler: Any) -> Iterator[tuple[Any, Any]]:
    """The container and the key of each tensor that it keeps for later steps."""
    for name, value in vars(scheduler).items():
        if _is_probe(value):
            yield vars(scheduler), name
        elif isinstance(value, list):
            yield from ((value, position) for position, item in enumerate(value) if _is_probe(item))


def _fill(table: Array, scheduler: Any, options: Mapping[str, float]) -> None:
    table[0, NOISE] = float(scheduler.init_noise_sigma)
    for before, row, timestep in zip(table, table[1:], scheduler.timesteps):
        before[_update.INPUT_SCALE] = _coefficients(scheduler.scale_model_input(_probe(0), timestep))[0]
        before[_update.TIMESTEP] = float(timestep)
        prediction, sample = _probe(PREDICTION), _probe(0)
        with _Interception(row):
            sample = scheduler.step(prediction, timestep, sample, return_dict=False, **options)[0]
        next_states = row[_update.NEXT_STATES].reshape(STATES, TERMS)
        next_states[0] = _coefficients(sample)
        for state, (container, key) in enumerate(list(_memories(scheduler)), 1):
            if state == STATES:
                raise _NotLinearError(f"it remembers more than {STATES - 1} tensors")
            next_states[state], container[key] = _coefficients(container[key]), _probe(state)


def tabulate(model: Any, steps: int, eta: float) -> Array:
    """`_update`'s rows for a scheduler like `model`, which stays as it is."""
    scheduler, name = type(model)(**settings_of(model)), type(model).__name__
    if eta and "eta" not in _parameters(scheduler.step):
        raise Error(f"the {name} takes no eta")
    too_many = f"{steps} steps of the {name} run the network over {_update.MAX_ROWS - 1} times, which is the most"
    if steps >= _update.MAX_ROWS:
        raise Error(too_many)
    try:
        scheduler.set_timesteps(steps)
        if len(scheduler.timesteps) >= _update.MAX_ROWS:
            raise Error(too_many)
        table = np.zeros((len(scheduler.timesteps) + 1, _update.ROW_LENGTH), np.float32)
        _fill(table, scheduler, {"eta": eta} if eta else {})
    except _NotLinearError as reason:
        raise Error(f"the {name} is not supported with these settings: {reason}") from None
    except (ArithmeticError, AssertionError, LookupError, RuntimeError, TypeError, ValueError) as error:
        raise Error(f"the {name} cannot take {steps} steps: {error}") from error
    return table
