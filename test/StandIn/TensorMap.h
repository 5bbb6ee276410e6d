//===- TensorMap.h - What the stand-in keeps in a CUtensorMap ---*- C++ -*-===//

#ifndef ATLAS_TEST_STANDIN_TENSORMAP_H
#define ATLAS_TEST_STANDIN_TENSORMAP_H

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

namespace standin {

/// Dimensions start at the innermost. Those of an im2col map are C, W, H, D, N.
struct TensorMap {
  static constexpr unsigned maxRank = 5;
  using Coordinates = std::array<int64_t, maxRank>;

  /// The part of a box's innermost row that lies inside the tensor.
  struct Row {
    std::span<std::byte> inTensor;
    /// The bytes of the row that come before it.
    size_t skipped = 0;
  };

  size_t rowBytes() const { return size_t{box[0]} * elementBytes; }

  /// The rows of the box at `corner`, in their order in shared memory.
  std::vector<Row> tiledRows(Coordinates corner) const;
  /// The same for an im2col map: a row is the channels of one pixel. `first` is
  /// the corner of the first filter window, and `tap` the offsets in a window.
  std::vector<Row> im2colRows(Coordinates first,
                              std::span<const uint16_t> tap) const;

  std::byte *base;
  std::array<uint64_t, maxRank> extents;
  /// In bytes, from the second dimension on.
  std::array<uint64_t, maxRank - 1> strides;
  /// For im2col, the channels and then the pixels.
  std::array<uint16_t, maxRank> box;
  std::array<uint8_t, maxRank> steps;
  /// For im2col, how far the windows' corners reach past each end of W, H, D.
  std::array<int16_t, maxRank - 2> lowerCorner, upperCorner;
  uint8_t rank;
  uint8_t elementBytes;
  /// 32, 64, 128, or 0 for none.
  uint8_t swizzleBytes;
  bool isIm2col;
  bool roundsToTf32;

private:
  Row rowAt(const Coordinates &at) const;
};

/// Where TMA and wgmma keep the byte that would be at `address` without a
/// swizzle: bits 7 and up select an exchange of the 16-byte chunks in a span.
inline uint32_t swizzled(uint32_t address, uint32_t swizzleBytes) {
  constexpr uint32_t chunkBytes = 16;
  return swizzleBytes == 0
             ? address
             : address ^ address / 128 * chunkBytes % swizzleBytes;
}

} // namespace standin

#endif // ATLAS_TEST_STANDIN_TENSORMAP_H
