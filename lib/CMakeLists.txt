add_subdirectory(Support)
add_subdirectory(Dialect)
