add_subdirectory(atlas-run)
