# Writes OUTPUT, a C++ list that holds the name and the text of each of FILES.

file(WRITE ${OUTPUT} "")
foreach(path IN LISTS FILES)
  cmake_path(GET path FILENAME name)
  file(READ ${path} text)
  file(APPEND ${OUTPUT} "{\"${name}\", R\"file(${text})file\"},\n")
endforeach()
