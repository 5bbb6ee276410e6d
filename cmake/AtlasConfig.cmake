# What find_package(Atlas) reads: Atlas::Runtime, and Atlas::Compiler if that is installed.
include(${CMAKE_CURRENT_LIST_DIR}/AtlasRuntime.cmake)
include(${CMAKE_CURRENT_LIST_DIR}/AtlasCompiler.cmake OPTIONAL)
