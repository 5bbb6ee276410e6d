# Stand-ins for libcuda and NVRTC, which run kernels on the host under
# AddressSanitizer. docs/testing.md says how to use them. They never ship.

# Compiled kernels are cached under a digest of what else goes into them.
set(fingerprint ${CMAKE_CXX_COMPILER_VERSION})
foreach(file HostSource.cpp KernelAbi.h Nvrtc.cpp device/builtin_math.cuh
    device/builtins.cuh device/inline_asm.cuh device/intrinsics.cuh)
  file(SHA1 ${CMAKE_CURRENT_SOURCE_DIR}/${file} digest)
  string(SHA1 fingerprint "${fingerprint}${digest}")
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${file})
endforeach()
configure_file(Paths.h.in Paths.h @ONLY)

add_library(AtlasStandInDriver SHARED
  Card.cpp
  Cluster.cpp
  Device.cpp
  Fiber.cpp
  Image.cpp
  Kernel.cpp
  Launches.cpp
  Ptx/Barriers.cpp
  Ptx/Copies.cpp
  Ptx/Interpreter.cpp
  Ptx/Parser.cpp
  Ptx/Scalars.cpp
  Ptx/TensorCores.cpp
  Scheduler.cpp
  Streams.cpp
  TensorMap.cpp)
set_target_properties(AtlasStandInDriver PROPERTIES OUTPUT_NAME cuda VERSION 1)

add_library(AtlasStandInNvrtc SHARED HostSource.cpp Nvrtc.cpp)
set_target_properties(AtlasStandInNvrtc PROPERTIES OUTPUT_NAME nvrtc VERSION 13)

foreach(library AtlasStandInDriver AtlasStandInNvrtc)
  target_include_directories(${library} PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
  target_include_directories(${library} SYSTEM PRIVATE ${ATLAS_CUDA_INCLUDE_DIR})
  target_link_libraries(${library} PRIVATE AtlasRuntimeSupport)
  set_target_properties(${library} PROPERTIES
    LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
endforeach()

# A program that links this runs on the stand-in, and holds the sanitizer's
# runtime, which the stand-in and its kernels call.
add_library(AtlasStandIn OBJECT Select.cpp)
target_include_directories(AtlasStandIn PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
target_link_options(AtlasStandIn INTERFACE -fsanitize=address,alignment)
add_dependencies(AtlasStandIn AtlasStandInDriver AtlasStandInNvrtc)

add_executable(atlas-run-standin ${PROJECT_SOURCE_DIR}/tools/atlas-run/main.cpp)
target_link_libraries(atlas-run-standin PRIVATE AtlasRun AtlasStandIn)
add_dependencies(atlas-run-standin AtlasStandInDriver AtlasStandInNvrtc)

# With this folder first on PATH, any script's atlas-run is the stand-in's.
file(MAKE_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/bin)
file(CREATE_LINK ${CMAKE_RUNTIME_OUTPUT_DIRECTORY}/atlas-run-standin
  ${CMAKE_CURRENT_BINARY_DIR}/bin/atlas-run SYMBOLIC)
