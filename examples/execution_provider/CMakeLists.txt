cmake_minimum_required(VERSION 3.20)
project(AtlasExecutionProvider LANGUAGES CXX)

# The program links ONNX Runtime alone, and finds the plugin when it runs.
find_path(ONNXRUNTIME_INCLUDE_DIR onnxruntime_cxx_api.h REQUIRED
  PATH_SUFFIXES onnxruntime onnxruntime/core/session)
find_library(ONNXRUNTIME_LIBRARY onnxruntime REQUIRED)

add_executable(classify_text classify_text.cpp)
target_compile_features(classify_text PRIVATE cxx_std_20)
target_include_directories(classify_text SYSTEM
  PRIVATE ${ONNXRUNTIME_INCLUDE_DIR})
target_link_libraries(classify_text PRIVATE ${ONNXRUNTIME_LIBRARY})
