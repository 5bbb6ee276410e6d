atlas_add_library(AtlasAnalysis
  SOURCES
    Cost.cpp
    Indexing.cpp
    Target.cpp
    Schedule/Contraction.cpp
    Schedule/ContractionLayout.cpp
    Schedule/ContractionTiles.cpp
    Schedule/ContractionWgmma.cpp
    Schedule/CpuContraction.cpp
    Schedule/CpuLoop.cpp
    Schedule/CpuNest.cpp
    Schedule/Family.cpp
    Schedule/Loop.cpp
    Schedule/Operands.cpp
    Schedule/Reduction.cpp
    Schedule/Transpose.cpp
  LINK AtlasDialect)
