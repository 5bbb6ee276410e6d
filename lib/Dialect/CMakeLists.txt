atlas_add_library(AtlasDialect
  SOURCES
    AttentionOp.cpp
    Builders.cpp
    Constants.cpp
    ControlOps.cpp
    Dialect.cpp
    FusionOp.cpp
    KernelOps.cpp
    ShapeRules.cpp
    Types.cpp
    Verifiers.cpp
  LINK AtlasSupport MLIRIR MLIRFuncDialect MLIRSideEffectInterfaces)
