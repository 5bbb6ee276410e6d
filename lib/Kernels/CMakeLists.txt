atlas_add_library(AtlasKernels EXCLUDE CUDA/ CPU/ LINK AtlasAnalysis AtlasDevice)
atlas_embed_files(AtlasKernels Corrections.inc ${PROJECT_SOURCE_DIR}/devices/*.trees)
atlas_add_library(AtlasFamilies FOLDERS CUDA CPU LINK AtlasKernels AtlasCodegen)
