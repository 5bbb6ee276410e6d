atlas_add_library(AtlasKernels EXCLUDE CUDA/ CPU/ LINK AtlasAnalysis AtlasDevice)
atlas_add_library(AtlasFamilies FOLDERS CUDA CPU LINK AtlasKernels AtlasCodegen)
