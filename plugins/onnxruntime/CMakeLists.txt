# ONNX Runtime's plugin execution provider. It needs only headers from these
# packages, and links nothing but the runtime and the C library.
find_path(ATLAS_ONNXRUNTIME_INCLUDE_DIR onnxruntime_ep_c_api.h REQUIRED
  PATH_SUFFIXES onnxruntime onnxruntime/core/session)

add_library(atlas_onnxruntime MODULE
  Call.cpp
  Compiler.cpp
  Executable.cpp
  Factory.cpp
  Fallback.cpp
  Graph.cpp
  GraphReader.cpp
  Host.cpp
  Kernel.cpp
  ModelWriter.cpp
  Options.cpp
  Partitioner.cpp
  Process.cpp
  Provider.cpp
  Report.cpp
  Specializer.cpp)
target_include_directories(atlas_onnxruntime SYSTEM
  PRIVATE ${ATLAS_ONNXRUNTIME_INCLUDE_DIR} ${ATLAS_JSON_INCLUDE_DIR})
target_compile_definitions(atlas_onnxruntime PRIVATE ORT_API_MANUAL_INIT)
target_link_libraries(atlas_onnxruntime
  PRIVATE Atlas::Runtime AtlasRuntimeSupport AtlasSelfContained)
set(exports ${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
target_link_options(atlas_onnxruntime PRIVATE LINKER:--version-script=${exports})
set_target_properties(atlas_onnxruntime PROPERTIES LINK_DEPENDS ${exports})

include(GNUInstallDirs)
file(RELATIVE_PATH lib_to_bin
  ${CMAKE_INSTALL_FULL_LIBDIR} ${CMAKE_INSTALL_FULL_BINDIR})
set_source_files_properties(Compiler.cpp PROPERTIES
  COMPILE_DEFINITIONS ATLAS_LIB_TO_BIN="${lib_to_bin}")

# Parsing these is most of the cost of compiling each file.
if(NOT CMAKE_DISABLE_PRECOMPILE_HEADERS)
  target_precompile_headers(atlas_onnxruntime PRIVATE <onnxruntime_cxx_api.h>
    <algorithm> <functional> <future> <list> <map> <mutex> <ranges> <set>)
endif()
