//===- Artifact.cpp - Reads an .atlas file --------------------------------===//

#include "runtime/format/Artifact.h"

#include "runtime/format/Rearrangement.h"
#include "runtime/format/Upgrade.h"
#include "runtime/format/Validate.h"

#include <algorithm>
#include <cstring>
#include <ranges>

// FlatBuffers checks the alignment of a vector's length, but not that of
// elements which are wider. These are the schema's.
namespace flatbuffers {

template <typename Element>
static bool verifyWideVector(const Verifier &verifier, const void *vector) {
  const auto *start = static_cast<const uint8_t *>(vector);
  return !start || (verifier.VerifyVectorOrString(start, sizeof(Element)) &&
                    (ReadScalar<uoffset_t>(start) == 0 ||
                     reinterpret_cast<uintptr_t>(start + sizeof(uoffset_t)) %
                             alignof(Element) ==
                         0));
}

// NOLINTBEGIN(readability-identifier-naming): the names are FlatBuffers'.
template <>
template <>
bool Verifier::VerifyVector(const Vector<int64_t> *vec) const {
  return verifyWideVector<int64_t>(*this, vec);
}

template <>
template <>
bool Verifier::VerifyVector(const Vector<const atlas::fb::Blob *> *vec) const {
  return verifyWideVector<atlas::fb::Blob>(*this, vec);
}

template <>
template <>
bool Verifier::VerifyVector(
    const Vector<const atlas::fb::SizeInstruction *> *vec) const {
  return verifyWideVector<atlas::fb::SizeInstruction>(*this, vec);
}
// NOLINTEND(readability-identifier-naming)

} // namespace flatbuffers

