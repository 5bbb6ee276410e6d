# The extension module atlas._native, as lib/python/_native.<ABI>.so.
# scripts/build-python-modules also builds this folder alone, for other Pythons.

cmake_minimum_required(VERSION 3.26)
project(AtlasPython LANGUAGES CXX)

if(PROJECT_IS_TOP_LEVEL)
  include(../cmake/AtlasOptions.cmake)
  find_package(Atlas REQUIRED)
endif()
find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module
  OPTIONAL_COMPONENTS Development.SABIModule)
find_package(nanobind 2.12 CONFIG REQUIRED HINTS ${Python_SITELIB})

# nanobind uses the stable ABI from Python 3.12 on, and each version's own before.
nanobind_add_module(atlas_python STABLE_ABI NB_DOMAIN atlas NB_SUPPRESS_WARNINGS
  native/Batcher.cpp
  native/Calls.cpp
  native/Context.cpp
  native/ContextPool.cpp
  native/Function.cpp
  native/Memory.cpp
  native/Model.cpp
  native/Module.cpp
  native/Process.cpp
  native/Request.cpp)
target_link_libraries(atlas_python PRIVATE Atlas::Runtime)
# A private C++ library, so that the one Python has loaded may be of any age. The
# unwinder stays shared, because pthread_exit unwinds with that one.
target_link_options(atlas_python PRIVATE
  -static-libstdc++ LINKER:--exclude-libs,ALL)
set_target_properties(atlas_python PROPERTIES
  OUTPUT_NAME _native
  LIBRARY_OUTPUT_DIRECTORY ${CMAKE_LIBRARY_OUTPUT_DIRECTORY}/python
  BUILD_WITH_INSTALL_RPATH ON
  INSTALL_RPATH $ORIGIN/..)
