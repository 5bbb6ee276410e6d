"""atlas.create_sampler on a small Stable Diffusion, against diffusers' own pipeline. It is compiled once, so with
pytest-xdist these tests stay in one process."""

import _thread
import contextlib
import gc
import json
import re
import subprocess
import sys
import threading

import diffusers
import numpy as np
import peft
import pytest
import torch
from safetensors.torch import save_file

import atlas
import pipelines
from atlas import _compiler, _native
from atlas.sampling._device import Device
from atlas.sampling._diffusers.compiling import Compiler
from pipelines import psnr, reference

pytestmark = pytest.mark.xdist_group("stable_diffusion")
PROMPTS = {"prompt": ["a cat", "Two DOGS, é!"], "negative_prompt": ["", "blurry"]}
QUICK = {"prompt": "a cat", "steps": 3, "seed": 5}
LARGE = {"height": 40, "width": 52}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    path = tmp_path_factory.mktemp("model")
    torch.manual_seed(1)
    # As in real models, the decoder needs the most memory for a large picture.
    pipelines.stable_diffusion(vae=pipelines.make_vae(block_out_channels=[80, 16])).save_pretrained(path)
    return path


@pytest.fixture(scope="module")
def cache(tmp_path_factory):
    return tmp_path_factory.mktemp("cache")


@pytest.fixture(scope="module")
def pipeline(folder):
    return diffusers.DiffusionPipeline.from_pretrained(folder)


@pytest.fixture(scope="module", params=["cpu", "cuda"])
def compiled(request, folder, cache):
    if request.param == "cuda" and not torch.cuda.is_available():
        pytest.skip("PyTorch finds no GPU")
    sampler = atlas.create_sampler(folder, request.param, precision="fp32", cache=cache, threads=1, quiet=True)
    sampler.plan(**LARGE)  # It waits for what is compiled in the background.
    return sampler


@pytest.fixture
def sampler(compiled):
    yield compiled
    atlas.set_memory_limit(compiled.device, None)
    compiled.reset_weights()
    compiled.gpu_memory = "auto"


@pytest.fixture
def no_compiler(monkeypatch):
    monkeypatch.setattr(_compiler, "_call", lambda *_: pytest.fail("it started the compiler"))


def used(sampler):
    gc.collect()
    usage = _native.memory_usage(sampler.device)
    return usage.used_bytes + usage.idle_bytes


@contextlib.contextmanager
def limited(sampler, budget):
    """The runtime refuses to pass the budget, and a shortage would warn, which fails the test."""
    sampler.gpu_memory = budget
    atlas.set_memory_limit(sampler.device, used(sampler) + sampler.gpu_memory)
    yield
    atlas.set_memory_limit(sampler.device, None)


def least_budget(sampler, **size):
    sampler.gpu_memory = 1000
    with pytest.raises(atlas.Error, match=r"gpu_memory is 1 kB, which is too little for the \w+") as refusal:
        sampler.plan(**size)
    assert refusal.value.code == "out_of_memory"
    return int(re.search(r"need at least .* \((\d+) bytes\)", str(refusal.value))[1])


# Pictures


@pytest.mark.parametrize("scheduler", [None, "ddpm", "ddim", "euler", "dpmsolver++"])
def test_matches_diffusers(sampler, pipeline, scheduler):
    arguments = {"steps": 20, "seed": 1, "scheduler": scheduler, **PROMPTS}
    decibels = psnr(sampler.sample(**arguments), reference(pipeline, sampler, 2, **arguments))
    print(f"StableDiffusionPipeline, {scheduler}: {decibels:.1f} dB")
    assert decibels >= 50


@pytest.mark.parametrize(
    "arguments",
    [
        {"guidance_scale": 1},
        {"guidance_scale": 12, "guidance_rescale": 0.7},
        {"scheduler": "ddim", "eta": 0.8},
        {"height": 4, "width": 2},
        {"height": 14, "width": 22},
        {"height": 12, "width": 36},
    ],
    ids=str,
)
def test_options_match_diffusers_and_compile_nothing(sampler, pipeline, no_compiler, monkeypatch, arguments):
    arguments = {"prompt": PROMPTS["prompt"], "steps": 4, "seed": 2, **arguments}
    monkeypatch.setattr(type(pipeline), "check_inputs", lambda *_: None)  # It wants sides for the usual VAE.
    assert psnr(sampler.sample(**arguments), reference(pipeline, sampler, 2, **arguments)) >= 50


