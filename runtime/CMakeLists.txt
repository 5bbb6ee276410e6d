# The runtime needs only headers from these packages: it links system libraries
# alone, and loads CUDA's when it first needs them.
find_program(ATLAS_FLATC flatc REQUIRED)
find_path(ATLAS_FLATBUFFERS_INCLUDE_DIR flatbuffers/flatbuffers.h REQUIRED)
find_path(ATLAS_JSON_INCLUDE_DIR nlohmann/json.hpp REQUIRED)
find_path(ATLAS_XXHASH_INCLUDE_DIR xxhash.h REQUIRED)
find_path(ATLAS_CUDA_INCLUDE_DIR nvrtc.h REQUIRED
  HINTS ENV CUDA_HOME PATHS /usr/local/cuda
  PATH_SUFFIXES include targets/x86_64-linux/include)
find_package(Threads REQUIRED)

add_library(AtlasRuntimeSupport STATIC
  support/Cancellation.cpp
  support/DiskCache.cpp
  support/File.cpp
  support/Fork.cpp
  support/Hash.cpp
  support/HostMemory.cpp
  support/Json.cpp
  support/Memory.cpp
  support/Notes.cpp
  support/PendingFile.cpp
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
  format/Rearrangement.cpp
  format/Safetensors.cpp
  format/Size.cpp
  format/Upgrade.cpp
  format/Validate.cpp
  format/Writer.cpp)
target_include_directories(AtlasFormat SYSTEM
  PUBLIC ${generated} ${ATLAS_FLATBUFFERS_INCLUDE_DIR}
  PRIVATE ${ATLAS_JSON_INCLUDE_DIR})
target_link_libraries(AtlasFormat PUBLIC AtlasRuntimeSupport)

add_library(AtlasNvrtc STATIC nvrtc/Nvrtc.cpp)
target_include_directories(AtlasNvrtc SYSTEM PRIVATE ${ATLAS_CUDA_INCLUDE_DIR})
target_link_libraries(AtlasNvrtc PUBLIC AtlasRuntimeSupport)

# All of the runtime but its C API, for the library and its unit tests.
add_library(AtlasRuntimeCore STATIC
  core/Allocator.cpp
  core/BoundPlan.cpp
  core/Context.cpp
  core/ControlFlow.cpp
  core/Device.cpp
  core/ErrorWord.cpp
  core/Forecast.cpp
  core/Guards.cpp
  core/Intermediates.cpp
  core/MemoryPool.cpp
  core/Meter.cpp
  core/Model.cpp
  core/Nvtx.cpp
  core/OutputAllocator.cpp
  core/Parameters.cpp
  core/Placement.cpp
  core/Request.cpp
  core/RunGate.cpp
  core/RunMemory.cpp
  core/SegmentPlans.cpp
  core/Shapes.cpp
  core/Slots.cpp
  core/StateTensors.cpp
  core/Swap.cpp
  core/Trace.cpp
  core/UsedConstants.cpp
  cpu/CodeImage.cpp
  cpu/CpuExecutor.cpp
  cpu/CpuProgram.cpp
  cpu/Features.cpp
  cpu/ThreadPool.cpp
  cuda/Compatibility.cpp
  cuda/CudaExecutor.cpp
  cuda/CudaProgram.cpp
  cuda/Driver.cpp
  cuda/Gpu.cpp
  cuda/Jit.cpp
  cuda/LoadedKernel.cpp
  cuda/Pools.cpp
  cuda/Recording.cpp
  cuda/Staging.cpp
  cuda/Stopwatch.cpp
  cuda/TensorMap.cpp
  cuda/UserObject.cpp
  cuda/VariantChoice.cpp
  cuda/WorkStream.cpp
  parallel/Group.cpp
  parallel/GroupExecutor.cpp
  parallel/Member.cpp
  parallel/Mpi.cpp
  parallel/Nccl.cpp
  parallel/Ranks.cpp
  parallel/Replica.cpp
  parallel/Shard.cpp
  parallel/Shares.cpp
  parallel/Stage.cpp
  parallel/Threads.cpp
  serving/BatchRunner.cpp
  serving/Batcher.cpp
  serving/Recovery.cpp
  serving/Rows.cpp
  serving/TilePlan.cpp
  serving/TiledRun.cpp
  serving/Tiles.cpp)
target_include_directories(AtlasRuntimeCore PUBLIC include)
target_include_directories(AtlasRuntimeCore SYSTEM
  PUBLIC ${ATLAS_CUDA_INCLUDE_DIR})
target_link_libraries(AtlasRuntimeCore PUBLIC AtlasFormat AtlasNvrtc)

# Gives a binary a private C++ library, so that it needs none on the system and
# cannot clash with a host program's. That library's debug information is 10 MB.
# A sanitizer must intercept the C++ library, and can't see into a private one.
add_library(AtlasSelfContained INTERFACE)
if(NOT CMAKE_CXX_FLAGS MATCHES -fsanitize)
  target_link_options(AtlasSelfContained INTERFACE -static-libstdc++
    -static-libgcc $<$<NOT:$<CONFIG:Debug,RelWithDebInfo>>:LINKER:--strip-debug>)
endif()

# The C API. The tests that inject faults link these objects themselves.
add_library(AtlasRuntimeApi OBJECT
  api/Contexts.cpp
  api/Library.cpp
  api/Measurement.cpp
  api/Models.cpp
  api/Parallel.cpp
  api/Parameters.cpp
  api/Serving.cpp
  api/State.cpp)
target_link_libraries(AtlasRuntimeApi PUBLIC AtlasRuntimeCore)

# Parsing these is half the cost of compiling each file.
if(NOT CMAKE_DISABLE_PRECOMPILE_HEADERS)
  target_precompile_headers(AtlasRuntimeCore PRIVATE
    <runtime/format/artifact_generated.h> <chrono> <functional> <list> <map>
    <mutex> <unordered_map> <variant>)
  target_precompile_headers(AtlasRuntimeApi REUSE_FROM AtlasRuntimeCore)
endif()

add_library(atlas_runtime SHARED)
add_library(Atlas::Runtime ALIAS atlas_runtime)
target_include_directories(atlas_runtime
  PUBLIC $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include>)
set_source_files_properties(api/Library.cpp PROPERTIES
  COMPILE_DEFINITIONS ATLAS_RUNTIME_VERSION="${PROJECT_VERSION}")
target_link_libraries(atlas_runtime PRIVATE AtlasRuntimeApi AtlasSelfContained)
# The library is never unloaded, because its worker threads never end.
set(exports ${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
target_link_options(atlas_runtime PRIVATE
  LINKER:--version-script=${exports} LINKER:-z,nodelete)
set_target_properties(atlas_runtime PROPERTIES
  LINK_DEPENDS ${exports} SOVERSION 1)

# .npy and .pb files, for atlas-run's --input and atlas-compile's --bind.
add_library(AtlasArrays STATIC
  arrays/Array.cpp
  arrays/Npy.cpp
  arrays/OutputArrays.cpp
  arrays/TensorProto.cpp)
target_link_libraries(AtlasArrays PUBLIC Atlas::Runtime AtlasRuntimeSupport)
