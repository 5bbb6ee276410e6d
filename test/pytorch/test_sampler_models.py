"""The other kinds of pipeline that atlas.create_sampler takes, and folders as people save them."""

import json
import re
import shutil

import diffusers
import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file

import atlas
import pipelines
from atlas.sampling._diffusers import describing, loading
from pipelines import psnr, reference

SCHEDULERS = "ddpm", "ddim", "euler", "dpmsolver++"


def create(model, device="cpu", **options):
    return atlas.create_sampler(model, device, **{"precision": "fp32", "threads": 1, "quiet": True} | options)


def check_schedulers(pipeline, sampler, **arguments):
    for scheduler in SCHEDULERS:
        arguments |= {"steps": 20, "seed": 7, "scheduler": scheduler}
        decibels = psnr(sampler.sample(2, **arguments), reference(pipeline, sampler, 2, **arguments))
        print(f"{type(pipeline).__name__}, {scheduler}: {decibels:.1f} dB")
        assert decibels >= 50


def edit(path, **changes):
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def test_dit(device):
    pipeline = pipelines.dit()
    sampler = create(pipeline, device)
    check_schedulers(pipeline, sampler, class_labels=[1, 207])
    by_name = sampler.sample(class_labels=["Carassius auratus", "golden retriever"], steps=2, seed=0, guidance_scale=1)
    assert (
        psnr(by_name, reference(pipeline, sampler, 2, class_labels=[1, 207], steps=2, seed=0, guidance_scale=1)) >= 50
    )
    for arguments, message in (
        ({"class_labels": 1000}, "a class label must be an integer from 0 to 999"),
        ({"class_labels": "goldfisch"}, "the nearest name is 'goldfish'"),
        ({"prompt": "a cat"}, "the model takes class_labels"),
        ({"height": 32}, "makes only pictures of 16x16"),
    ):
        with pytest.raises(atlas.Error, match=message):
            sampler.sample(**arguments)


def test_a_pixel_model_of_one_channel_from_a_flat_folder_of_bin_files(tmp_path, device):
    made = pipelines.unconditional(in_channels=1, out_channels=1, sample_size=(8, 12))
    made.save_pretrained(tmp_path / "model", safe_serialization=False)
    for component in ("unet", "scheduler"):
        shutil.copytree(tmp_path / "model" / component, tmp_path / "model", dirs_exist_ok=True)
        shutil.rmtree(tmp_path / "model" / component)
    sampler = create(tmp_path / "model", device)
    check_schedulers(diffusers.DiffusionPipeline.from_pretrained(tmp_path / "model"), sampler)
    assert sampler.sample(3, steps=1).shape == (3, 8, 12, 1)
    with pytest.raises(atlas.Error, match="the width is 9, but the model needs a multiple of 2"):
        sampler.sample(width=9)
    for arguments in ({"prompt": "a cat"}, {"guidance_scale": 3}):
        with pytest.raises(atlas.Error, match="the model is unconditional"):
            sampler.sample(**arguments)


def test_the_published_cifar10_model(long, device):
    name = "google/ddpm-cifar10-32"
    check_schedulers(diffusers.DDPMPipeline.from_pretrained(name), create(name, device))


def test_stable_diffusion_xl(long, tmp_path, device):
    made = pipelines.stable_diffusion_xl()
    made.save_pretrained(tmp_path / "model")
    made.watermark = object()
    with pytest.raises(atlas.Error, match="adds a watermark"):
        create(made)
    pipeline = diffusers.DiffusionPipeline.from_pretrained(tmp_path / "model", add_watermarker=False)
    sampler = create(tmp_path / "model", device, sizes=[(24, 32)])
    check_schedulers(pipeline, sampler, prompt=["a cat!", "a dog"])
    arguments = {"prompt": "a cat", "negative_prompt": "", "height": 24, "width": 32, "steps": 5, "seed": 0}
    assert psnr(sampler.sample(**arguments), reference(pipeline, sampler, 1, **arguments)) >= 50


