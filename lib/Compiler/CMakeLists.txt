atlas_add_library(AtlasCompiler
  EXCLUDE Compatibility.cpp
  LINK
    AtlasArtifact
    AtlasFamilies
    AtlasImport
    AtlasLibrary
    AtlasTransforms
    AtlasRuntimeCore
    Atlas::Runtime
    MLIROptLib
    MLIRParser)
set_source_files_properties(Api.cpp PROPERTIES
  COMPILE_DEFINITIONS ATLAS_VERSION="${PROJECT_VERSION}")

# The shared library is the compiler and all that it needs, behind the C API.
add_library(atlas_compiler SHARED Compatibility.cpp)
add_library(Atlas::Compiler ALIAS atlas_compiler)
target_include_directories(atlas_compiler
  PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)
target_compile_features(atlas_compiler INTERFACE cxx_std_20)
target_link_libraries(atlas_compiler PRIVATE AtlasCompiler)
target_link_options(atlas_compiler PRIVATE
  LINKER:--undefined=atlas_compile_main LINKER:--undefined=atlas_graph_compile
  LINKER:--undefined=atlas_graph_apply_library LINKER:--no-undefined
  LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
