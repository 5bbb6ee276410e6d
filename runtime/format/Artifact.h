//===- Artifact.h - Reads an .atlas file ------------------------*- C++ -*-===//
//
// An Artifact has passed every checksum, the FlatBuffers verifier and
// Validate.h. Its metadata is unpacked; its weights stay in the file's pages.
//
//===----------------------------------------------------------------------===//

#ifndef ATLAS_RUNTIME_FORMAT_ARTIFACT_H
#define ATLAS_RUNTIME_FORMAT_ARTIFACT_H

#include "runtime/format/artifact_generated.h"
#include "runtime/support/File.h"

namespace atlas::rt {

class Artifact {
public:
  /// Maps a file. Failures start with its path.
  static Result<Artifact> open(const std::string &path);
  /// Takes a copy of `bytes`.
  static Result<Artifact> copyOf(Bytes bytes);

  const fb::ModuleT &module() const { return *metadata; }

  /// The contents of Module.constants[index], aligned to blobAlignment.
  Bytes constant(size_t index) const {
    const fb::Blob &blob = metadata->blobs[metadata->constants[index]->blob];
    return data.subspan(blob.offset(), blob.bytes());
  }

  /// One of the artifacts that a partitioned one has as its constants.
  Result<Artifact> part(size_t index) const;

  /// Differs between any two artifacts that differ.
  uint64_t identity() const { return headerChecksum; }

private:
  using Pages = std::shared_ptr<const Mapping>;

  Artifact() = default;
  static Result<Artifact> parse(Mapping pages);
  static Result<Artifact> parse(Pages pages, Bytes file, bool isPart);

  // Copies share these.
  Pages pages;
  uint64_t headerChecksum = 0;
  Bytes data;
  std::shared_ptr<const fb::ModuleT> metadata;
};

} // namespace atlas::rt

#endif // ATLAS_RUNTIME_FORMAT_ARTIFACT_H