def test_the_safety_checker_blacks_out_what_diffusers_does(long, tmp_path, device):
    torch.manual_seed(3)
    pipeline = pipelines.stable_diffusion(**pipelines.make_safety_checker())
    arguments = {"prompt": ["a cat"] * 12, "height": 16, "width": 24, "steps": 2, "seed": 0}
    checker, unchecked = pipeline.safety_checker, create(pipeline, device, safety_checker=False)
    plain = unchecked.sample(**arguments)
    # Half of the pictures are to pass a threshold, one of them only because it needs special care.
    pixels = pipeline.feature_extractor(list(plain), return_tensors="pt").pixel_values
    embedded = checker.visual_projection(checker.vision_model(pixels)[1]).detach()
    likeness = torch.cosine_similarity(embedded, checker.concept_embeds[:1]).sort().values
    checker.concept_embeds_weights[0] = likeness[6] + 0.005
    checker.special_care_embeds_weights[0] = -1
    pipeline.save_pretrained(tmp_path / "model")

    sampler = create(tmp_path / "model", device)
    with pytest.warns(atlas.ModelWarning, match="the safety checker flagged the pictures"):
        pictures = sampler.sample(**arguments)
    wanted = reference(pipeline, sampler, 12, **arguments).any((1, 2, 3))
    assert 3 <= wanted.sum() <= 6
    np.testing.assert_array_equal(pictures, plain * wanted[:, None, None, None])


@pytest.mark.parametrize(
    ("make", "conditions"),
    [
        (lambda: diffusers.DDPMPipeline.from_pretrained("google/ddpm-cifar10-32"), {}),
        (pipelines.stable_diffusion, {"prompt": ["a cat", "a dog"]}),
        (pipelines.dit, {"class_labels": [1, 207]}),
    ],
    ids=["cifar10", "stable_diffusion", "dit"],
)
def test_fp16_is_as_close_to_fp32_as_diffusers_own(long, device, make, conditions):
    if device == "cpu" and not conditions:
        pytest.skip("on a CPU, PyTorch takes many minutes for this model in fp16")
    exact, half = make(), make().to(device, torch.float16)
    sampler = create(exact, device, precision="fp16")
    for scheduler in SCHEDULERS:
        arguments = {"steps": 20, "seed": 7, "scheduler": scheduler, **conditions}
        wanted = reference(exact, sampler, 2, **arguments)
        own, theirs = (
            psnr(x, wanted) for x in (sampler.sample(2, **arguments), reference(half, sampler, 2, **arguments))
        )
        print(f"{type(exact).__name__}, {scheduler}: {own:.1f} dB, and diffusers' {theirs:.1f} dB")
        assert own >= theirs - 2


def test_bf16_survives_saving(long, tmp_path, device):
    pipeline, arguments = pipelines.dit(), {"class_labels": [1, 207], "steps": 5, "seed": 0}
    sampler = create(pipeline, device, precision="bf16")
    pictures = sampler.sample(**arguments)
    wanted = reference(pipeline, sampler, 2, **arguments)
    assert psnr(pictures, wanted) >= psnr(reference(pipeline.to(torch.bfloat16), sampler, 2, **arguments), wanted) - 2
    sampler.save(tmp_path / "saved")
    np.testing.assert_array_equal(create(tmp_path / "saved", device, precision="auto").sample(**arguments), pictures)


# Folders


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    path = tmp_path_factory.mktemp("original")
    pipelines.stable_diffusion(**pipelines.make_safety_checker()).save_pretrained(path)
    return path


@pytest.fixture
def folder(original, tmp_path):
    return shutil.copytree(original, tmp_path / "model")


def test_reads_a_folder_as_stable_diffusion_1_was_published(original, folder):
    """With the names and the files of the libraries' earlier releases."""
    tokenizer = json.loads((folder / "tokenizer/tokenizer.json").read_text())["model"]
    (folder / "tokenizer/tokenizer.json").unlink()
    (folder / "tokenizer/vocab.json").write_text(json.dumps(tokenizer["vocab"]))
    (folder / "tokenizer/merges.txt").write_text("#version: 0.2\nc a\nca t</w>\n")
    for component, new, old in (
        ("text_encoder", "", "text_model."),
        ("safety_checker", "vision_model.", "vision_model." * 2),
    ):
        tensors = load_file(folder / component / "model.safetensors")
        renamed = {name if name.startswith(old) else re.sub(f"^{new}", old, name): x for name, x in tensors.items()}
        torch.save(
            renamed | {f"{old}embeddings.position_ids": torch.arange(16)[None]},
            folder / component / "pytorch_model.bin",
        )
        (folder / component / "model.safetensors").unlink()
    edit(folder / "feature_extractor/preprocessor_config.json", size=12, crop_size=12)

    earlier, today = (loading.load(path, "fp32", None, True, None, None) for path in (folder, original))
    for name, network in today.networks.items():
        torch.testing.assert_close(earlier.networks[name].state_dict(), network.state_dict(), rtol=0, atol=0)
    assert earlier.tokenizers[0]("a cat!") == today.tokenizers[0]("a cat!")
    first, second = (describing.describe(source, "fp32", "cpu", None, None, None) for source in (earlier, today))
    assert first == second and first.safety


