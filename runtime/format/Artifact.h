//===- Artifact.h - Reads an .atlas file ------------------------*- C++ -*-===//
//
// An Artifact has passed every checksum, the FlatBuffers verifier and
// Validate.h. Its metadata is unpacked; its weights stay in a private copy of
// the file, so nothing that happens to the file can change them.
//
//===----------------------------------------------------------------------===//

#ifndef ATLAS_RUNTIME_FORMAT_ARTIFACT_H
#define ATLAS_RUNTIME_FORMAT_ARTIFACT_H

#include "runtime/format/Container.h"
#include "runtime/format/artifact_generated.h"
#include "runtime/support/File.h"

#include <functional>

namespace atlas::rt {

class Artifact {
public:
  /// Reads a file. Failures start with its path.
  static Result<Artifact> open(const std::string &path);
  /// Takes a copy of `bytes`, but for the parts, which part() reads from them.
  static Result<Artifact> copyOf(Bytes bytes);

  const fb::ModuleT &module() const { return *metadata; }

  /// The contents of Module.constants[index], aligned to blobAlignment. Empty
  /// for one that is a rearrangement, until withConstants() has made it.
  Bytes constant(size_t index) const {
    return blobs[metadata->constants[index]->blob];
  }

  /// The size of the constants that it has at hand.
  uint64_t constantBytes() const;

  /// The same artifact with only these of its constants, rearrangements
  /// included. It shares the file's pages only if it needs most of them. Call
  /// it on an artifact as it was read.
  Result<Artifact> withConstants(std::span<const uint32_t> indices) const;

  /// One of the artifacts that a partitioned one has as its constants. It is
  /// read only now, so a rank never holds the weights of the others.
  Result<Artifact> part(size_t index) const;
  const fb::ModuleT &partModule(size_t index) const { return *parts[index]; }

  /// That of its file. Empty if it came from memory.
  const std::string &path() const { return file; }

  /// Differs between any two artifacts that differ.
  uint64_t identity() const { return header.headerChecksum; }

private:
  using Pages = std::shared_ptr<const Mapping>;

  /// Returns a copy of a range of the file.
  using Reader =
      std::function<Result<Mapping>(uint64_t offset, uint64_t bytes)>;

  Artifact() = default;
  /// These take the artifact that lies in a range of the file.
  static Result<Artifact> readMetadata(const Reader &reader, uint64_t start,
                                       uint64_t size);
  static Result<Artifact> read(const Reader &reader, uint64_t start,
                               uint64_t size);

  // Copies share these.
  Pages pages, madePages;
  std::string file;
  Header header;
  /// The contents of each of Module.blobs.
  std::vector<Bytes> blobs;
  std::shared_ptr<const fb::ModuleT> metadata;
  /// For a partitioned artifact: its data section, and each part's metadata.
  Reader readData;
  std::vector<std::shared_ptr<const fb::ModuleT>> parts;
};

} // namespace atlas::rt

#endif // ATLAS_RUNTIME_FORMAT_ARTIFACT_H
