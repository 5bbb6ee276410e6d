atlas_add_library(AtlasSupport
  SOURCES Expr.cpp ExprDivision.cpp ExprText.cpp Pattern.cpp
  # MLIRIR serves the dump methods that come with the precompiled header.
  LINK LLVMSupport MLIRIR)
