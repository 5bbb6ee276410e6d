atlas_add_library(AtlasSupport
  # MLIRIR serves the dump methods that come with the precompiled header.
  LINK LLVMSupport MLIRIR)
