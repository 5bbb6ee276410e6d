# atlas-compile-walkthrough: the compiler, with the family and the card that
# CONTRIBUTING.md adds. Only the three sources that list families, device headers
# and cards are compiled again; their objects take the place of the libraries'.

set(tree ${CMAKE_CURRENT_BINARY_DIR}/tree)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS walkthrough.py
  ${PROJECT_SOURCE_DIR}/CONTRIBUTING.md ${PROJECT_SOURCE_DIR}/lib/Compiler/Families.def)
execute_process(COMMAND ${Python3_EXECUTABLE} -B walkthrough.py ${tree}
  WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR} COMMAND_ERROR_IS_FATAL ANY)

set(tool atlas-compile-walkthrough)
file(GLOB_RECURSE family ${tree}/*.cpp)
add_executable(${tool} ${family} ${PROJECT_SOURCE_DIR}/tools/atlas-compile/main.cpp)
foreach(source Compiler/Families.cpp Codegen/CUDA/DeviceHeaders.cpp Device/Device.cpp)
  cmake_path(GET source FILENAME copy)
  configure_file(${PROJECT_SOURCE_DIR}/lib/${source} ${copy} COPYONLY)
  target_sources(${tool} PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/${copy})
endforeach()
target_include_directories(${tool} BEFORE PRIVATE ${tree})
atlas_embed_files(${tool} DeviceHeaders.inc
  ${PROJECT_SOURCE_DIR}/lib/*.cuh ${tree}/lib/*.cuh)
atlas_embed_files(${tool} Devices.inc
  ${PROJECT_SOURCE_DIR}/devices/*.json ${tree}/devices/*.json)
target_link_libraries(${tool} PRIVATE AtlasTools)
