"""Saved samplers: a stored one of each format, folders that must survive, and the CUDA path on the stand-in driver.

`python test_sampler_folders.py` writes the stored sampler of today's format. One that is committed must never change.
"""

import json
import os
import shutil
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

import numpy as np
import pytest

import atlas
import pipelines
from atlas import _install
from atlas.sampling import _folder
from pipelines import psnr

STORED = Path(__file__).with_name("samplers")
ARGUMENTS = {"prompt": ["a cat", "a dog"], "negative_prompt": "x", "steps": 3, "seed": 11, "height": 40, "width": 48}


def store():
    """With diffusers' own pictures beside it."""
    pipeline = pipelines.least_stable_diffusion()
    sampler = atlas.create_sampler(pipeline, "cpu", scheduler="ddpm", max_size=96)
    arguments = ARGUMENTS | {"negative_prompt": ["x", "x"], "scheduler": "ddpm"}
    with tempfile.TemporaryDirectory() as folder, tarfile.open(STORED / f"{_folder.VERSION}.tar.xz", "x:xz") as archive:
        sampler.save(f"{folder}/sampler", target="cpu_sse2", schedulers=["euler"], steps=[2, 3, 5])
        np.save(f"{folder}/pictures.npy", pipelines.reference(pipeline, sampler, 2, **arguments))
        for name in ("sampler", "pictures.npy"):
            archive.add(f"{folder}/{name}", name)


def unpack(version, folder):
    with tarfile.open(STORED / f"{version}.tar.xz") as archive:
        archive.extractall(folder, filter="data")
    return folder / "sampler"


@pytest.fixture
def saved(tmp_path):
    return unpack(_folder.VERSION, tmp_path)


def load(folder, **options):
    return atlas.create_sampler(folder, "cpu", threads=1, quiet=True, **options)


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize("version", range(1, _folder.VERSION + 1))
def test_a_stored_sampler_gives_diffusers_pictures(tmp_path, version):
    sampler, wanted = load(unpack(version, tmp_path)), np.load(tmp_path / "pictures.npy")
    assert psnr(sampler.sample(**ARGUMENTS), wanted) >= 50
    assert not sampler.last_plan.tiled_decoding
    sampler.clear_cache()
    try:
        with pytest.warns(atlas.ModelWarning, match="out of memory"):
            tiled = sampler.sample(**ARGUMENTS, callback=lambda _: atlas.set_memory_limit("cpu", 160_000))
    finally:
        atlas.set_memory_limit("cpu", None)
    assert sampler.last_plan.tiled_decoding and psnr(tiled, wanted) >= 50


def test_refuses_a_later_format(saved):
    manifest = json.loads((saved / "sampler.json").read_text())
    (saved / "sampler.json").write_text(json.dumps(manifest | {"version": _folder.VERSION + 1, "model": None}))
    with pytest.raises(atlas.Error, match=f"format version {_folder.VERSION + 1}, but this ATLAS reads up to"):
        load(saved)


@pytest.mark.parametrize(
    "name", ["sampler.json", "network.atlas", "weights.safetensors", "schedules.safetensors", "tokenizer_0.json"]
)
def test_names_a_file_that_is_cut_short_or_missing(saved, name):
    (saved / name).write_bytes((saved / name).read_bytes()[:-40])
    with pytest.raises(atlas.Error, match=name.partition("_")[0].partition(".")[0]):
        load(saved).sample(**ARGUMENTS)
    (saved / name).unlink()
    with pytest.raises(atlas.Error, match=f"{name}: .*(?i:no such file)"):
        load(saved)


def test_says_what_it_was_not_saved_with(saved):
    sampler = load(saved, scheduler="euler")
    for arguments, message in (
        ({"steps": 4}, "the scheduler 'euler' was saved for 2 to 3, 5 steps, and not for 4"),
        ({"steps": 2, "scheduler": "ddim"}, "saved with the schedulers ddpm, euler; not with 'ddim'"),
        ({"steps": 2, "eta": 0.5}, "with no eta of 0.5"),
    ):
        with pytest.raises(atlas.Error, match=message):
            sampler.sample(**arguments)
    for options, message in (({"precision": "fp16"}, "saved in fp32"), ({"max_size": 64}, "already compiled")):
        with pytest.raises(atlas.Error, match=message):
            load(saved, **options)


