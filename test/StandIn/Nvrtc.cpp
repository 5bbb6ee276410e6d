//===- Nvrtc.cpp - Stands in for libnvrtc ---------------------------------===//
//
// Compiles a kernel's source as host C++, with the sanitizers, into a shared
// library; see KernelAbi.h. The program's name, less ".cu", names the kernel.
//
// If ATLAS_STANDIN_HEADERS names a folder, its files take the place of the
// program's headers of the same names.
//
//===----------------------------------------------------------------------===//

#include "HostSource.h"
#include "KernelAbi.h"
#include "Paths.h"

#include "runtime/support/File.h"
#include "runtime/support/System.h"

#include <array>
#include <fcntl.h>
#include <filesystem>
#include <map>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>
#include <vector>

#pragma GCC visibility push(default)
#include <nvrtc.h>
#pragma GCC visibility pop

using namespace atlas::rt;

struct _nvrtcProgram {
  std::string name;
  std::map<std::string, std::string> files;
  std::string log;
  std::string cubin;
  std::string ptx;
};

namespace {

constexpr std::array known = {70, 75, 80, 86, 89, 90};

/// The unnamed namespace gives `__shared__` variables internal linkage, without
/// which AddressSanitizer would not guard them.
std::string mainFile(const std::string &name) {
  return concat("#include \"builtins.cuh\"\nnamespace {\n#include \"", name,
                "\"\n}\nSTANDIN_EXPORT(", name.substr(0, name.rfind('.')),
                ")\n");
}

/// "sm_90a", "compute_75"...
std::string_view architectureIn(std::span<const char *const> options) {
  for (std::string_view option : options)
    if (option.starts_with("--gpu-architecture="))
      return option.substr(option.find('=') + 1);
  return "compute_75";
}

int capabilityIn(std::span<const char *const> options) {
  std::string_view architecture = architectureIn(options);
  return std::atoi(&architecture[architecture.find('_') + 1]);
}

std::string wrapAsPtx(std::string_view cubin, int capability) {
  constexpr std::string_view digits = "0123456789abcdef";
  std::string text =
      concat(".target sm_", capability, "\n", standin::ptxPayload);
  for (unsigned char byte : cubin)
    text += {digits[byte / 16], digits[byte % 16]};
  return text;
}

std::vector<std::string> commandLine(const std::string &folder,
                                     std::span<const char *const> options) {
  std::vector<std::string> words = {
      standin::hostCompiler,
      "-std=c++20",
      "-O1",
      "-g1",
      "-w",
      "-march=native",
      "-fno-strict-aliasing",
      "-fno-exceptions",
      "-fno-math-errno",
      "-fsanitize=address,alignment,signed-integer-overflow",
      "-fno-sanitize-recover=all",
      "-shared",
      "-fPIC",
      "-fvisibility=hidden",
      "-nostdlib++",
      concat("-D__CUDA_ARCH__=", 10 * capabilityIn(options)),
      concat("-I", standin::sourceFolder),
      concat("-I", standin::sourceFolder, "/device"),
      "-I" + folder,
      folder + "/main.cpp",
      "-o",
      folder + "/kernel.so"};
  for (std::string_view option : options)
    if (option.starts_with("-D"))
      words.emplace_back(option);
  return words;
}

bool succeeds(std::vector<std::string> words, const std::string &logPath) {
  std::vector<char *> arguments;
  for (std::string &word : words)
    arguments.push_back(word.data());
  arguments.push_back(nullptr);
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_addopen(&actions, STDERR_FILENO, logPath.c_str(),
                                   O_WRONLY | O_CREAT, 0600);
  pid_t child = 0;
  int status = -1;
  if (posix_spawn(&child, arguments[0], &actions, nullptr, arguments.data(),
                  environ) == 0)
    waitpid(child, &status, 0);
  posix_spawn_file_actions_destroy(&actions);
  return status == 0;
}

Status writeText(const std::string &path, std::string_view text) {
  return writeFileAtomically(path, std::array{asBytes(text)});
}

Status overrideHeaders(_nvrtcProgram &program) {
  std::string folder = environment("ATLAS_STANDIN_HEADERS");
  if (folder.empty())
    return {};
  std::error_code error;
  for (const auto &file :
       std::filesystem::recursive_directory_iterator(folder, error)) {
    auto header = program.files.find(file.path().filename());
    if (header == program.files.end())
      continue;
    ATLAS_ASSIGN(Mapping text, Mapping::ofFile(file.path()));
    header->second = asText(text.bytes());
  }
  if (error)
    return failure(Code::InvalidArgument, "ATLAS_STANDIN_HEADERS: ", folder,
                   ": ", error.message());
  return {};
}

Status build(_nvrtcProgram &program, const std::string &folder,
             std::span<const char *const> options) {
  ATLAS_TRY(overrideHeaders(program));
  // Without the program's intrinsics.cuh, the include path finds the host's.
  for (const auto &[name, text] : program.files)
    if (name != "intrinsics.cuh")
      ATLAS_TRY(
          writeText(concat(folder, "/", name), standin::toHostSource(text)));
  ATLAS_TRY(writeText(folder + "/main.cpp", mainFile(program.name)));
  if (!succeeds(commandLine(folder, options), folder + "/log")) {
    ATLAS_ASSIGN(Mapping log, Mapping::ofFile(folder + "/log"));
    return failure(Code::Internal, standin::hostCompiler, " failed:\n",
                   asText(log.bytes()));
  }
  ATLAS_ASSIGN(Mapping library, Mapping::ofFile(folder + "/kernel.so"));
  standin::ImageHeader header{.libraryBytes = library.bytes().size(),
                              .capability = capabilityIn(options)};
  program.cubin = concat(asText(bytesOf(header)), asText(library.bytes()));
  program.ptx = wrapAsPtx(program.cubin, capabilityIn(options));
  if (architectureIn(options).starts_with("compute_"))
    program.cubin.clear();
  return {};
}

template <typename T>
nvrtcResult give(T *place, auto value) {
  *place = static_cast<T>(value);
  return NVRTC_SUCCESS;
}

} // namespace

