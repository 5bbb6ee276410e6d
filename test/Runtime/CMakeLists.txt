find_package(GTest REQUIRED)

# The CUDA tests build their kernels on the compiler's device prelude.
set(prelude "")
foreach(name types.cuh intrinsics.cuh memory.cuh)
  set(path ${PROJECT_SOURCE_DIR}/lib/Codegen/CUDA/device/${name})
  file(READ ${path} text)
  string(APPEND prelude "{\"${name}\", R\"cuh(${text})cuh\"},\n")
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${path})
endforeach()
file(CONFIGURE OUTPUT DevicePrelude.inc CONTENT "@prelude@" @ONLY)

# Tests build faster unoptimised, and spend their time in the runtime.
add_compile_options(-O0)

add_library(AtlasRuntimeTesting OBJECT
  CaptureTest.cpp
  CudaModels.cpp
  CudaTest.cpp
  GrowthTest.cpp
  Images.cpp
  MemoryTest.cpp
  Lookups.cpp
  ModuleBuilder.cpp
  RunErrorTest.cpp
  Testing.cpp
  ThreadTest.cpp)
target_include_directories(AtlasRuntimeTesting
  PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
target_link_libraries(AtlasRuntimeTesting
  PUBLIC Atlas::Runtime AtlasRuntimeCore GTest::gtest_main)

# Runs on the machine's own driver, and skips every test where there is none.
add_executable(atlas-gpu-tests HopperTest.cpp)
target_link_libraries(atlas-gpu-tests PRIVATE AtlasRuntimeTesting)
add_test(NAME runtime-gpu COMMAND atlas-gpu-tests)
set_tests_properties(runtime-gpu PROPERTIES
  SKIP_REGULAR_EXPRESSION "SKIPPED . CudaTest"
  ENVIRONMENT ATLAS_CACHE_DIR=${CMAKE_CURRENT_BINARY_DIR}/cache)

add_library(AtlasNvtxSpy MODULE NvtxSpy.cpp)
target_include_directories(AtlasNvtxSpy SYSTEM PRIVATE ${ATLAS_CUDA_INCLUDE_DIR})
set_target_properties(AtlasNvtxSpy PROPERTIES
  LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})

# Runs anywhere: its GPU is the stand-in.
add_executable(atlas-runtime-tests
  ArrayFileTest.cpp
  CacheTest.cpp
  CardsTest.cpp
  ContextTest.cpp
  CpuTest.cpp
  FaultTest.cpp
  FormatTest.cpp
  HostMemoryTest.cpp
  ParameterTest.cpp
  ProcessTest.cpp
  SharesTest.cpp
  StandInTest.cpp
  ThreadPoolTest.cpp
  ToolTest.cpp)
target_link_libraries(atlas-runtime-tests
  PRIVATE AtlasRuntimeTesting AtlasRuntimeApi AtlasRun AtlasStandIn
  AtlasStandInDriver)
target_link_options(atlas-runtime-tests
  PRIVATE LINKER:--wrap=_Znwm LINKER:--wrap=posix_memalign)
target_compile_definitions(atlas-runtime-tests
  PRIVATE ATLAS_RUN="$<TARGET_FILE:atlas-run>"
  NVTX_SPY="$<TARGET_FILE:AtlasNvtxSpy>"
  ARTIFACTS="${CMAKE_CURRENT_SOURCE_DIR}/artifacts")
add_dependencies(atlas-runtime-tests atlas-run AtlasStandInNvrtc AtlasNvtxSpy)
add_test(NAME runtime COMMAND atlas-runtime-tests)

foreach(target AtlasRuntimeTesting atlas-runtime-tests)
  target_precompile_headers(${target} PRIVATE
    <runtime/format/artifact_generated.h> <filesystem> <future> <gtest/gtest.h>)
endforeach()

add_executable(atlas-api-from-c api_from_c.c)
target_compile_options(atlas-api-from-c PRIVATE -std=c99 -pedantic-errors)
target_link_libraries(atlas-api-from-c PRIVATE Atlas::Runtime)
add_test(NAME runtime-c-api COMMAND atlas-api-from-c
  ${CMAKE_CURRENT_SOURCE_DIR}/artifacts/version1.atlas)

if(NOT CMAKE_BUILD_TYPE MATCHES "Deb")
  add_test(NAME runtime-library COMMAND ${CMAKE_COMMAND}
    -DLIBRARY=$<TARGET_FILE:atlas_runtime> -DNM=${CMAKE_NM}
    -DREADELF=${CMAKE_READELF} -P ${CMAKE_CURRENT_SOURCE_DIR}/CheckLibrary.cmake)
endif()
