//===- CustomHeaders.cpp - The files that custom CUDA includes ------------===//

#include "lib/Compiler/CustomHeaders.h"

#include "lib/Dialect/Ops.h"
#include "runtime/support/File.h"
#include "llvm/ADT/TypeSwitch.h"
#include "llvm/Support/FormatVariadic.h"
#include "llvm/Support/xxhash.h"

#include <filesystem>

using namespace mlir;
namespace fs = std::filesystem;

namespace atlas {

/// The length of the comment, the string or else the one character that `text`
/// starts with.
static size_t tokenLength(StringRef text) {
  size_t end = 1;
  if (text.starts_with("//")) {
    end = text.find('\n');
  } else if (text.starts_with("/*")) {
    end = std::min(text.find("*/", 2), text.size()) + 2;
  } else if (text.starts_with("\"")) {
    while (end < text.size() && text[end] != '"' && text[end] != '\n')
      end += text[end] == '\\' ? 2 : 1;
    end += text.substr(end).starts_with("\"");
  }
  return std::min(end, text.size());
}

/// Consumes `#` and then `words`, if `text` starts with them.
static bool consumeDirective(StringRef &text, ArrayRef<StringRef> words) {
  StringRef rest = text;
  if (!rest.consume_front("#"))
    return false;
  for (StringRef word : words)
    if (rest = rest.ltrim(" \t"); !rest.consume_front(word))
      return false;
  text = rest.ltrim(" \t");
  return true;
}

namespace {
class Inliner {
public:
  Inliner(Operation *op, std::vector<std::string> &files)
      : op(op), files(files) {}

  /// Appends `text`, whose includes are sought in `folder` first. Returns
  /// whether it had `#pragma once`.
  FailureOr<bool> append(StringRef text, const fs::path &folder);

  std::string result;

private:
  LogicalResult include(StringRef &text, const fs::path &folder);
  LogicalResult appendFile(const fs::path &path);

  Operation *op;
  std::vector<std::string> &files;
  /// The real paths of the files that are being appended.
  SmallVector<fs::path> open;
  /// Keeps the guards apart from those of another op in the same kernel.
  uint64_t salt = 0;
};
} // namespace

FailureOr<bool> Inliner::append(StringRef text, const fs::path &folder) {
  if (open.empty())
    salt = llvm::xxh3_64bits(text);
  bool once = false, startsLine = true;
  while (!text.empty()) {
    if (startsLine && consumeDirective(text, {"pragma", "once"})) {
      once = true;
    } else if (startsLine && consumeDirective(text, {"include"})) {
      if (failed(include(text, folder)))
        return failure();
    } else {
      StringRef token = text.take_front(tokenLength(text));
      bool isBlank = token.trim().empty() || token.starts_with("/*");
      startsLine = token == "\n" || (startsLine && isBlank);
      result += token;
      text = text.drop_front(token.size());
    }
  }
  return once;
}

LogicalResult Inliner::include(StringRef &text, const fs::path &folder) {
  bool isQuoted = text.starts_with("\"");
  size_t end = text.find_first_of(isQuoted ? "\"\n" : ">\n", 1);
  if ((!isQuoted && !text.starts_with("<")) || end == StringRef::npos)
    return emitError(op->getLoc(), "a custom op's #include must spell out a "
                                   "file's name, but has: ")
           << text.split('\n').first;
  StringRef spelled = text.take_front(end + 1);
  fs::path name = text.slice(1, end).str();
  text = text.drop_front(spelled.size());
  if (isQuoted || name.is_absolute())
    for (const fs::path &path : {folder / name, name}) {
      files.push_back(path);
      if (std::error_code error; fs::is_regular_file(path, error))
        return appendFile(path);
    }
  // NVRTC reports it, unless an #if leaves it out.
  result += ("#include " + spelled).str();
  return success();
}

LogicalResult Inliner::appendFile(const fs::path &path) {
  constexpr size_t maxBytes = size_t{64} << 20;
  std::error_code ignored;
  fs::path real = fs::canonical(path, ignored);
  // A header that includes itself relies on its guard to add nothing.
  if (llvm::is_contained(open, real))
    return success();
  rt::Result<rt::Mapping> file = rt::Mapping::ofFile(path);
  if (!file.ok())
    return emitError(op->getLoc(), file.status().message());
  if (result.size() > maxBytes)
    return emitError(op->getLoc(), "a custom op's headers come to over 64 MiB");

  StringRef text = rt::asText(file->bytes());
  size_t start = result.size();
  open.push_back(real);
  FailureOr<bool> once = append(text, path.parent_path());
  open.pop_back();
  result += '\n';
  if (once.value_or(false)) {
    result.insert(start, llvm::formatv("#ifndef ONCE_{0:X-}\n"
                                       "#define ONCE_{0:X-}\n",
                                       llvm::xxh3_64bits(text) ^ salt));
    result += "#endif\n";
  }
  return once;
}

LogicalResult inlineCudaHeaders(func::FuncOp function,
                                std::vector<std::string> &files) {
  auto rewrite = [&](auto op) -> WalkResult {
    Inliner inliner(op, files);
    if (failed(inliner.append(op.getCuda(), {})))
      return WalkResult::interrupt();
    op.setCuda(inliner.result);
    return WalkResult::advance();
  };
  WalkResult walked = function.walk([&](Operation *op) {
    return llvm::TypeSwitch<Operation *, WalkResult>(op)
        .Case<CustomOp, CustomElementwiseOp>(rewrite)
        .Default(WalkResult::advance());
  });
  return failure(walked.wasInterrupted());
}

} // namespace atlas