def test_takes_a_scheduler_of_diffusers_and_first_latents(sampler, pipeline):
    settings = {"prediction_type": "v_prediction", "use_karras_sigmas": True, **pipelines.LATENT_SCHEDULE}
    arguments = QUICK | {"scheduler": diffusers.EulerDiscreteScheduler(**settings), "latents": torch.randn(1, 4, 8, 8)}
    assert psnr(sampler.sample(**arguments), reference(pipeline, sampler, 1, **arguments)) >= 50


def test_a_picture_depends_on_its_seed_and_index_alone(sampler):
    arguments = {"steps": 3, "seed": 2**63 + 5, "scheduler": "ddpm"}
    prompts = ["a", "cat", "a", "dog", "e"]
    together = sampler.sample(prompt=prompts, **arguments)
    assert sampler.last_plan.batch_size == 5
    np.testing.assert_array_equal(sampler.sample(prompt=prompts, batch_size=2, **arguments), together)
    np.testing.assert_array_equal(sampler.sample(prompt="dog", first_index=3, **arguments), together[3:4])
    assert psnr(together[:1], together[2:3]) < 30
    assert psnr(sampler.sample(prompt="a", **arguments | {"seed": 5}), together[:1]) < 30
    assert psnr(sampler.sample(steps=3), sampler.sample(steps=3)) < 30


def test_the_prompts_keys_and_values_are_made_once_and_the_host_stays_ahead(sampler, monkeypatch):
    events = []
    for method in ("start", "wait_for", "read", "write"):

        def note(self, what, *rest, method=method, original=getattr(Device, method)):  # noqa: B008
            events.append(what if method == "start" else method)
            return original(self, what, *rest)

        monkeypatch.setattr(Device, method, note)
    sampler.sample(**QUICK, scheduler="ddim")
    assert events.count("context") == 1
    loop = "network update_1 network wait_for update_0 network wait_for update_1 wait_for"
    assert " ".join(events[events.index("network") :]).startswith(loop)
    in_step, once = (sampler._pipeline.code(name).parameters for name in ("network", "context"))
    projections = [name for name in sampler.get_parameters() if re.search(r"attn2\.to_[kv]", name)]
    assert sorted(once) == sorted(projections) and len(once) == 4
    assert not set(once) & set(in_step)


def test_a_second_sampler_neither_traces_nor_compiles(sampler, folder, cache, no_compiler, monkeypatch, capsys):
    monkeypatch.setattr("atlas.sampling._diffusers.tracing.make_fx", None)
    again = atlas.create_sampler(str(folder), sampler.device, precision="fp32", cache=cache, gpu_memory="0.5 GB")
    np.testing.assert_array_equal(again.sample(**QUICK, progress=True), sampler.sample(**QUICK))
    printed = capsys.readouterr().err
    assert re.search(r"sampling 16x16 on \S+ in fp32, in .* of 500 MB; batches of 1; resident: text encoder", printed)
    assert "4/4" in printed  # PNDM runs the network once more than it steps.
    with pytest.raises(atlas.Error, match=r"too little .*\n.*pictures of 16x16 in fp32 need at least"):
        atlas.create_sampler(folder, sampler.device, precision="fp32", cache=cache, gpu_memory="10kB")


