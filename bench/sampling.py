"""Measures a sampler on a GPU, with Stable Diffusion 1.5's shape and random weights: `sampling.py [PART...]`.

    speed      a picture of 512x512 in 20 steps, beside diffusers under torch.compile with CUDA graphs; and the first
    accuracy   fp16 against diffusers in fp32, beside diffusers' own fp16, for four schedulers
    memory     8 pictures of 1024x1024 under 2.5 GB, against those with no limit; then with memory taken away midway

Each result is a line of JSON, and the status is 1 if any misses its goal. Both sides start with empty caches, from a
pipeline that is loaded. They compile side by side, and are then timed one at a time.
"""

from __future__ import annotations

import argparse
import copy
import itertools
import json
import multiprocessing
import os
import statistics
import sys
import tempfile
import time
import warnings
from collections.abc import Callable, Iterator
from multiprocessing.connection import Connection
from typing import Any

import diffusers
import numpy as np
import torch
import transformers
from tokenizers.pre_tokenizers import ByteLevel

import atlas
from atlas import _native

PARTS = "speed", "accuracy", "memory"
PROMPT, STEPS = "an astronaut riding a horse", 20
LARGE: dict[str, Any] = {"height": 1024, "width": 1024}
LIMIT, SHORTAGE = 2_500_000_000, 800_000_000
SCHEDULERS = {
    "ddpm": diffusers.DDPMScheduler,
    "ddim": diffusers.DDIMScheduler,
    "euler": diffusers.EulerDiscreteScheduler,
    "dpmsolver++": diffusers.DPMSolverMultistepScheduler,
}
Row = dict[str, Any]


def stable_diffusion(device: str) -> Any:
    """In fp16."""
    torch.manual_seed(0)
    letters = sorted(ByteLevel.alphabet())
    words = [*letters, *(f"{letter}</w>" for letter in letters), "<|startoftext|>", "<|endoftext|>"]
    tokenizer = transformers.CLIPTokenizer({word: i for i, word in enumerate(words)}, [], model_max_length=77)
    text = transformers.CLIPTextConfig(hidden_size=768, intermediate_size=3072, num_attention_heads=12)
    blocks = {"down_block_types": ("DownEncoderBlock2D",) * 4, "up_block_types": ("UpDecoderBlock2D",) * 4}
    schedule = {"beta_start": 0.00085, "beta_end": 0.012, "beta_schedule": "scaled_linear", "steps_offset": 1}
    with torch.device(device):
        networks = {
            "unet": diffusers.UNet2DConditionModel(sample_size=64, cross_attention_dim=768).half(),
            "vae": diffusers.AutoencoderKL(block_out_channels=(128, 256, 512, 512), layers_per_block=2, **blocks),
            "text_encoder": transformers.CLIPTextModel(text),
        }
    pipeline = diffusers.StableDiffusionPipeline(
        **{name: network.half().eval() for name, network in networks.items()},
        tokenizer=tokenizer,
        scheduler=diffusers.DPMSolverMultistepScheduler(**schedule),
        safety_checker=None,
        feature_extractor=None,
        requires_safety_checker=False,
    )
    pipeline.set_progress_bar_config(disable=True)
    return pipeline


def draw(pipeline: Any) -> Any:
    images = pipeline(PROMPT, num_inference_steps=STEPS, output_type="pt").images
    return (images.float() * 255).round().to(torch.uint8).permute(0, 2, 3, 1).cpu().numpy()


def seconds(call: Callable[[], object]) -> float:
    started = time.perf_counter()
    call()
    return time.perf_counter() - started


def milliseconds(call: Callable[[], object]) -> float:
    """The median of 7 calls, after 2 more."""
    return round(1e3 * statistics.median([seconds(call) for _ in range(9)][2:]), 2)


def psnr(pictures: Any, wanted: Any) -> float:
    """Of the worst picture. It is 99 for the same bytes."""
    if min(picture.std() for picture in wanted) < 5:
        raise SystemExit("the pictures are flat, so they show nothing")
    error = ((pictures.astype(np.float32) - wanted) ** 2).mean((1, 2, 3)).max()
    return round(float(10 * np.log10(255**2 / error)), 1) if error else 99.0


def compete(build: Callable[[str], Any], device: str, parent: Connection) -> None:
    """As diffusers' guide to torch.compile has it."""
    pipeline = build(device)
    for network in (pipeline.unet, pipeline.vae):
        network.to(memory_format=torch.channels_last)
    pipeline.unet = torch.compile(pipeline.unet, mode="reduce-overhead", fullgraph=True)
    pipeline.vae.decode = torch.compile(pipeline.vae.decode, mode="reduce-overhead", fullgraph=True)
    parent.send(seconds(lambda: draw(pipeline)))
    parent.recv()
    parent.send(milliseconds(lambda: draw(pipeline)))


def measure_speed(sampler: atlas.Sampler, first: float, peer: Connection) -> Iterator[Row]:
    peers_first = peer.recv()
    row = {"atlas_s": round(first, 1), "peer_s": round(peers_first, 1), "ratio": round(peers_first / first, 2)}
    yield {"name": "first picture", **row, "met": peers_first >= 3 * first}
    peer.send(None)
    theirs, own = peer.recv(), milliseconds(lambda: sampler.sample(prompt=PROMPT, steps=STEPS))
    row = {"atlas_ms": own, "peer_ms": theirs, "ratio": round(theirs / own, 2)}
    yield {"name": "picture", **row, "met": theirs >= 1.6 * own}


