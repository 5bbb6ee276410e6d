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
      - diffusers==0.44.0
      - expecttest
      - ml_dtypes
      - peft==0.22.0
      - transformers==5.17.0