@pytest.mark.parametrize("fails", [False, True])
def test_the_first_picture_does_not_wait_for_other_sizes(sampler, folder, cache, monkeypatch, fails):
    may_go_on, compile_graphs = threading.Event(), Compiler.compile

    def held_back(self, graphs, **options):
        if "network" in (graphs := dict(graphs)):
            assert may_go_on.wait(60)
            if fails:
                raise atlas.Error("the disk is full")
        return compile_graphs(self, graphs.items(), **options)

    monkeypatch.setattr(Compiler, "compile", held_back)
    options = {"precision": "fp32", "cache": cache, "sizes": [(16, 16)], "gpu_memory": "1GB", "quiet": True}
    early = atlas.create_sampler(folder, sampler.device, **options)
    assert psnr(early.sample(**QUICK), sampler.sample(**QUICK)) >= 50
    threading.Timer(0.2, may_go_on.set).start()
    if fails:
        with pytest.raises(atlas.Error, match="the disk is full"):
            early.sample(**QUICK, **LARGE)
    else:
        assert psnr(early.sample(**QUICK, **LARGE), sampler.sample(**QUICK, **LARGE)) >= 50


# Callbacks


def test_a_callback_sees_each_steps_latents(sampler, pipeline):
    seen, wanted, steps = [], [], []

    def watch(step):
        steps.append(step)
        seen.append(step.latents())

    def watch_diffusers(_, index, timestep, tensors):
        wanted.append(tensors["latents"].numpy())
        return {}

    sampler.sample(**QUICK, callback=watch)
    reference(pipeline, sampler, 1, **QUICK, callback_on_step_end=watch_diffusers)
    np.testing.assert_allclose(seen, wanted, atol=1e-3)
    assert [(step.index, step.total, step.pictures) for step in steps] == [(i, 4, range(1)) for i in range(4)]
    with pytest.raises(atlas.Error, match="only within its callback"):
        steps[0].latents()
    with pytest.raises(atlas.Error, match="from its own callback"):
        sampler.sample(**QUICK, callback=lambda _: sampler.clear_cache())


def test_ctrl_c_stops_a_call_and_leaves_the_sampler_usable(sampler):
    before, steps = sampler.sample(**QUICK), []

    def interrupt_soon(step):
        if not steps:
            threading.Timer(0.02, _thread.interrupt_main).start()
        steps.append(step.index)

    with pytest.raises(KeyboardInterrupt):
        sampler.sample(64, steps=900, scheduler="ddim", callback=interrupt_soon, **LARGE)
    assert len(steps) < 900
    np.testing.assert_array_equal(sampler.sample(**QUICK), before)


# Memory


def test_every_budget_down_to_the_least_is_kept_and_gives_the_same_pictures(sampler):
    size = {"height": 76, "width": 84}
    whole = sampler.sample(3, **QUICK, **size)
    most, least, plans = sampler.last_plan.needed_bytes, least_budget(sampler, **size), []
    for budget in np.geomspace(1.1 * most, least, 5).round():
        with limited(sampler, budget):
            for _ in range(2):  # The second finds what the first has left.
                pictures = sampler.sample(3, **QUICK, **size)
                assert psnr(pictures, whole) >= (60 if sampler.last_plan.tiled_decoding else np.inf)
            plans.append(sampler.last_plan)
    assert (plans[0].batch_size, plans[0].offloaded, plans[0].tiled_decoding) == (3, (), False)
    assert plans[-1].batch_size == 1 and plans[-1].offloaded and plans[-1].tiled_decoding
    assert plans[-1].needed_bytes == least
    sampler.gpu_memory = least - 1
    with pytest.raises(atlas.Error, match=rf"\({least} bytes\)"):
        sampler.sample(**QUICK, **size)


def test_clear_cache_gives_all_the_memory_back(sampler):
    sampler.clear_cache()
    before, pictures = used(sampler), sampler.sample(**QUICK)
    assert used(sampler) - before == pytest.approx(sampler.memory_bytes, rel=0.05)
    sampler.clear_cache()
    assert (used(sampler), sampler.memory_bytes) == (before, 0)
    np.testing.assert_array_equal(sampler.sample(**QUICK), pictures)


