# The tool reaches models through the runtime's public API alone.
add_library(AtlasRun STATIC
  Devices.cpp
  Inputs.cpp
  Measure.cpp
  Options.cpp
  Report.cpp
  Run.cpp)
target_link_libraries(AtlasRun PUBLIC AtlasArrays AtlasFlags)

add_executable(atlas-run main.cpp)
target_link_libraries(atlas-run PRIVATE AtlasRun AtlasSelfContained)
