atlas_add_library(AtlasArtifact LINK AtlasCodegen AtlasFormat)
set_source_files_properties(Artifact.cpp PROPERTIES
  COMPILE_DEFINITIONS ATLAS_VERSION="${PROJECT_VERSION}")
