atlas_add_library(AtlasTransforms
  SOURCES
    FoldConstants.cpp
    Fuse.cpp
    Fusion/Grouping.cpp
    Fusion/Outlining.cpp
    Layout.cpp
    MergeMatmuls.cpp
    Pipeline.cpp
    Plan.cpp
    Precision.cpp
    Rewriting.cpp
    Simplify.cpp
    SplitReductions.cpp
    Tile.cpp
    VerifyPlan.cpp
  LINK AtlasAnalysis MLIRPass MLIRTransforms)
