"""Samples from diffusion models.

    sampler = atlas.create_sampler("google/ddpm-cifar10-32")
    images = sampler.sample(4, steps=20, seed=0)

A sampler runs a `_pipeline.Pipeline`: programs that hold no weights, the weights on the host, and a table of
coefficients for each scheduler. `_diffusers` makes one with PyTorch, and `_folder` reads one that was saved. Nothing
else here needs PyTorch.

    _request     checks a call's arguments
    _stages      lists the buffers and the programs of each stage: text, denoising, decoding and the safety checker
    _planner     fits those into the budget
    _device      loads programs, and lends the buffers from one block of memory
    _run         makes the pictures, and gives way when memory runs out
"""

from atlas.sampling._create import create_sampler
from atlas.sampling._planner import Plan
from atlas.sampling._run import Step
from atlas.sampling._sampler import Sampler

__all__ = ["Plan", "Sampler", "Step", "create_sampler"]
