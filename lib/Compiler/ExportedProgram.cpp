//===- ExportedProgram.cpp - Reads the .pt2 files of torch.export ---------===//

#include "lib/Compiler/ExportedProgram.h"

#include "mlir/IR/Diagnostics.h"
#include "runtime/support/File.h"
#include "llvm/Support/Process.h"
#include "llvm/Support/Program.h"

using namespace mlir;

namespace atlas {

std::unique_ptr<llvm::MemoryBuffer>
translateExportedProgram(MLIRContext &context, StringRef path) {
  std::string name =
      llvm::sys::Process::GetEnv("ATLAS_PYTHON").value_or("python3");
  auto refuse = [&](const Twine &message, bool blamesPython = false) {
    InFlightDiagnostic error = emitError(UnknownLoc::get(&context), message);
    if (blamesPython)
      error.attachNote() << "a .pt2 file needs a Python that can import torch "
                            "and atlas; ATLAS_PYTHON names another than '"
                         << name << "'";
    return nullptr;
  };
  llvm::ErrorOr<std::string> python = llvm::sys::findProgramByName(name);
  if (!python)
    return refuse("cannot find Python", /*blamesPython=*/true);
  auto graph = rt::Descriptor::inMemory(), log = rt::Descriptor::inMemory();
  for (const auto *file : {&graph, &log})
    if (!file->ok())
      return refuse(file->status().message());

  // Unlike -m, this imports nothing from the current folder.
  constexpr StringLiteral script =
      "import sys; sys.path[:] = filter(None, sys.path)\n"
      "from atlas.torch._pt2 import main; main()";
  std::string graphPath = graph->path(), logPath = log->path(), failure;
  int status = llvm::sys::ExecuteAndWait(
      *python, {*python, "-c", script, path, graphPath}, /*Env=*/std::nullopt,
      {StringRef(), StringRef(), logPath}, 0, 0, &failure);
  auto said = llvm::MemoryBuffer::getFile(
      status == 0 ? graphPath : logPath, /*IsText=*/false,
      /*RequiresNullTerminator=*/true, /*IsVolatile=*/true, llvm::Align(64));
  if (!said)
    return refuse("cannot read what Python wrote: " +
                  said.getError().message());
  if (status == 0)
    return std::move(*said);

  // As in atlas/torch/_pt2.py. Any other status is Python's own.
  constexpr int refused = 3;
  StringRef text = (*said)->getBuffer().trim();
  if (status == refused)
    return refuse(text);
  StringRef lastLine = text.substr(text.rfind('\n') + 1);
  return refuse("Python failed: " + (failure.empty() ? lastLine : failure),
                /*blamesPython=*/true);
}

} // namespace atlas
