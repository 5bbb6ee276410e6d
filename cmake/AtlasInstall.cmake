# `cmake --install`, in two components: runtime and compiler. docs/installing.md
# describes them.

include(CMakePackageConfigHelpers)
include(GNUInstallDirs)

file(RELATIVE_PATH bin_to_lib
  ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR})
set(package_dir ${CMAKE_INSTALL_LIBDIR}/cmake/Atlas)
set(CMAKE_INSTALL_DEFAULT_COMPONENT_NAME runtime)

# Binaries are linked with the search path that they are installed with, so a
# copy of bin/ and lib/ works anywhere. For a path that it must rewrite, CMake
# leaves room with empty entries, which load libraries from the user's folder.
set(beside_tools $ORIGIN/${bin_to_lib} $ORIGIN/../lib)

set_target_properties(atlas_runtime PROPERTIES EXPORT_NAME Runtime)
set_target_properties(atlas-run PROPERTIES
  BUILD_WITH_INSTALL_RPATH ON INSTALL_RPATH "${beside_tools}")
install(TARGETS atlas_runtime EXPORT Atlas
  INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(TARGETS atlas-run)
install(DIRECTORY ${PROJECT_SOURCE_DIR}/runtime/include/ TYPE INCLUDE)

# No other package is needed, so the components' targets are the whole config.
install(EXPORT Atlas NAMESPACE Atlas:: FILE AtlasRuntime.cmake
  DESTINATION ${package_dir})
install(FILES ${PROJECT_SOURCE_DIR}/cmake/AtlasConfig.cmake
  DESTINATION ${package_dir})
write_basic_package_version_file(AtlasConfigVersion.cmake
  COMPATIBILITY SameMajorVersion)
install(FILES ${PROJECT_BINARY_DIR}/AtlasConfigVersion.cmake
  DESTINATION ${package_dir})

file(RELATIVE_PATH pc_to_include
  ${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig ${CMAKE_INSTALL_FULL_INCLUDEDIR})
configure_file(${CMAKE_CURRENT_LIST_DIR}/atlas-runtime.pc.in atlas-runtime.pc
  @ONLY)
install(FILES ${PROJECT_BINARY_DIR}/atlas-runtime.pc
  DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)

if(ATLAS_BUILD_COMPILER)
  set_target_properties(atlas_compiler atlas-compile atlas-opt PROPERTIES
    BUILD_WITH_INSTALL_RPATH ON
    INSTALL_RPATH "$ORIGIN;${beside_tools}" INSTALL_RPATH_USE_LINK_PATH ON)
  set_target_properties(atlas_compiler PROPERTIES EXPORT_NAME Compiler)
  # The library finds its own dependencies, though a linker with a sysroot can't.
  target_link_options(atlas_compiler
    INTERFACE $<INSTALL_INTERFACE:LINKER:--allow-shlib-undefined>)
  install(TARGETS atlas_compiler EXPORT AtlasCompiler COMPONENT compiler
    INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
  install(TARGETS atlas-compile atlas-opt COMPONENT compiler)
  install(EXPORT AtlasCompiler NAMESPACE Atlas:: DESTINATION ${package_dir}
    COMPONENT compiler)
  set(headers ${PROJECT_SOURCE_DIR}/include/atlas)
  file(GLOB public_headers CONFIGURE_DEPENDS ${headers}/*.h ${headers}/*.hpp)
  install(FILES ${public_headers}
    DESTINATION ${CMAKE_INSTALL_INCLUDEDIR}/atlas COMPONENT compiler)
  install(DIRECTORY ${headers}/builder
    DESTINATION ${CMAKE_INSTALL_INCLUDEDIR}/atlas COMPONENT compiler)
endif()

if(ATLAS_BUILD_PLUGIN)
  set_target_properties(atlas_onnxruntime PROPERTIES
    BUILD_WITH_INSTALL_RPATH ON INSTALL_RPATH $ORIGIN)
  install(TARGETS atlas_onnxruntime COMPONENT compiler
    LIBRARY DESTINATION ${CMAKE_INSTALL_LIBDIR})
endif()