class SamplersNoise(torch.overrides.TorchFunctionMode):
    """Has `torch.randn` give a sampler's draws in turn."""

    def __init__(self, sampler: atlas.Sampler) -> None:
        super().__init__()
        self.draws = (sampler.noise(seed=0, draw=number) for number in itertools.count())

    def __torch_function__(self, function: Any, types: Any, arguments: Any = (), options: Any = None) -> Any:
        result = function(*arguments, **options or {})
        return torch.from_numpy(next(self.draws)).to(result) if function is torch.randn else result


def measure_accuracy(sampler: atlas.Sampler, half: Any) -> Iterator[Row]:
    torch.backends.cudnn.allow_tf32 = False
    exact, config = copy.deepcopy(half).to(torch.float32), half.scheduler.config
    for name, kind in SCHEDULERS.items():
        pictures = [sampler.sample(prompt=PROMPT, steps=STEPS, seed=0, scheduler=name)]
        for pipeline in (half, exact):
            pipeline.scheduler = kind.from_config(config, **{"clip_sample": False} if name.startswith("dd") else {})
            with SamplersNoise(sampler):
                pictures.append(draw(pipeline))
        own, theirs = (psnr(picture, pictures[-1]) for picture in pictures[:2])
        yield {"name": f"fp16 {name}", "atlas_db": own, "peer_db": theirs, "met": own >= theirs - 2}


def measure_memory(sampler: atlas.Sampler) -> Iterator[Row]:
    """The runtime counts its own peak. The driver's figure adds code and graphs, and is read after each step."""
    device, arguments = sampler.device, {"prompt": PROMPT, "steps": STEPS, "seed": 0, **LARGE}
    unlimited = sampler.sample(8, **arguments)
    sampler.gpu_memory = LIMIT  # With no model loaded, the runtime's count starts again.
    free = [_native.device_properties(device).free_bytes]
    atlas.set_memory_limit(device, LIMIT)
    started = time.perf_counter()
    with warnings.catch_warnings():
        warnings.simplefilter("error", atlas.ModelWarning)
        pictures = sampler.sample(
            8, callback=lambda _: free.append(_native.device_properties(device).free_bytes), **arguments
        )
    elapsed, peak = time.perf_counter() - started, _native.memory_usage(device).peak_used_bytes
    row = {"peak_bytes": peak, "driver_bytes": free[0] - min(free), "db": psnr(pictures, unlimited)}
    is_met = max(peak, free[0] - min(free)) <= LIMIT and row["db"] >= 40
    yield {"name": "limit", **row, "s": round(elapsed, 1), "plan": str(sampler.last_plan), "met": is_met}

    sampler.clear_cache()

    def take_memory(step: atlas.sampling.Step) -> None:
        if step.index == STEPS // 2:
            atlas.set_memory_limit(device, SHORTAGE)

    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", atlas.ModelWarning)
        pictures = sampler.sample(1, callback=take_memory, **arguments)
    failures = sum("out of memory" in str(warning.message) for warning in caught)
    row = {"failed_allocations": failures, "db": psnr(pictures, unlimited[:1])}
    yield {"name": "shortage", **row, "plan": str(sampler.last_plan), "met": failures > 0 and row["db"] >= 40}


def measure(parts: list[str], build: Callable[[str], Any], device: str) -> Iterator[Row]:
    context = multiprocessing.get_context("spawn")
    ours, theirs = context.Pipe()
    peer = context.Process(target=compete, args=(build, device, theirs))
    try:
        if "speed" in parts:
            peer.start()
        theirs.close()
        pipeline = build(device)
        started = time.perf_counter()
        sampler = atlas.create_sampler(pipeline, device, precision="fp16", quiet=True)
        sampler.sample(prompt=PROMPT, steps=STEPS)
        first = time.perf_counter() - started
        yield {"name": "device", "card": _native.device_properties(device).name, "first_picture_s": round(first, 1)}
        if "accuracy" in parts:
            yield from measure_accuracy(sampler, pipeline)
        if "speed" in parts:
            yield from measure_speed(sampler, first, ours)
    finally:
        if peer.is_alive():
            peer.kill()
            peer.join()
    if "memory" in parts:
        yield from measure_memory(sampler)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("parts", nargs="*", metavar="PART", default=list(PARTS))
    parts = parser.parse_args().parts
    if unknown := set(parts) - set(PARTS):
        parser.error(f"there is no part {min(unknown)}")
    if not torch.cuda.is_available():
        sys.exit("sampling.py: PyTorch finds no GPU")
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as caches:
        for name in ("ATLAS_CACHE_DIR", "TORCHINDUCTOR_CACHE_DIR", "TRITON_CACHE_DIR"):
            os.environ[name] = f"{caches}/{name}"
        missed = False
        for row in measure(parts, stable_diffusion, "cuda"):
            print(json.dumps(row), flush=True)
            missed |= not row.get("met", True)
    sys.exit(int(missed))


if __name__ == "__main__":
    main()
