# clang-tidy 22 skips upstream headers, which makes it many times faster on MLIR
# than 21. It cannot share an environment with MLIR 21, so scripts/lint installs
# this one, with the clang that writes its precompiled header.
name: atlas-tidy
channels:
  - conda-forge
dependencies:
  - clang-tools=22
  - clang-22
