atlas_add_library(AtlasLibrary
  SOURCES
    Features.cpp
    GridKernels.cpp
    Iterations.cpp
    KernelChoice.cpp
    Kernels.cpp
    Library.cpp
    Memory.cpp
    Models.cpp
    PointSet.cpp
  LINK AtlasAnalysis AtlasBuilder)
