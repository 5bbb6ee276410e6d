# scripts/fuzz configures a tree with the sanitizers that these need.

function(atlas_add_fuzzer name source)
  add_executable(fuzz-${name} ${source})
  target_link_libraries(fuzz-${name} PRIVATE ${ARGN})
  target_link_options(fuzz-${name} PRIVATE -fsanitize=fuzzer)
endfunction()

atlas_add_fuzzer(array ArrayFuzzer.cpp AtlasArrays)
atlas_add_fuzzer(artifact ArtifactFuzzer.cpp AtlasRuntimeCore)
if(ATLAS_BUILD_COMPILER)
  find_package(ONNX REQUIRED CONFIG)
  atlas_add_fuzzer(onnx OnnxFuzzer.cpp AtlasImport ONNX::onnx_proto)
endif()
