# Finds MLIR, and defines how the compiler's libraries are built on it.

find_package(LLVM 21.1 REQUIRED CONFIG)
find_package(MLIR REQUIRED CONFIG)
list(APPEND CMAKE_MODULE_PATH ${MLIR_CMAKE_DIR} ${LLVM_CMAKE_DIR})
include(TableGen)

# Some distributions make MLIR's static libraries depend on libLLVM.so and
# libMLIR.so, which are many times the size of what we use. Link the components.
llvm_map_components_to_libnames(ATLAS_LLVM_LIBRARIES
  core support analysis passes transformutils target codegen mc object
  bitreader bitwriter irreader asmparser frontendopenmp coroutines
  x86codegen x86asmparser x86desc x86info)
foreach(library IN LISTS MLIR_EXPORTED_TARGETS)
  get_target_property(links ${library} INTERFACE_LINK_LIBRARIES)
  if(links)
    list(REMOVE_ITEM links MLIR)
    list(TRANSFORM links REPLACE "^LLVM$" "${ATLAS_LLVM_LIBRARIES}")
    set_target_properties(${library} PROPERTIES INTERFACE_LINK_LIBRARIES "${links}")
  endif()
endforeach()

add_library(AtlasHeaders INTERFACE)
target_include_directories(AtlasHeaders INTERFACE
  ${PROJECT_SOURCE_DIR} ${PROJECT_SOURCE_DIR}/include)
target_include_directories(AtlasHeaders SYSTEM INTERFACE
  ${PROJECT_BINARY_DIR}/include ${MLIR_INCLUDE_DIRS} ${LLVM_INCLUDE_DIRS})
target_compile_definitions(AtlasHeaders INTERFACE ATLAS_COMPILER)
add_dependencies(AtlasHeaders AtlasTableGen)

# The precompiled header holds this clone's paths, so ccache must not share it.
# In its place ccache hashes the .sum file, and so can share what is built on it.
file(CONFIGURE OUTPUT Precompiled.cpp CONTENT "")
add_library(AtlasPrecompiled OBJECT ${PROJECT_BINARY_DIR}/Precompiled.cpp)
target_link_libraries(AtlasPrecompiled PRIVATE AtlasHeaders)
target_include_directories(AtlasPrecompiled PRIVATE ${CMAKE_CURRENT_LIST_DIR})
target_precompile_headers(AtlasPrecompiled PRIVATE <Precompiled.h>)
set_target_properties(AtlasPrecompiled PROPERTIES CXX_COMPILER_LAUNCHER "")
set(precompiled ${CMAKE_CURRENT_LIST_DIR}/Precompiled.h)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${precompiled})
file(SHA1 ${precompiled} digest)
file(CONFIGURE OUTPUT CMakeFiles/AtlasPrecompiled.dir/cmake_pch.hxx.pch.sum
  CONTENT "${digest} ${LLVM_PACKAGE_VERSION}\n")

function(atlas_reuse_precompiled_header target)
  if(NOT CMAKE_DISABLE_PRECOMPILE_HEADERS)
    target_include_directories(${target} PRIVATE ${PROJECT_SOURCE_DIR}/cmake)
    target_precompile_headers(${target} REUSE_FROM AtlasPrecompiled)
  endif()
endfunction()

# atlas_add_library(NAME [FOLDERS folder...] [EXCLUDE prefix...] [LINK library...])
#
# A part of the compiler: every .cpp file below the folders, by default below
# the current one. All parts share one precompiled header.
function(atlas_add_library name)
  cmake_parse_arguments(ARG "" "" "FOLDERS;EXCLUDE;LINK" ${ARGN})
  set(patterns *.cpp)
  if(ARG_FOLDERS)
    list(TRANSFORM ARG_FOLDERS APPEND /*.cpp OUTPUT_VARIABLE patterns)
  endif()
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS
    RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} ${patterns})
  foreach(prefix IN LISTS ARG_EXCLUDE)
    list(FILTER sources EXCLUDE REGEX "^${prefix}")
  endforeach()
  add_library(${name} STATIC ${sources})
  target_link_libraries(${name} PUBLIC AtlasHeaders ${ARG_LINK})
  atlas_reuse_precompiled_header(${name})
endfunction()

# atlas_embed_files(TARGET OUTPUT PATTERN...)
#
# Lets the target include OUTPUT, which lists the name and the text of each file
# that matches a pattern, at any depth.
function(atlas_embed_files target output)
  set(script ${PROJECT_SOURCE_DIR}/cmake/EmbedFiles.cmake)
  file(GLOB_RECURSE files CONFIGURE_DEPENDS ${ARGN})
  add_custom_command(OUTPUT ${output}
    COMMAND ${CMAKE_COMMAND} "-DFILES=${files}" -DOUTPUT=${output} -P ${script}
    DEPENDS ${files} ${script}
    VERBATIM)
  target_sources(${target} PRIVATE ${output})
  target_include_directories(${target} SYSTEM PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
endfunction()
