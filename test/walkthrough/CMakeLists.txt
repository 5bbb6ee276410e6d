# atlas-compile-walkthrough: the compiler, with the family and the card that
# CONTRIBUTING.md adds. Only the three sources that list families, device headers
# and cards are compiled again; their objects take the place of the libraries'.

set(tree ${CMAKE_CURRENT_BINARY_DIR}/tree)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS walkthrough.py
  ${PROJECT_SOURCE_DIR}/CONTRIBUTING.md ${PROJECT_SOURCE_DIR}/lib/Compiler/Families.def)
execute_process(COMMAND ${Python3_EXECUTABLE} -B walkthrough.py ${tree}
  WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR} COMMAND_ERROR_IS_FATAL ANY)

file(GLOB_RECURSE sources ${tree}/*.cpp)
foreach(source Compiler/Families.cpp Codegen/CUDA/DeviceHeaders.cpp Device/Device.cpp)
  cmake_path(GET source FILENAME copy)
  configure_file(${PROJECT_SOURCE_DIR}/lib/${source} ${copy} COPYONLY)
  list(APPEND sources ${CMAKE_CURRENT_BINARY_DIR}/${copy})
endforeach()
add_library(AtlasWalkthrough OBJECT ${sources})
target_link_libraries(AtlasWalkthrough PRIVATE AtlasHeaders)
target_include_directories(AtlasWalkthrough BEFORE PRIVATE ${tree})
atlas_reuse_precompiled_header(AtlasWalkthrough)
atlas_embed_files(AtlasWalkthrough DeviceHeaders.inc
  ${PROJECT_SOURCE_DIR}/lib/*.cuh ${tree}/lib/*.cuh)
atlas_embed_files(AtlasWalkthrough Devices.inc
  ${PROJECT_SOURCE_DIR}/devices/*.json ${tree}/devices/*.json)

add_executable(atlas-compile-walkthrough
  ${PROJECT_SOURCE_DIR}/tools/atlas-compile/main.cpp)
target_link_libraries(atlas-compile-walkthrough PRIVATE AtlasWalkthrough AtlasTools)
