# What test/pytorch needs without --long. scripts/test-pytorch installs it.
name: atlas-pytorch
channels:
  - conda-forge
dependencies:
  - pytorch-cpu=2.14
  - hypothesis
  - numpy
  - pytest
  - pytest-xdist
  - scipy
  - pip
  - pip:
      - expecttest
