add_subdirectory(Support)
add_subdirectory(Dialect)
add_subdirectory(Analysis)
add_subdirectory(Target)
