# Runs TableGen. The results land in include/lib/ of the build tree.

file(GLOB definitions CONFIGURE_DEPENDS *.td)
list(TRANSFORM MLIR_INCLUDE_DIRS PREPEND -I OUTPUT_VARIABLE include_flags)

function(generate output source)
  cmake_parse_arguments(ARG "" TOOL "" TOOL mlir-tblgen ${ARGN})
  set(path ${PROJECT_BINARY_DIR}/include/lib/${output})
  cmake_path(GET path PARENT_PATH directory)
  file(MAKE_DIRECTORY ${directory})
  add_custom_command(OUTPUT ${path}
    COMMAND ${ARG_TOOL} ${ARG_UNPARSED_ARGUMENTS} ${include_flags} -I. ${source}
      -o ${path} --write-if-changed
    WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR}
    DEPENDS ${definitions}
    COMMENT "Generating ${output}")
  set(generated ${generated} ${path} PARENT_SCOPE)
endfunction()

generate(Dialect/Dialect.h.inc AtlasDialect.td -gen-dialect-decls)
generate(Dialect/Dialect.cpp.inc AtlasDialect.td -gen-dialect-defs)
generate(Dialect/Enums.h.inc AtlasDialect.td -gen-enum-decls)
generate(Dialect/Enums.cpp.inc AtlasDialect.td -gen-enum-defs)
generate(Dialect/Attributes.h.inc AtlasDialect.td -gen-attrdef-decls)
generate(Dialect/Attributes.cpp.inc AtlasDialect.td -gen-attrdef-defs)
generate(Dialect/DiscardableAttrs.cpp.inc DiscardableAttrs.td -gen-attr-constraint-defs)
generate(Dialect/DiscardableAttrTable.inc DiscardableAttrs.td -gen-searchable-tables
  TOOL llvm-tblgen)
generate(Dialect/Interfaces.h.inc Interfaces.td -gen-op-interface-decls)
generate(Dialect/Interfaces.cpp.inc Interfaces.td -gen-op-interface-defs)
generate(Dialect/Ops.h.inc AtlasOps.td -gen-op-decls)
generate(Dialect/Ops.cpp.inc AtlasOps.td -gen-op-defs)
generate(Dialect/ControlOps.h.inc ControlOps.td -gen-op-decls)
generate(Dialect/ControlOps.cpp.inc ControlOps.td -gen-op-defs)

generate(Transforms/Passes.h.inc Passes.td -gen-pass-decls -name Atlas)

add_custom_target(AtlasTableGen DEPENDS ${generated})