namespace atlas::rt {
namespace {

template <typename... Parts>
Status damaged(const Parts &...how) {
  return failure(Code::InvalidArtifact, "the artifact is damaged: ", how...);
}

/// Returns a header whose ranges lie within a file of `size` bytes.
Result<Header> readHeader(Bytes start, uint64_t size) {
  if (!asText(start).starts_with({fileMagic.data(), fileMagic.size()}))
    return failure(Code::InvalidArtifact,
                   "not an ATLAS artifact; atlas-compile makes one");
  Header header;
  if (start.size() < sizeof header)
    return damaged("it is truncated within its header");
  std::memcpy(&header, start.data(), sizeof header);
  if (header.version > formatVersion)
    return failure(Code::InvalidArtifact, "the artifact has format version ",
                   header.version, ", and this runtime reads up to version ",
                   formatVersion, "; use a newer runtime");
  if (header.version == 0 || header.headerChecksum != header.computeChecksum())
    return damaged("the header's checksum does not match");
  if (header.metadataBytes >= FLATBUFFERS_MAX_BUFFER_SIZE ||
      header.dataOffset !=
          alignUp(sizeof header + header.metadataBytes, dataAlignment) ||
      header.dataBytes > UINT64_MAX - header.dataOffset)
    return damaged("the header is inconsistent");
  if (uint64_t total = header.dataOffset + header.dataBytes; total != size)
    return damaged(total > size ? "it is truncated to " : "it has ", size,
                   " bytes, and should have ", total);
  return header;
}

Result<std::unique_ptr<fb::ModuleT>> unpack(Bytes metadata) {
  const auto *start = reinterpret_cast<const uint8_t *>(metadata.data());
  flatbuffers::Verifier::Options options;
  // The default would refuse large models. No table is under four bytes.
  options.max_tables = metadata.size() / 4;
  // Each level of branches and loops takes three tables, and there may be 64.
  options.max_depth = 256;
  flatbuffers::Verifier verifier(start, metadata.size(), options);
  if (!fb::VerifyModuleBuffer(verifier))
    return damaged("the metadata is malformed");
  std::unique_ptr<fb::ModuleT> module = fb::UnPackModule(start);
  upgrade(*module);
  return module;
}

} // namespace

Result<Artifact> Artifact::readMetadata(const Reader &reader, uint64_t start,
                                        uint64_t size) {
  ATLAS_ASSIGN(Mapping first,
               reader(start, std::min<uint64_t>(size, sizeof(Header))));
  ATLAS_ASSIGN(Header header, readHeader(first.bytes(), size));
  ATLAS_ASSIGN(Mapping metadata, reader(start + sizeof header,
                                        header.dataOffset - sizeof header));
  if (checksum(metadata.bytes()) != header.metadataChecksum)
    return damaged("the metadata's checksum does not match");

  Artifact artifact;
  artifact.header = header;
  ATLAS_ASSIGN(artifact.metadata,
               unpack(metadata.bytes().first(header.metadataBytes)));
  ATLAS_TRY(validate(*artifact.metadata, header.dataBytes)
                .within("the artifact is invalid"));
  artifact.blobs.resize(artifact.module().blobs.size());
  return artifact;
}

Result<Artifact> Artifact::read(const Reader &reader, uint64_t start,
                                uint64_t size) {
  ATLAS_ASSIGN(Artifact artifact, readMetadata(reader, start, size));
  const fb::ModuleT &module = artifact.module();
  Reader readData = [reader, data = start + artifact.header.dataOffset](
                        uint64_t offset, uint64_t bytes) {
    return reader(data + offset, bytes);
  };
  if (module.partition) {
    for (const auto &constant : module.constants) {
      const fb::Blob &blob = module.blobs[constant->blob];
      ATLAS_ASSIGN(Artifact part,
                   readMetadata(readData, blob.offset(), blob.bytes()));
      artifact.parts.push_back(part.metadata);
    }
    artifact.readData = readData;
    return artifact;
  }

  ATLAS_ASSIGN(Mapping data, readData(0, artifact.header.dataBytes));
  if (checksum(data.bytes()) != artifact.header.dataChecksum)
    return damaged("the weights' checksum does not match");
  ATLAS_ASSIGN(std::vector<bool> isMade, checkRearrangements(module));
  for (size_t i = 0; i < module.blobs.size(); ++i)
    if (!isMade[i])
      artifact.blobs[i] = data.bytes().subspan(module.blobs[i].offset(),
                                               module.blobs[i].bytes());
  artifact.pages = std::make_shared<const Mapping>(std::move(data));
  return artifact;
}

Result<Artifact> Artifact::part(size_t index) const {
  const fb::Blob &blob = module().blobs[module().constants[index]->blob];
  return read(readData, blob.offset(), blob.bytes());
}

uint64_t Artifact::constantBytes() const {
  uint64_t total = 0;
  for (Bytes blob : blobs)
    total += blob.size();
  return total;
}

Result<Artifact>
Artifact::withConstants(std::span<const uint32_t> indices) const {
  auto blobOf = [&](uint32_t index) { return module().constants[index]->blob; };
  std::vector<bool> isWanted(blobs.size());
  for (uint32_t index : indices)
    isWanted[blobOf(index)] = true;
  std::vector<bool> isNeeded = isWanted;
  for (const auto &made : std::views::reverse(module().rearrangements))
    if (isNeeded[blobOf(made->constant)])
      for (const auto &copy : made->copies)
        isNeeded[blobOf(copy->source)] = true;

  uint64_t storedBytes = 0;
  for (size_t i = 0; i < blobs.size(); ++i)
    storedBytes += isWanted[i] ? blobs[i].size() : 0;
  bool sharesFile = pages && 2 * storedBytes > pages->bytes().size();

  // New pages hold the wanted blobs that aren't shared. Temporary pages hold
  // the intermediate rearrangements.
  auto isAtHand = [&](size_t i) {
    return blobs[i].size() == module().blobs[i].bytes();
  };
  auto needsRoom = [&](size_t i) {
    return isAtHand(i) ? isWanted[i] && !sharesFile : bool(isNeeded[i]);
  };
  uint64_t keptBytes = 0, passingBytes = 0;
  std::vector<uint64_t> offsets(blobs.size());
  for (size_t i = 0; i < blobs.size(); ++i)
    if (uint64_t &end = isWanted[i] ? keptBytes : passingBytes; needsRoom(i))
      offsets[i] = std::exchange(
          end, end + alignUp(module().blobs[i].bytes(), blobAlignment));
  ATLAS_ASSIGN(Mapping kept, Mapping::anonymous(keptBytes));
  ATLAS_ASSIGN(Mapping passing, Mapping::anonymous(passingBytes));
  auto roomOf = [&](size_t i) {
    return (isWanted[i] ? kept : passing).data() + offsets[i];
  };

  Artifact result = *this;
  for (size_t i = 0; i < blobs.size(); ++i)
    if (needsRoom(i)) {
      std::ranges::copy(blobs[i], roomOf(i));
      result.blobs[i] = {roomOf(i), module().blobs[i].bytes()};
    }
  for (const auto &made : module().rearrangements)
    if (uint32_t blob = blobOf(made->constant); needsRoom(blob))
      for (const auto &copy : made->copies)
        performCopy(*made, *copy, result.constant(copy->source).data(),
                    roomOf(blob));
  for (size_t i = 0; i < blobs.size(); ++i)
    if (!isWanted[i])
      result.blobs[i] = {};
  result.readData = nullptr;
  result.pages = sharesFile ? pages : nullptr;
  result.madePages = std::make_shared<const Mapping>(std::move(kept));
  return result;
}

Result<Artifact> Artifact::open(const std::string &path) {
  ATLAS_ASSIGN(InputFile opened, InputFile::open(path));
  auto file = std::make_shared<const InputFile>(std::move(opened));
  Result<Artifact> artifact =
      read(std::bind_front(&InputFile::readUnchanged, file), 0, file->size());
  ATLAS_TRY(artifact.status().within(path));
  artifact->file = path;
  return artifact;
}

Result<Artifact> Artifact::copyOf(Bytes bytes) {
  auto copy = [bytes](uint64_t offset, uint64_t count) -> Result<Mapping> {
    ATLAS_ASSIGN(Mapping pages, Mapping::anonymous(count));
    std::ranges::copy(bytes.subspan(offset, count), pages.data());
    return pages;
  };
  return read(copy, 0, bytes.size());
}

} // namespace atlas::rt
