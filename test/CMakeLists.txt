add_subdirectory(Runtime)
if(ATLAS_BUILD_COMPILER)
  add_subdirectory(numeric)
endif()
