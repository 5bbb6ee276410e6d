add_subdirectory(Codegen)
add_subdirectory(CUDA)
