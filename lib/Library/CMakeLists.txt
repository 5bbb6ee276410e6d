atlas_add_library(AtlasLibrary
  SOURCES
    Features.cpp
    GridKernels.cpp
    Iterations.cpp
    Kernels.cpp
    Library.cpp
    Memory.cpp
    Models.cpp
  LINK AtlasAnalysis AtlasBuilder)
