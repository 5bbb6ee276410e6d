//===- Text.h - Formatting and notes ----------------------------*- C++ -*-===//

#ifndef ATLAS_RUN_TEXT_H
#define ATLAS_RUN_TEXT_H

#include <cstdio>
#include <string>

namespace atlas::run {

/// As sprintf.
template <typename... Values>
std::string format(const char *pattern, Values... values) {
  std::string text(std::snprintf(nullptr, 0, pattern, values...), '\0');
  std::snprintf(text.data(), text.size() + 1, pattern, values...);
  return text;
}

inline void printNote(const std::string &note) {
  std::fprintf(stderr, "atlas-run: note: %s\n", note.c_str());
}

} // namespace atlas::run

#endif // ATLAS_RUN_TEXT_H
