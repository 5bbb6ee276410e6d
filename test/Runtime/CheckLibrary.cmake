# Checks what a deployed runtime promises: cmake -DLIBRARY=... -P this file.

file(SIZE ${LIBRARY} bytes)
if(bytes GREATER 3000000)
  message(SEND_ERROR "the runtime takes ${bytes} bytes, over 3 MB")
endif()

execute_process(COMMAND ${NM} --dynamic --defined-only ${LIBRARY}
  OUTPUT_VARIABLE symbols COMMAND_ERROR_IS_FATAL ANY)
string(REGEX REPLACE "[^\n]* atlas_[a-z_]+\n" "" symbols "${symbols}")
if(symbols)
  message(SEND_ERROR "the runtime exports more than atlas_*:\n${symbols}")
endif()

execute_process(COMMAND ${READELF} --dynamic ${LIBRARY}
  OUTPUT_VARIABLE entries COMMAND_ERROR_IS_FATAL ANY)
string(REGEX MATCHALL "Shared library: .[^]]*." needed "${entries}")
list(FILTER needed EXCLUDE REGEX "(lib(c|m|dl|rt|pthread)\\.so|ld-linux)")
if(needed)
  message(SEND_ERROR "the runtime needs more than the C library: ${needed}")
endif()
