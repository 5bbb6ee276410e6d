cmake_minimum_required(VERSION 3.20)
project(AtlasEmbedding LANGUAGES C CXX)

# ATLAS's own build has the target already.
if(NOT TARGET Atlas::Runtime)
  find_package(Atlas 0.1 REQUIRED)
endif()
find_package(Threads REQUIRED)

add_executable(classify classify.c)
target_link_libraries(classify PRIVATE Atlas::Runtime)

add_executable(serve serve.cpp)
target_compile_features(serve PRIVATE cxx_std_20)
target_link_libraries(serve PRIVATE Atlas::Runtime Threads::Threads)
