add_executable(atlas-serving-bench main.cpp)
target_include_directories(atlas-serving-bench SYSTEM
  PRIVATE ${ATLAS_CUDA_INCLUDE_DIR})
target_link_libraries(atlas-serving-bench PRIVATE AtlasArrays AtlasSelfContained)
