add_subdirectory(Codegen)
