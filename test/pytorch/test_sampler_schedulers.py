"""The program that updates a sample, with each scheduler's table and its own noise. A formula plays the network."""

import diffusers
import numpy as np
import pytest
import torch
from scipy import stats

import atlas
from atlas.sampling import _noise, _update
from atlas.sampling._diffusers import schedulers
from pipelines import LATENT_SCHEDULE, GivenNoise

pytestmark = [pytest.mark.xdist_group("schedulers"), pytest.mark.filterwarnings("ignore::DeprecationWarning")]
SHAPE = 2, 3, 4, 5


@pytest.fixture(scope="module")
def update():
    return atlas.Session(_update.build(SHAPE[1], 4, (2, 4, 5), is_guided=False), "cpu", cache=False, threads=1)


def run(update, table, position, states, prediction, origin=(9, 0)):
    padded = np.full((_update.MAX_ROWS, _update.ROW_LENGTH), np.nan, np.float32)
    padded[: len(table)] = table
    feed = {"states": states, "position": [position], "predictions": prediction, "table": padded}
    return update.run(None, feed | {"origin": np.array(origin, np.uint64), "guidance": [1, 0]})


def noise(update, draw, shape=SHAPE, origin=(9, 0)):
    table = np.zeros((draw + 1, _update.ROW_LENGTH))
    table[draw, _update.NOISE] = 1
    unwritten = np.full((_update.STATES, *shape), np.nan, np.float32)
    return run(update, table, draw, unwritten, unwritten[0], origin)[0][0]


def network(sample, timestep):
    return torch.sin(sample + timestep / 100) * 0.3 + sample.roll(1, -1) * 0.1 + sample * 0.6


def check(update, scheduler, steps, eta=0.0):
    table = schedulers.tabulate(schedulers.choose(scheduler, {}, False), steps, eta)
    scheduler.set_timesteps(steps)
    assert len(table) == len(scheduler.timesteps) + 1
    unwritten = np.full((_update.STATES, *SHAPE), np.nan, np.float32)
    states, _, sample, timestep = run(update, table, 0, unwritten, unwritten[0])
    wanted = torch.from_numpy(noise(update, 0)).double() * scheduler.init_noise_sigma
    for step, time in enumerate(scheduler.timesteps, 1):
        prediction = network(torch.from_numpy(sample), timestep.item()).numpy()
        states, _, sample, timestep = run(update, table, step, states, prediction)
        with GivenNoise(lambda _, draw=step: noise(update, draw)):
            prediction = network(scheduler.scale_model_input(wanted, time), time.item())
            wanted = scheduler.step(prediction, time, wanted, **{"eta": eta} if eta else {}).prev_sample
        assert np.linalg.norm(states[0] - wanted.numpy()) <= 1e-4 * np.linalg.norm(wanted)


@pytest.mark.parametrize("prediction_type", ["epsilon", "v_prediction"])
@pytest.mark.parametrize("name", sorted(schedulers.CLASSES))
def test_each_scheduler(update, name, prediction_type):
    check(update, getattr(diffusers, name).from_config(LATENT_SCHEDULE, prediction_type=prediction_type), 10)


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("DDPMScheduler", {"variance_type": "fixed_large", "clip_sample_range": 0.5}),
        ("DDPMScheduler", {"prediction_type": "sample", "beta_schedule": "squaredcos_cap_v2"}),
        (
            "DDIMScheduler",
            {"rescale_betas_zero_snr": True, "timestep_spacing": "trailing", "prediction_type": "v_prediction"},
        ),
        ("DDIMScheduler", {"set_alpha_to_one": False, "clip_sample": False}),
        ("EulerDiscreteScheduler", {"use_karras_sigmas": True}),
        ("EulerDiscreteScheduler", {"use_exponential_sigmas": True, "timestep_spacing": "leading"}),
        ("DPMSolverMultistepScheduler", {"use_karras_sigmas": True, "solver_order": 3}),
        ("DPMSolverMultistepScheduler", {"algorithm_type": "sde-dpmsolver++", "solver_type": "heun"}),
        ("PNDMScheduler", {"skip_prk_steps": True}),
        ("UniPCMultistepScheduler", {"solver_order": 3}),
    ],
    ids=str,
)
def test_settings(update, name, settings):
    check(update, getattr(diffusers, name)(**settings), 20)


