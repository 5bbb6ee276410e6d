//===- Process.cpp - A child process, and its files -----------------------===//

#include "plugins/onnxruntime/Process.h"

#include <fcntl.h>
#include <spawn.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <system_error>
#include <unistd.h>

namespace atlas::ort {

static void check(int error, const std::string &action) {
  if (error)
    throw std::system_error(error, std::generic_category(), "cannot " + action);
}

/// Never one of the standard streams, which the host may have closed.
static int createFile() {
  rt::Descriptor file(memfd_create("atlas", MFD_CLOEXEC));
  int number = file.get() < 0
                   ? -1
                   : fcntl(file.get(), F_DUPFD_CLOEXEC, STDERR_FILENO + 1);
  if (number < 0)
    check(errno, "create a file in memory");
  return number;
}

MemoryFile::MemoryFile() : file(createFile()) {}

void MemoryFile::append(std::string_view bytes) const {
  if (!file.write(rt::asBytes(bytes)))
    check(errno, "write to a file in memory");
}

rt::Mapping MemoryFile::read() const {
  rt::Result<rt::Mapping> contents = rt::Mapping::ofFile(path());
  if (!contents.ok())
    throw std::runtime_error(contents.status().message());
  return std::move(*contents);
}

Printed runProcess(std::vector<std::string> command,
                   std::span<const MemoryFile *const> passed) {
  std::string action = "run " + command.front();
  MemoryFile output, errors;
  posix_spawn_file_actions_t actions;
  check(posix_spawn_file_actions_init(&actions), action);
  std::unique_ptr<posix_spawn_file_actions_t,
                  decltype(&posix_spawn_file_actions_destroy)>
      owner(&actions, posix_spawn_file_actions_destroy);
  auto pass = [&](const MemoryFile &file, int number) {
    check(posix_spawn_file_actions_adddup2(&actions, file.descriptor(), number),
          action);
  };
  check(posix_spawn_file_actions_addopen(&actions, STDIN_FILENO, "/dev/null",
                                         O_RDONLY, 0),
        action);
  pass(output, STDOUT_FILENO);
  pass(errors, STDERR_FILENO);
  // Duplicating a descriptor onto itself clears its close-on-exec flag.
  for (const MemoryFile *file : passed)
    pass(*file, file->descriptor());

  std::vector<char *> words;
  for (std::string &word : command)
    words.push_back(word.data());
  words.push_back(nullptr);
  pid_t child = 0;
  check(posix_spawn(&child, words[0], &actions, nullptr, words.data(), environ),
        action);
  while (waitpid(child, nullptr, 0) < 0 && errno == EINTR) {
  }
  return {std::string(rt::asText(output.read().bytes())),
          std::string(rt::asText(errors.read().bytes()))};
}

} // namespace atlas::ort