def test_a_shortage_halves_the_batch_and_keeps_the_pictures(sampler, monkeypatch):
    arguments = QUICK | LARGE | {"scheduler": "ddpm"}
    wanted, batches = sampler.sample(8, **arguments), []
    room = sampler.plan(2, **LARGE).needed_bytes
    sampler.clear_cache()
    limit, start = used(sampler) + room, Device.start

    def lose_memory_midway(self, name):
        """As if another program had taken it, and the driver had then failed to build a graph."""
        if name == "network" and batches[-1:] == [range(4, 8)]:
            batches.append("lost")
            atlas.set_memory_limit(self.name, limit)
            raise atlas.Error("cannot build the graph", "out_of_memory")
        start(self, name)

    monkeypatch.setattr(Device, "start", lose_memory_midway)
    with pytest.warns(atlas.ModelWarning, match="out of memory .*going on in batches of 2"):
        pictures = sampler.sample(8, **arguments, batch_size=4, callback=lambda step: batches.append(step.pictures))
    np.testing.assert_array_equal(pictures, wanted)
    assert list(dict.fromkeys(batches)) == [range(4), range(4, 8), "lost", range(4, 6), range(6, 8)]
    assert sampler.last_plan.batch_size == 2


def test_a_shortage_in_the_decoder_tiles_it_and_shows_no_seam(sampler, pipeline):
    # A ramp gives each tile other statistics than the whole image's.
    latents = torch.randn(1, 4, 20, 28) + torch.linspace(-3, 3, 20)[:, None]
    arguments = QUICK | {"height": 40, "width": 56, "latents": latents}
    wanted = reference(pipeline, sampler, 1, **arguments)
    sampler.clear_cache()
    idle = used(sampler)

    def take_memory(_):
        atlas.set_memory_limit(sampler.device, idle + 1_000_000)

    with pytest.warns(atlas.ModelWarning, match="out of memory") as warned:
        pictures = sampler.sample(**arguments, callback=take_memory)
    assert sampler.last_plan.tiled_decoding
    assert re.search(r"tiles of at most (10|5|2) rows", str(warned[-1].message))
    assert psnr(pictures, wanted) >= 60 and np.abs(pictures.astype(int) - wanted).max() <= 1


def test_a_shortage_that_nothing_mends_is_an_error(sampler):
    wanted = sampler.sample(**QUICK)
    sampler.clear_cache()
    with pytest.warns(atlas.ModelWarning), pytest.raises(atlas.Error, match="nothing left to give up") as failure:
        sampler.sample(**QUICK, callback=lambda _: atlas.set_memory_limit(sampler.device, 1000))
    assert failure.value.code == "out_of_memory"
    with pytest.raises(atlas.Error, match=r"what atlas\.set_memory_limit leaves is .* too little"):
        sampler.sample(**QUICK)
    atlas.set_memory_limit(sampler.device, None)
    np.testing.assert_array_equal(sampler.sample(**QUICK), wanted)


# Weights


@pytest.fixture(scope="module")
def adapted(folder, tmp_path_factory):
    """The pipeline with an adapter in its U-Net and its text encoder, and the file that diffusers saves of that."""
    torch.manual_seed(1)
    pipeline, path, layers = diffusers.DiffusionPipeline.from_pretrained(folder), tmp_path_factory.mktemp("lora"), {}
    for name, targets in (
        ("unet", ["to_q", "to_k", "to_out.0", "conv1", "proj_in"]),
        ("text_encoder", ["q_proj", "v_proj"]),
    ):
        config = peft.LoraConfig(
            r=2, lora_alpha=9, alpha_pattern={targets[0]: 1}, target_modules=targets, init_lora_weights=False
        )
        getattr(pipeline, name).add_adapter(config)
        layers[f"{name}_lora_layers"] = peft.get_peft_model_state_dict(getattr(pipeline, name))
        layers[f"{name}_lora_adapter_metadata"] = config.to_dict()
    pipeline.save_lora_weights(path, **layers)
    return pipeline, path / "pytorch_lora_weights.safetensors"


