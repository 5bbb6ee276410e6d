"""Compiles a pipeline of diffusers. This needs PyTorch, diffusers and transformers.

loading      reads a folder or a repository, and refuses what is incomplete
describing   reads what it takes off its configs, and refuses the settings that are not implemented
networks     says which functions of the pipeline's modules become programs; `tiles` does so for a tiled decode
tracing      writes those as graphs, which `compiling` turns into artifacts
schedulers   reads each step's coefficients off diffusers' own scheduler
pipeline     puts those together
"""
