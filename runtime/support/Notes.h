//===- Notes.h - Telling the user what the runtime did ----------*- C++ -*-===//

#ifndef ATLAS_RUNTIME_SUPPORT_NOTES_H
#define ATLAS_RUNTIME_SUPPORT_NOTES_H

#include "runtime/support/Status.h"

namespace atlas::rt {

using NoteHandler = void (*)(void *user, const char *note);

/// Null restores the default, which prints to stderr.
void setNoteHandler(NoteHandler handler, void *user);

void postNote(const std::string &text);

template <typename... Parts>
void note(const Parts &...text) {
  postNote(concat(text...));
}

} // namespace atlas::rt

#endif // ATLAS_RUNTIME_SUPPORT_NOTES_H
