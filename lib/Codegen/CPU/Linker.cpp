//===- Linker.cpp - Joins objects into one image --------------------------===//
//
// A kernel's object holds code and constants that refer to each other by their
// distances, so linking is little more than concatenation. A call of an
// undefined function goes to a stub, which jumps through the import's slot:
//
//   stub:  jmp *slot(%rip); int3; int3
//   slot:  8 bytes, filled in by the loader
//
//===----------------------------------------------------------------------===//

#include "lib/Codegen/CPU/MachineCode.h"

#include "llvm/BinaryFormat/ELF.h"
#include "llvm/Object/ELFObjectFile.h"
#include "llvm/Support/Endian.h"

#include <array>
#include <map>

using namespace llvm;
using namespace llvm::object;

namespace atlas::cpu {
namespace {

constexpr uint8_t int3 = 0xcc;
constexpr std::array<uint8_t, 8> stub{0xff, 0x25, 2, 0, 0, 0, int3, int3};

class ObjectLinker {
public:
  ObjectLinker(CpuProgram &program, const ObjectFile &file,
               const Symbols &linked)
      : program(program), file(file), linked(linked) {}

  Expected<uint64_t> link(StringRef entry);

private:
  Error place(const ELFSectionRef &section);
  Error relocate(const SectionRef &relocations);
  Error apply(const ELFRelocationRef &relocation, uint64_t sectionStart);
  Expected<uint64_t> addressOf(const SymbolRef &symbol);
  uint64_t stubFor(StringRef name);
  uint64_t append(ArrayRef<uint8_t> bytes, Align alignment);

  CpuProgram &program;
  const ObjectFile &file;
  const Symbols &linked;
  /// Where each loaded section lies in the image, by its index.
  std::map<uint64_t, uint64_t> starts;
};

} // namespace

uint64_t ObjectLinker::append(ArrayRef<uint8_t> bytes, Align alignment) {
  uint64_t start = alignTo(program.image.size(), alignment);
  program.image.resize(start, int3);
  append_range(program.image, bytes);
  return start;
}

uint64_t ObjectLinker::stubFor(StringRef name) {
  for (const CpuProgram::Import &import : program.imports)
    if (import.name == name)
      return import.slot - stub.size();
  uint64_t start = append(stub, Align::Of<uint64_t>());
  uint64_t slot = append(std::array<uint8_t, sizeof(uint64_t)>{}, Align());
  program.imports.push_back({name.str(), slot});
  return start;
}

Error ObjectLinker::place(const ELFSectionRef &section) {
  if (!(section.getFlags() & ELF::SHF_ALLOC) || section.getSize() == 0)
    return Error::success();
  if (section.getFlags() & ELF::SHF_WRITE)
    return createStringError("the code has writable data");
  Expected<StringRef> contents = section.getContents();
  if (!contents)
    return contents.takeError();
  starts[section.getIndex()] =
      append(arrayRefFromStringRef(*contents), section.getAlignment());
  return Error::success();
}

Expected<uint64_t> ObjectLinker::addressOf(const SymbolRef &symbol) {
  Expected<StringRef> name = symbol.getName();
  if (!name)
    return name.takeError();
  Expected<section_iterator> section = symbol.getSection();
  if (!section)
    return section.takeError();
  if (*section == file.section_end())
    return linked.contains(*name) ? linked.at(*name) : stubFor(*name);
  auto start = starts.find((*section)->getIndex());
  if (start == starts.end())
    return createStringError("'" + *name + "' is in no loaded section");
  Expected<uint64_t> offset = symbol.getValue();
  if (!offset)
    return offset.takeError();
  return start->second + *offset;
}

Error ObjectLinker::apply(const ELFRelocationRef &relocation,
                          uint64_t sectionStart) {
  if (relocation.getType() != ELF::R_X86_64_PC32 &&
      relocation.getType() != ELF::R_X86_64_PLT32) {
    SmallString<32> kind;
    relocation.getTypeName(kind);
    return createStringError("the code has a relocation of kind " + kind);
  }
  Expected<int64_t> addend = relocation.getAddend();
  if (!addend)
    return addend.takeError();
  Expected<uint64_t> address = addressOf(*relocation.getSymbol());
  if (!address)
    return address.takeError();
  uint64_t site = sectionStart + relocation.getOffset();
  int64_t distance = static_cast<int64_t>(*address - site) + *addend;
  if (!isInt<32>(distance))
    return createStringError("the code is larger than 2 GiB");
  support::endian::write32le(&program.image[site], distance);
  return Error::success();
}

Error ObjectLinker::relocate(const SectionRef &relocations) {
  Expected<section_iterator> target = relocations.getRelocatedSection();
  if (!target)
    return target.takeError();
  if (*target == file.section_end() || !starts.contains((*target)->getIndex()))
    return Error::success();
  for (const RelocationRef &relocation : relocations.relocations())
    if (Error error = apply(relocation, starts[(*target)->getIndex()]))
      return error;
  return Error::success();
}

Expected<uint64_t> ObjectLinker::link(StringRef entry) {
  for (const SectionRef &section : file.sections())
    if (Error error = place(section))
      return error;
  for (const SectionRef &section : file.sections())
    if (Error error = relocate(section))
      return error;
  for (const SymbolRef &symbol : file.symbols())
    if (expectedToStdOptional(symbol.getName()) == entry)
      return addressOf(symbol);
  return createStringError("the code has no function '" + entry + "'");
}

Expected<uint64_t> linkInto(CpuProgram &program, StringRef object,
                            StringRef entry, const Symbols &linked) {
  Expected<ELF64LEObjectFile> file =
      ELF64LEObjectFile::create(MemoryBufferRef(object, entry));
  if (!file)
    return file.takeError();
  return ObjectLinker(program, *file, linked).link(entry);
}

} // namespace atlas::cpu
