atlas_add_library(AtlasSupport
  SOURCES Expr.cpp ExprDivision.cpp ExprText.cpp
  LINK LLVMSupport)
