# Everything that builds, tests and lints ATLAS. scripts/setup installs it.
name: atlas
channels:
  - conda-forge
dependencies:
  # Compiler infrastructure
  - mlir=21
  - llvmdev=21
  - llvm-tools=21
  - libonnx=1.22
  - libabseil
  - libprotobuf
  - flatbuffers
  - openmpi=5
  - xxhash
  - zlib
  - zstd
  # CUDA: the run-time compiler, the driver's headers and a disassembler
  - cuda-nvrtc-dev=13.0
  - cuda-driver-dev=13.0
  - cuda-cudart-dev=13.0
  - cuda-nvtx-dev=13.0
  - cuda-nvdisasm=13.0
  - cuda-cuobjdump=13.0
  # The plugin for ONNX Runtime, which uses only their headers
  - onnxruntime-cpp=1.24
  - nlohmann_json
  # Build
  - clangxx=21
  - gxx_linux-64=15
  - lld=21
  - cmake
  - ninja
  - ccache
  - nanobind>=2.12,<3
  - patchelf
  - pkg-config
  # Tests
  - python>=3.11
  - numpy
  - onnx=1.22
  - onnxruntime=1.26
  - auditwheel>=6.6
  - lit
  - gtest
  - pytest
  - pytest-xdist
  # The examples with pretrained models
  - huggingface_hub
  - pillow
  - tokenizers
  # The benchmark's chart
  - matplotlib-base
  # Linters
  - clang-tools=21
  - ruff
  - mypy
  - hatchling # for the types of scripts/wheel_hook.py
