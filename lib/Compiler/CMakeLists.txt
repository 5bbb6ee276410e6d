find_package(absl REQUIRED CONFIG)

atlas_add_library(AtlasCompiler
  LINK
    AtlasArtifact
    AtlasFamilies
    AtlasImport
    AtlasTransforms
    AtlasArrays
    AtlasRuntimeCore
    MLIRParser
    absl::cord
    absl::statusor
    absl::strings
    absl::time)
