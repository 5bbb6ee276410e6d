# The runtime needs only headers from these packages: it links system libraries
# alone, and loads CUDA's when it first needs them.
find_program(ATLAS_FLATC flatc REQUIRED)
find_path(ATLAS_FLATBUFFERS_INCLUDE_DIR flatbuffers/flatbuffers.h REQUIRED)
find_path(ATLAS_XXHASH_INCLUDE_DIR xxhash.h REQUIRED)
find_path(ATLAS_CUDA_INCLUDE_DIR nvrtc.h REQUIRED
  HINTS ENV CUDA_HOME PATHS /usr/local/cuda
  PATH_SUFFIXES include targets/x86_64-linux/include)
find_package(Threads REQUIRED)

add_library(AtlasRuntimeSupport STATIC
  support/File.cpp
  support/Hash.cpp
  support/Memory.cpp
  support/System.cpp)
target_include_directories(AtlasRuntimeSupport PUBLIC ${PROJECT_SOURCE_DIR})
target_include_directories(AtlasRuntimeSupport SYSTEM
  PRIVATE ${ATLAS_XXHASH_INCLUDE_DIR})
target_link_libraries(AtlasRuntimeSupport
  PUBLIC Threads::Threads ${CMAKE_DL_LIBS})

set(generated ${PROJECT_BINARY_DIR}/generated)
set(schema_header ${generated}/runtime/format/artifact_generated.h)
add_custom_command(OUTPUT ${schema_header}
  COMMAND ${ATLAS_FLATC} --cpp --cpp-std c++17 --gen-object-api --scoped-enums
    -o ${generated}/runtime/format
    ${CMAKE_CURRENT_SOURCE_DIR}/format/artifact.fbs
  DEPENDS format/artifact.fbs)

add_library(AtlasFormat STATIC
  ${schema_header}
  format/Artifact.cpp
  format/Size.cpp
  format/Validate.cpp
  format/Writer.cpp)
target_include_directories(AtlasFormat SYSTEM
  PUBLIC ${generated} ${ATLAS_FLATBUFFERS_INCLUDE_DIR})
target_link_libraries(AtlasFormat PUBLIC AtlasRuntimeSupport)

add_library(AtlasNvrtc STATIC nvrtc/Nvrtc.cpp)
target_include_directories(AtlasNvrtc SYSTEM PRIVATE ${ATLAS_CUDA_INCLUDE_DIR})
target_link_libraries(AtlasNvrtc PUBLIC AtlasRuntimeSupport)
