//===- Artifact.cpp - Reads an .atlas file --------------------------------===//

#include "runtime/format/Artifact.h"

#include "runtime/format/Container.h"
#include "runtime/format/Validate.h"

#include <algorithm>
#include <cstring>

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

/// Returns a header whose ranges lie within `file`.
Result<Header> readHeader(Bytes file) {
  if (!asText(file).starts_with({fileMagic.data(), fileMagic.size()}))
    return failure(Code::InvalidArtifact,
                   "not an ATLAS artifact; atlas-compile makes one");
  Header header;
  if (file.size() < sizeof header)
    return damaged("it is truncated within its header");
  std::memcpy(&header, file.data(), sizeof header);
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
  if (uint64_t total = header.dataOffset + header.dataBytes;
      total != file.size())
    return damaged(total > file.size() ? "it is truncated to " : "it has ",
                   file.size(), " bytes, and should have ", total);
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
  return fb::UnPackModule(start);
}

} // namespace

Result<Artifact> Artifact::parse(Mapping pages) {
  Bytes file = pages.bytes();
  return parse(std::make_shared<const Mapping>(std::move(pages)), file,
               /*isPart=*/false);
}

Result<Artifact> Artifact::part(size_t index) const {
  return parse(pages, constant(index), /*isPart=*/true);
}

Result<Artifact> Artifact::parse(Pages pages, Bytes file, bool isPart) {
  ATLAS_ASSIGN(Header header, readHeader(file));
  Bytes metadata = file.first(header.dataOffset).subspan(sizeof header);
  if (checksum(metadata) != header.metadataChecksum)
    return damaged("the metadata's checksum does not match");

  Artifact artifact;
  artifact.pages = std::move(pages);
  artifact.data = file.subspan(header.dataOffset);
  artifact.headerChecksum = header.headerChecksum;
  // The whole file's checksum has covered a part's weights.
  if (!isPart && checksum(artifact.data) != header.dataChecksum)
    return damaged("the weights' checksum does not match");
  ATLAS_ASSIGN(artifact.metadata, unpack(metadata.first(header.metadataBytes)));
  ATLAS_TRY(validate(*artifact.metadata, header.dataBytes)
                .within("the artifact is invalid"));
  return artifact;
}

Result<Artifact> Artifact::open(const std::string &path) {
  ATLAS_ASSIGN(Mapping pages, Mapping::ofFile(path));
  Result<Artifact> artifact = parse(std::move(pages));
  ATLAS_TRY(artifact.status().within(path));
  return artifact;
}

Result<Artifact> Artifact::copyOf(Bytes bytes) {
  ATLAS_ASSIGN(Mapping pages, Mapping::anonymous(bytes.size()));
  std::ranges::copy(bytes, pages.data());
  return parse(std::move(pages));
}

} // namespace atlas::rt
