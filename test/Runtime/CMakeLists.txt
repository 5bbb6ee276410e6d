find_package(GTest REQUIRED)

# The CUDA tests build their kernels on the compiler's device prelude.
set(prelude "")
foreach(name types.cuh intrinsics.cuh memory.cuh)
  set(path ${PROJECT_SOURCE_DIR}/lib/Target/CUDA/device/${name})
  file(READ ${path} text)
  string(APPEND prelude "{\"${name}\", R\"cuh(${text})cuh\"},\n")
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${path})
endforeach()
file(CONFIGURE OUTPUT DevicePrelude.inc CONTENT "@prelude@" @ONLY)

# Tests build faster unoptimised, and spend their time in the runtime.
add_compile_options(-O0)

add_library(AtlasRuntimeTesting OBJECT
  CudaModels.cpp
  CudaTest.cpp
  ModuleBuilder.cpp
  Testing.cpp)
target_include_directories(AtlasRuntimeTesting
  PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
target_link_libraries(AtlasRuntimeTesting
  PUBLIC Atlas::Runtime AtlasRuntimeCore GTest::gtest_main)

# Runs on the machine's own driver, and skips every test where there is none.
add_executable(atlas-gpu-tests HopperTest.cpp)
target_link_libraries(atlas-gpu-tests PRIVATE AtlasRuntimeTesting)
add_test(NAME runtime-gpu COMMAND atlas-gpu-tests)
set_tests_properties(runtime-gpu PROPERTIES
  ENVIRONMENT ATLAS_CACHE_DIR=${CMAKE_CURRENT_BINARY_DIR}/cache)