/// No real release has this number, so no cache confuses their code.
nvrtcResult nvrtcVersion(int *major, int *minor) {
  *major = 1;
  return give(minor, 0);
}

nvrtcResult nvrtcGetNumSupportedArchs(int *count) {
  return give(count, known.size());
}

nvrtcResult nvrtcGetSupportedArchs(int *capabilities) {
  std::ranges::copy(known, capabilities);
  return NVRTC_SUCCESS;
}

const char *nvrtcGetErrorString(nvrtcResult) {
  return "the stand-in's compilation failed";
}

nvrtcResult nvrtcCreateProgram(nvrtcProgram *program, const char *source,
                               const char *name, int headerCount,
                               const char *const *headers,
                               const char *const *headerNames) {
  *program = new _nvrtcProgram{name, {{name, source}}};
  for (int i = 0; i < headerCount; ++i)
    (*program)->files[headerNames[i]] = headers[i];
  return NVRTC_SUCCESS;
}

nvrtcResult nvrtcDestroyProgram(nvrtcProgram *program) {
  delete std::exchange(*program, nullptr);
  return NVRTC_SUCCESS;
}

nvrtcResult nvrtcCompileProgram(nvrtcProgram program, int optionCount,
                                const char *const *options) {
  std::error_code error;
  std::string folder =
      std::filesystem::temp_directory_path(error) / "atlas-standin-XXXXXX";
  if (!mkdtemp(folder.data()))
    return NVRTC_ERROR_INTERNAL_ERROR;
  Status built = build(*program, folder, {options, options + optionCount});
  std::filesystem::remove_all(folder, error);
  program->log = built.message();
  return built.ok() ? NVRTC_SUCCESS : NVRTC_ERROR_COMPILATION;
}

nvrtcResult nvrtcGetProgramLogSize(nvrtcProgram program, size_t *size) {
  return give(size, program->log.size() + 1);
}

nvrtcResult nvrtcGetProgramLog(nvrtcProgram program, char *log) {
  return give(std::ranges::copy(program->log, log).out, '\0');
}

nvrtcResult nvrtcGetCUBINSize(nvrtcProgram program, size_t *size) {
  return give(size, program->cubin.size());
}

nvrtcResult nvrtcGetCUBIN(nvrtcProgram program, char *cubin) {
  std::ranges::copy(program->cubin, cubin);
  return NVRTC_SUCCESS;
}

nvrtcResult nvrtcGetPTXSize(nvrtcProgram program, size_t *size) {
  return give(size, program->ptx.size() + 1);
}

nvrtcResult nvrtcGetPTX(nvrtcProgram program, char *ptx) {
  return give(std::ranges::copy(program->ptx, ptx).out, '\0');
}