def test_lora_matches_diffusers_and_comes_off_again(sampler, adapted, no_compiler):
    pipeline, file = adapted
    plain = sampler.sample(**QUICK)
    for scale in (1.0, 0.4):
        sampler.set_weights(file, scale=scale)
        wanted = reference(pipeline, sampler, 1, **QUICK, cross_attention_kwargs={"scale": scale})
        assert psnr(sampler.sample(**QUICK), wanted) >= 50 > 35 > psnr(plain, wanted)
    sampler.reset_weights()
    np.testing.assert_array_equal(sampler.sample(**QUICK), plain)


def test_takes_kohyas_names_in_bfloat16(sampler, adapted, tmp_path):
    pipeline, tensors = adapted[0], {}
    for prefix, network in (("lora_unet", pipeline.unet), ("lora_te_text_model", pipeline.text_encoder)):
        for name, layer in network.named_modules():
            if hasattr(layer, "lora_A"):
                key = f"{prefix}_{name.removeprefix('text_model.').replace('.', '_')}"
                tensors[f"{key}.lora_down.weight"] = layer.lora_A.default.weight
                tensors[f"{key}.lora_up.weight"] = layer.lora_B.default.weight
                tensors[f"{key}.alpha"] = torch.tensor(layer.lora_alpha["default"]).bfloat16()
    save_file(tensors, tmp_path / "kohya.safetensors")
    sampler.set_weights(tmp_path / "kohya.safetensors")
    assert psnr(sampler.sample(**QUICK), reference(pipeline, sampler, 1, **QUICK)) >= 50


def test_replaces_whole_weights(sampler, folder, no_compiler):
    tuned, plain = diffusers.DiffusionPipeline.from_pretrained(folder), sampler.sample(**QUICK)
    weights = dict(tuned.unet.named_parameters(prefix="unet")) | dict(tuned.vae.decoder.named_parameters("vae.decoder"))
    for weight in weights.values():
        weight.data = weight.data + 0.03 * torch.randn_like(weight)
    sampler.set_weights(weights)
    wanted = reference(tuned, sampler, 1, **QUICK)
    assert psnr(sampler.sample(**QUICK), wanted) >= 50 > 35 > psnr(plain, wanted)


QUERY = "unet.mid_block.attentions.0.transformer_blocks.0.attn1.to_q"
FACTORS = {f"{QUERY}.lora_A.weight": np.ones((2, 32)), f"{QUERY}.lora_B.weight": np.ones((32, 2))}


@pytest.mark.parametrize(
    ("weights", "message"),
    [
        ({"unet.conv_out.bias": np.ones(4), "conv_in.bias": np.ones(16)}, "the nearest name is 'unet.conv_in.bias'"),
        ({"unet.conv_in.weight": np.ones((16, 3, 3, 4))}, r"but the model takes \[16, 4, 3, 3\]"),
        ({"unet.conv_in.bias": np.full(16, np.nan)}, "not finite"),
        (FACTORS | {f"{QUERY}.lora_magnitude_vector": np.ones(32)}, "DoRA"),
        (FACTORS | {f"{QUERY}.lora_B.weight": np.ones((16, 2))}, "don't make the model's"),
        (FACTORS | {"unet.nowhere.lora_A.weight": np.ones((2, 2))}, "'unet.nowhere', which the model lacks"),
        ({f"{QUERY}.lora_A.weight": np.ones((2, 32))}, "lacks the factor 'up'"),
        ("absent.safetensors", "absent.safetensors: there is no such file"),
        (__file__, "cannot read it as a .safetensors file"),
    ],
    ids=lambda value: "" if isinstance(value, dict) or value == __file__ else value,
)
def test_bad_weights_change_nothing(sampler, weights, message):
    before = sampler.sample(**QUICK)
    with pytest.raises(atlas.Error, match=message):
        sampler.set_weights(weights)
    np.testing.assert_array_equal(sampler.sample(**QUICK), before)


