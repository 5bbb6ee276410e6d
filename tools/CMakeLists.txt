add_library(AtlasFlags STATIC common/Flags.cpp)
target_link_libraries(AtlasFlags PUBLIC AtlasRuntimeSupport)

add_subdirectory(atlas-run)
if(NOT ATLAS_BUILD_COMPILER)
  return()
endif()

find_package(absl REQUIRED CONFIG)
atlas_add_library(AtlasTools
  FOLDERS atlas-compile atlas-opt
  EXCLUDE .*/main.cpp
  LINK
    AtlasCompiler
    AtlasFlags
    AtlasLibrary
    MLIROptLib
    absl::str_format
    absl::synchronization)
set_source_files_properties(atlas-compile/Api.cpp PROPERTIES
  COMPILE_DEFINITIONS ATLAS_VERSION="${PROJECT_VERSION}")

# The shared library holds the one copy of MLIR, behind the C APIs of the two
# tools and of the builder.
add_library(atlas_compiler SHARED Compatibility.cpp)
add_library(Atlas::Compiler ALIAS atlas_compiler)
target_include_directories(atlas_compiler
  PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)
target_compile_features(atlas_compiler INTERFACE cxx_std_20)
target_link_libraries(atlas_compiler PRIVATE AtlasTools)
target_link_options(atlas_compiler PRIVATE
  LINKER:--undefined=atlas_compile_main LINKER:--undefined=atlas_opt_main
  LINKER:--undefined=atlas_graph_compile
  LINKER:--undefined=atlas_graph_apply_library LINKER:--no-undefined
  LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map)

foreach(tool atlas-compile atlas-opt)
  add_executable(${tool} ${tool}/main.cpp)
  target_link_libraries(${tool} PRIVATE Atlas::Compiler)
endforeach()
