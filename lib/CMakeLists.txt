# docs/architecture.md describes these parts, and scripts/layers.py checks what
# each one includes.

foreach(part Support Device Dialect Analysis Frontend Import Builder Library
    Codegen Kernels Transforms Artifact Compiler)
  add_subdirectory(${part})
endforeach()