@pytest.mark.parametrize("settings", [{"lora_alpha": "4"}, {"alpha_pattern": {"(": 1}}, {"alpha_pattern": [1]}])
def test_names_an_adapters_damaged_metadata(sampler, tmp_path, settings):
    settings = {f"unet.{name}": value for name, value in ({"lora_alpha": 4} | settings).items()}
    tensors = {name: torch.from_numpy(value) for name, value in FACTORS.items()}
    save_file(tensors, tmp_path / "adapter.safetensors", {"lora_adapter_metadata": json.dumps(settings)})
    with pytest.raises(atlas.Error, match="damaged lora_alpha or alpha_pattern"):
        sampler.set_weights(tmp_path / "adapter.safetensors")


@pytest.mark.parametrize(("weight", "network"), [("unet.conv_out", "denoiser"), ("vae.post_quant_conv", "decoder")])
def test_an_overflow_is_an_error_and_not_a_black_picture(sampler, weight, network):
    sampler.set_weights({f"{weight}.weight": np.full(sampler.get_parameters()[f"{weight}.weight"], 3e38)})
    with pytest.raises(atlas.Error, match=f"the {network} gave values that are not finite"):
        sampler.sample(**QUICK)


# Bad arguments


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"height": 17}, "the height is 17, but the model needs a multiple of 2\n  note: try 16 or 18"),
        ({"width": 260}, "compiled for at most 256\n  note: give create_sampler max_size=260"),
        ({"width": 16.0}, "the width must be an integer"),
        ({"prompt": "a " * 14 + "cat"}, "prompt has 17 tokens, but the text encoder takes at most 16\n.*'cat'"),
        ({"negative_prompt": "x" * 30}, "negative_prompt has 32 tokens"),
        ({"count": 3, "prompt": ["a", "b"]}, "prompt has 2 entries, for 3 pictures"),
        ({"prompt": [1]}, "prompt must be a str"),
        ({"prompt": "\udc80"}, "not valid Unicode"),
        ({"count": "a cat"}, "count must be an integer of 1 or more, not 'a cat'"),
        ({"class_labels": 3}, "the model takes a prompt"),
        ({"negative_prompt": "a", "guidance_scale": 1}, "negative_prompt needs guidance"),
        ({"guidance_scale": float("nan")}, "guidance_scale must be a finite number"),
        ({"scheduler": "fast"}, "unknown scheduler 'fast'; there are: ddpm, ddim"),
        ({"scheduler": "euler", "eta": 0.5}, "the EulerDiscreteScheduler takes no eta"),
        ({"scheduler": "ddim", "steps": 1001}, "the DDIMScheduler cannot take 1001 steps"),
        ({"steps": 0}, "steps must be an integer of 1 or more"),
        ({"seed": -1}, "seed must be an integer from 0"),
        ({"latents": np.zeros((1, 4, 8, 9))}, r"these pictures need \[1, 4, 8, 8\]"),
    ],
    ids=lambda value: "" if isinstance(value, dict) else value[:30],
)
def test_refuses_bad_arguments_by_cause(sampler, arguments, message):
    with pytest.raises(atlas.Error, match=message):
        sampler.sample(**arguments)


# Saving

WITHOUT_PYTORCH = """
import json, sys
sys.modules.update(torch=None, diffusers=None, transformers=None)
import atlas, numpy
folder, device, arguments, output = sys.argv[1:]
numpy.save(output, atlas.create_sampler(folder, device).sample(**json.loads(arguments)))
"""


def test_a_saved_sampler_needs_no_pytorch(sampler, adapted, tmp_path):
    sampler.set_weights(adapted[1])
    options = {"steps": [3, 4], "target": "cpu_native" if sampler.device == "cpu" else "cuda_native"}
    for _ in range(2):  # The second replaces the first.
        sampler.save(tmp_path / "saved", **options)
    arguments = {"steps": 4, "seed": 3, "scheduler": "dpmsolver++", **PROMPTS, **LARGE}
    words = [tmp_path / "saved", sampler.device, json.dumps(arguments), tmp_path / "out.npy"]
    subprocess.run([sys.executable, "-c", WITHOUT_PYTORCH, *words], check=True)
    np.testing.assert_array_equal(np.load(tmp_path / "out.npy"), sampler.sample(**arguments))
    assert sorted(path.name for path in tmp_path.iterdir()) == ["out.npy", "saved"]
