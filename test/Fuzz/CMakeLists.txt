# scripts/fuzz configures a tree with the sanitizers that these need. Any other
# tree only knows how to compile them, so that they are linted.

function(atlas_add_fuzzer name source)
  if(ATLAS_FUZZ)
    add_executable(fuzz-${name} ${source})
    target_link_options(fuzz-${name} PRIVATE -fsanitize=fuzzer)
  else()
    add_library(fuzz-${name} OBJECT EXCLUDE_FROM_ALL ${source})
  endif()
  target_link_libraries(fuzz-${name} PRIVATE ${ARGN})
endfunction()

atlas_add_fuzzer(array ArrayFuzzer.cpp AtlasArrays)
atlas_add_fuzzer(artifact ArtifactFuzzer.cpp AtlasRuntimeApi)
if(ATLAS_BUILD_COMPILER)
  find_package(ONNX REQUIRED CONFIG)
  atlas_add_fuzzer(onnx OnnxFuzzer.cpp AtlasImport ONNX::onnx_proto)
endif()