def test_finds_the_only_variant(tmp_path):
    pipeline = pipelines.stable_diffusion().to(torch.float16)
    pipeline.save_pretrained(tmp_path, variant="fp16")
    source = loading.load(tmp_path, "fp32", None, True, None, None)
    assert torch.equal(source.networks["unet"].conv_in.weight, pipeline.unet.conv_in.weight.float())
    with pytest.raises(atlas.Error, match="no weights of the variant 'ema'"):
        create(tmp_path, variant="ema")


@pytest.mark.parametrize(
    ("path", "message"),
    [
        ("model_index.json", "model_index.json is missing"),
        ("unet/config.json", "unet/config.json is missing"),
        ("vae/diffusion_pytorch_model.safetensors", "vae has no weights"),
        ("text_encoder", "text_encoder is missing"),
        ("tokenizer/tokenizer.json", "tokenizer/vocab.json is missing"),
        ("scheduler/scheduler_config.json", "scheduler_config.json is missing"),
        ("safety_checker", "safety_checker is missing"),
    ],
)
def test_names_the_missing_file(folder, path, message):
    (folder / path).rename(folder.parent / "gone")
    with pytest.raises(atlas.Error, match=message) as refusal:
        create(folder)
    assert refusal.value.code == "io_error"


@pytest.mark.parametrize("file", ["unet/diffusion_pytorch_model.safetensors", "text_encoder/model.safetensors"])
def test_refuses_weights_that_are_incomplete(folder, file):
    tensors = {name: tensor.clone() for name, tensor in load_file(folder / file).items()}
    del tensors[max(tensors)]
    save_file(tensors, folder / file, {"format": "pt"})
    with pytest.raises(atlas.Error, match=r"the weights in .* lack '.*\.weight'"):
        create(folder)
    (folder / file).write_bytes((folder / file).read_bytes()[:-100])
    with pytest.raises(atlas.Error, match=f"cannot load .*{file.partition('/')[0]}"):
        create(folder)


@pytest.mark.parametrize(
    ("file", "changes", "message"),
    [
        ("model_index.json", {"_class_name": "FluxPipeline"}, "the pipeline FluxPipeline is not supported; these are"),
        (
            "model_index.json",
            {"scheduler": ["diffusers", "ScoreSdeVeScheduler"]},
            "ScoreSdeVeScheduler is not supported",
        ),
        ("model_index.json", {"vae": ["diffusers", "AutoencoderTiny"]}, "vae is a AutoencoderTiny, but must be"),
        ("text_encoder/config.json", {"use_attention_mask": True}, "has use_attention_mask"),
        ("tokenizer/tokenizer_config.json", {"model_max_length": 77}, "has 16 positions"),
        ("feature_extractor/preprocessor_config.json", {"do_center_crop": False}, "safety_checker=False"),
    ],
)
def test_refuses_what_it_does_not_implement(folder, file, changes, message):
    edit(folder / file, **changes)
    with pytest.raises(atlas.Error, match=message):
        create(folder)


@pytest.mark.parametrize(
    ("options", "message"),
    [({"in_channels": 9}, "takes 9 channels for latents of 4"), ({"time_cond_proj_dim": 8}, "has time_cond_proj_dim")],
)
def test_refuses_a_unet_with_further_inputs(options, message):
    with pytest.raises(atlas.Error, match=message):
        create(pipelines.stable_diffusion(unet=pipelines.make_unet(**options)))


def test_refuses_a_module_whose_path_depends_on_a_size():
    pipeline = pipelines.unconditional(
        block_out_channels=[8], down_block_types=["DownBlock2D"], up_block_types=["UpBlock2D"]
    )
    pipeline.unet.conv_in.register_forward_hook(lambda _, __, x: x * 2 if x.shape[0] > 400 else x)
    with pytest.raises(
        atlas.Error, match=r"cannot compile the unet: the path .* depends on a size, at .*test_sampler_models"
    ):
        create(pipeline)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"model": "./absent"}, "absent: there is no such folder"),
        ({"model": __file__}, "from_single_file"),
        ({"model": 3}, "not a int"),
        ({"gpu_memory": "lots"}, 'gpu_memory must be "auto"'),
        ({"gpu_memory": 2.5}, 'gpu_memory must be "auto"'),
        ({"precision": "int8"}, "unknown precision 'int8'"),
        ({"device": "tpu"}, "unknown device 'tpu'"),
        ({"sizes": [(17, 16)]}, "the height is 17"),
        ({"sizes": (16, 16)}, "sizes must be a list of"),
        ({"scheduler": "fast"}, "unknown scheduler"),
    ],
)
def test_refuses_bad_options(original, options, message):
    with pytest.raises(atlas.Error, match=message):
        create(**{"model": original} | options)