@pytest.mark.parametrize(("steps", "eta"), [(1, 0.0), (7, 1.0)])
def test_ddim(update, steps, eta):
    check(update, diffusers.DDIMScheduler(), steps, eta)


@pytest.mark.parametrize("name", schedulers.NAMES)
def test_a_name_takes_the_models_settings(name):
    own = diffusers.EulerDiscreteScheduler(prediction_type="v_prediction", **LATENT_SCHEDULE)
    config = schedulers.choose(name, own.config, has_latents=True).config
    assert (config.prediction_type, config.beta_end, config.get("clip_sample", False)) == ("v_prediction", 0.012, False)


@pytest.mark.parametrize(
    ("wanted", "own_config", "message"),
    [
        (diffusers.DDIMScheduler(thresholding=True), {}, "has thresholding"),
        (diffusers.DDPMScheduler(variance_type="learned_range"), {}, "the variance_type learned_range"),
        (diffusers.FlowMatchEulerDiscreteScheduler(), {}, "FlowMatchEulerDiscreteScheduler is not supported"),
        (diffusers.DDIMScheduler, {}, "must be a name or a scheduler"),
        ("pndm", {"rescale_betas_zero_snr": True}, "has rescale_betas_zero_snr, which the scheduler 'pndm' lacks"),
    ],
)
def test_refuses_settings(wanted, own_config, message):
    with pytest.raises(atlas.Error, match=message):
        schedulers.choose(wanted, own_config, False)


def test_refuses_what_the_coefficients_cannot_express():
    """Even where nothing has looked for the setting by name."""
    with pytest.raises(atlas.Error, match="not supported with these settings"):
        schedulers.tabulate(diffusers.DDIMScheduler(thresholding=True), 5, 0)
    with pytest.raises(atlas.Error, match="not finite"):
        schedulers.tabulate(diffusers.DDPMScheduler(variance_type="fixed_large_log"), 5, 0)


@pytest.mark.parametrize(
    ("counter", "key", "wanted"),
    [  # The known answers of Random123.
        ([0] * 4, [0] * 2, [0x6627E8D5, 0xE169C58D, 0xBC57AC4C, 0x9B00DBD8]),
        ([0x243F6A88, 0x85A308D3, 0x13198A2E, 0x03707344], [0xA4093822, 0x299F31D0], [0xD16CFE09, 0x94FDCCEB, 0x5001E420, 0x24126EA1]),
    ],
)  # fmt: skip
def test_philox(counter, key, wanted):
    g = atlas.GraphBuilder()
    words = list(g.input("words", (6,), "uint64"))
    g.output("bits", atlas.ops.stack(_noise.philox(words[:4], words[4:])))
    assert atlas.Session(g, "cpu").run(None, {"words": counter + key})[0].tolist() == wanted


def test_noise_is_normal_and_independent(update):
    shape = 2, 3, 128, 128
    origins = (9, 0), (10, 0), (9 + 2**32, 0), (9, 2**32)
    fields = np.concatenate([noise(update, 1, shape), *(noise(update, 0, shape, origin) for origin in origins)])
    fields = fields.reshape(len(fields), -1)
    assert stats.kstest(fields.ravel(), "norm").pvalue > 0.001
    likeness = np.corrcoef(np.vstack([fields, np.roll(fields[:1], 1)]))
    assert np.abs(likeness - np.eye(len(likeness))).max() < 5 / np.sqrt(fields.shape[1])
