add_subdirectory(Codegen)
add_subdirectory(CUDA)
add_subdirectory(CPU)
