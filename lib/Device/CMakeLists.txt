atlas_add_library(AtlasDevice LINK AtlasSupport)
atlas_embed_files(AtlasDevice Devices.inc ${PROJECT_SOURCE_DIR}/devices/*.json)