def test_saves_over_its_own_folder_and_through_a_link(saved, tmp_path):
    sampler, link = load(saved), tmp_path / "link"
    sampler.set_weights({"vae.decoder.conv_out.bias": [0.5, 0, -0.5]})
    link.symlink_to(saved)
    sampler.save(link)
    assert link.is_symlink()
    np.testing.assert_array_equal(load(saved).sample(**ARGUMENTS), sampler.sample(**ARGUMENTS))
    assert psnr(sampler.sample(**ARGUMENTS), np.load(tmp_path / "pictures.npy")) < 30


def test_never_replaces_what_is_not_its_own(saved, tmp_path):
    sampler = load(saved)
    (saved / "notes.txt").write_text("mine")
    before = contents(tmp_path)
    for folder, message in (
        (saved, "has notes.txt, which saving would remove"),
        (tmp_path, "is not a sampler"),
        (tmp_path / "pictures.npy", "is not a sampler"),
        (tmp_path / "pictures.npy" / "inside", "cannot save to"),
    ):
        with pytest.raises(atlas.Error, match=message):
            sampler.save(folder)
    assert contents(tmp_path) == before


@pytest.mark.parametrize("failing", ["write_bytes", "rename"])
@pytest.mark.parametrize("failure", [OSError(28, "No space left on device"), KeyboardInterrupt()], ids=repr)
def test_a_save_that_fails_leaves_the_former_one(saved, tmp_path, monkeypatch, failing, failure):
    sampler, before, calls, original = load(saved), contents(tmp_path), [], getattr(Path, failing)
    sampler.set_weights({"vae.decoder.conv_out.bias": [0.5, 0, -0.5]})

    def fail_the_second(*arguments):
        calls.append(arguments)
        if len(calls) == 2:
            raise failure
        return original(*arguments)

    monkeypatch.setattr(Path, failing, fail_the_second)
    with pytest.raises(atlas.Error if isinstance(failure, OSError) else KeyboardInterrupt):
        sampler.save(saved)
    assert contents(tmp_path) == before
    assert sorted(path.name for path in tmp_path.iterdir()) == ["pictures.npy", "sampler"]


ON_THE_STAND_IN = """
import json, sys, warnings
sys.modules.update(torch=None, diffusers=None, transformers=None)
import atlas, numpy
folder, arguments, output = sys.argv[1:]
arguments, sampler = json.loads(arguments), atlas.create_sampler(folder, "cuda")
whole, single = sampler.sample(**arguments), sampler.sample(batch_size=1, **arguments)
sampler.clear_cache()
tiled = sampler.sample(callback=lambda _: atlas.set_memory_limit("cuda", 20_000), **arguments)
assert sampler.device == "cuda:0" and sampler.last_plan.tiled_decoding
numpy.save(output, [whole, single, tiled])
"""


def test_the_cuda_path_on_the_stand_in(long, tmp_path):
    """Its kernels run on the host under AddressSanitizer, whose runtime Python must load first."""
    stand_in = _install.prefix() / "test" / "StandIn"
    clang = shutil.which("clang++")
    sanitizers = list(Path(clang).parents[1].glob("lib/clang/*/lib/linux/libclang_rt.asan-x86_64.so")) if clang else []
    if not sanitizers or not (stand_in / "libcuda.so.1").exists():
        pytest.skip("it needs the build tree's stand-in for the driver, and Clang's AddressSanitizer")
    sampler = atlas.create_sampler(pipelines.least_stable_diffusion(), "cpu", scheduler="ddpm", quiet=True)
    sampler.save(tmp_path / "sampler", target="portable", schedulers=[], steps=[3])
    arguments = ARGUMENTS | {"height": 12, "width": 16, "guidance_rescale": 0.5}
    environment = os.environ | {
        "LD_PRELOAD": f"{sanitizers[0]} {sanitizers[0].parents[4] / 'libstdc++.so.6'}",
        "ASAN_OPTIONS": "detect_leaks=0:detect_stack_use_after_return=0",
        "ATLAS_CUDA_DRIVER": str(stand_in / "libcuda.so.1"),
        "ATLAS_NVRTC": str(stand_in / "libnvrtc.so.13"),
    }
    words = [tmp_path / "sampler", json.dumps(arguments), tmp_path / "out.npy"]
    subprocess.run([sys.executable, "-c", ON_THE_STAND_IN, *words], env=environment, check=True)
    whole, single, tiled = np.load(tmp_path / "out.npy")
    np.testing.assert_array_equal(whole, single)
    assert min(psnr(pictures, sampler.sample(**arguments)) for pictures in (whole, tiled)) >= 50


if __name__ == "__main__":
    store()
