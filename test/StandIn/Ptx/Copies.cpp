//===- Copies.cpp - cp.async, st.async and TMA ----------------------------===//

#include "../TensorMap.h"
#include "Interpreter.h"

#include <algorithm>
#include <cstring>

namespace standin::ptx {

// The sanitizer checks calls to memcpy, but not the moves that replace one of a
// known size.
[[gnu::noinline]] void readGlobal(std::span<std::byte> to, uint64_t address,
                                  size_t alignment) {
  if (address % alignment != 0)
    throw Fault(CUDA_ERROR_MISALIGNED_ADDRESS,
                "the global address is not a multiple of ", alignment);
  std::memcpy(to.data(), reinterpret_cast<const void *>(address), to.size());
}

namespace {

using Bytes = std::vector<std::byte>;

constexpr uint32_t chunkBytes = 16;
constexpr uint32_t boxAlignment = 128;
constexpr uint32_t mapAlignment = 64;

/// Poisons the destination, and returns what completes the write.
std::function<void()> startWrite(std::byte *to, Bytes data) {
  std::memset(to, poisonByte, data.size());
  return [to, data = std::move(data)] { std::ranges::copy(data, to); };
}

//===----------------------------------------------------------------------===//
// cp.async and st.async
//===----------------------------------------------------------------------===//

void copyAsync(const Call &call) {
  uint32_t bytes = call.word(2), bytesRead = call.word(3);
  require(bytes == 16 || (call.has(".ca") && (bytes == 4 || bytes == 8)),
          "it cannot copy ", bytes, " bytes");
  require(bytesRead <= bytes, "it reads more than it copies");
  Bytes data(bytes);
  if (bytesRead > 0)
    readGlobal(std::span(data).first(bytesRead), call.get(1), bytes);
  call.thread.copies.add(startWrite(
      call.block.shared(call.word(0), bytes, bytes), std::move(data)));
}

void commitCopies(const Call &call) { call.thread.copies.commit(); }

void waitForCopies(const Call &call) { call.thread.copies.wait(call.get(0)); }

void storeAsync(const Call &call) {
  uint32_t words = call.has(".v4") ? 4 : call.has(".v2") ? 2 : 1;
  require(call.count(1) == words, "it needs ", words, " values");
  uint32_t bytes = words * sizeof(uint32_t);
  Bytes data(bytes);
  for (size_t i = 0; i < words; ++i) {
    uint32_t word = call.word(1, i);
    std::memcpy(&data[i * sizeof word], &word, sizeof word);
  }
  Block &block = call.block.cluster->owner(call.word(0));
  std::byte *to = block.shared(call.word(0), bytes, bytes);
  startTransfer(block, call.word(2), {bytes, startWrite(to, std::move(data))});
}

//===----------------------------------------------------------------------===//
// TMA
//===----------------------------------------------------------------------===//

/// The rows of a tensor that an argument `[map, {coordinates}]` selects.
struct Box {
  Box(const Call &call, size_t argument);

  uint32_t bytes() const { return rows.size() * map.rowBytes(); }
  /// The rows one after another, with zeros outside the tensor.
  Bytes read() const;
  void write(const Bytes &data) const;

  /// Calls `visit` with the offset of each 16 bytes in read()'s result, and
  /// with their place in a block's shared memory, if the box is at `address`.
  template <typename Visit>
  void forEachChunk(const Block &block, uint32_t address, Visit visit) const {
    block.shared(address, bytes(), boxAlignment);
    for (uint32_t offset = 0; offset < bytes(); offset += chunkBytes)
      visit(offset, block.shared(swizzled(address + offset, map.swizzleBytes),
                                 chunkBytes, chunkBytes));
  }

  TensorMap map{};
  TensorMap::Coordinates corner{};
  std::vector<TensorMap::Row> rows;
};

Box::Box(const Call &call, size_t argument) {
  readGlobal(std::as_writable_bytes(std::span(&map, 1)), call.get(argument),
             mapAlignment);
  require(call.has(atlas::rt::concat(".", unsigned{map.rank}, "d.")) &&
              call.count(argument) == map.rank + 1U,
          "the tensor map has rank ", unsigned{map.rank});
  require(call.has(".im2col") == map.isIm2col,
          "the tensor map is for the other mode");
  require(map.swizzleBytes == 0 || map.swizzleBytes == map.rowBytes(),
          "the stand-in lacks boxes that are narrower than their swizzle");
  for (unsigned axis = 0; axis < map.rank; ++axis)
    corner[axis] = static_cast<int32_t>(call.word(argument, 1 + axis));
  require(corner[0] * map.elementBytes % chunkBytes == 0, "coordinate ",
          corner[0], " does not start the box on a multiple of 16 bytes");
  if (!map.isIm2col) {
    rows = map.tiledRows(corner);
    return;
  }
  // The offsets share 16 bits, as those of a corner do.
  unsigned spatial = map.rank - 2, limit = 1U << 16 / spatial;
  require(call.count(3) == spatial, "it needs ", spatial, " offsets");
  std::vector<uint16_t> tap;
  for (unsigned axis = 0; axis < spatial; ++axis) {
    tap.push_back(call.get(3, axis));
    require(tap.back() < limit, "an offset is not below ", limit);
  }
  rows = map.im2colRows(corner, tap);
}

Bytes Box::read() const {
  Bytes data(bytes());
  for (size_t i = 0; i < rows.size(); ++i)
    std::ranges::copy(rows[i].inTensor,
                      &data[i * map.rowBytes() + rows[i].skipped]);
  if (map.roundsToTf32) {
    for (size_t offset = 0; offset < data.size(); offset += sizeof(uint32_t)) {
      uint32_t bits = 0;
      std::memcpy(&bits, &data[offset], sizeof bits);
      bits = roundToTf32(bits);
      std::memcpy(&data[offset], &bits, sizeof bits);
    }
  }
  return data;
}

void Box::write(const Bytes &data) const {
  for (size_t i = 0; i < rows.size(); ++i)
    std::copy_n(&data[i * map.rowBytes() + rows[i].skipped],
                rows[i].inTensor.size(), rows[i].inTensor.data());
}

void loadBoxInto(Block &block, const Box &box, uint32_t address,
                 uint32_t mbarrier) {
  box.forEachChunk(block, address, [](uint32_t, std::byte *chunk) {
    std::memset(chunk, poisonByte, chunkBytes);
  });
  auto land = [&block, box, address, data = box.read()] {
    box.forEachChunk(block, address, [&](uint32_t offset, std::byte *chunk) {
      std::memcpy(chunk, &data[offset], chunkBytes);
    });
  };
  startTransfer(block, mbarrier, {box.bytes(), std::move(land)});
}

void loadBox(const Call &call) {
  Box box(call, 1);
  uint32_t address = call.word(0), mbarrier = call.word(2);
  Cluster &cluster = *call.block.cluster;
  if (!call.has(".multicast"))
    return loadBoxInto(cluster.owner(address), box, address, mbarrier);
  uint32_t mask = call.word(box.map.isIm2col ? 4 : 3);
  for (unsigned rank = 0; mask >> rank != 0; ++rank) {
    if (mask >> rank & 1) {
      Block &block = cluster.block(rank);
      loadBoxInto(block, box, block.counterpart(address),
                  block.counterpart(mbarrier));
    }
  }
}

void storeBox(const Call &call) {
  Box box(call, 0);
  require(std::ranges::min(box.corner) >= 0, "a coordinate is negative");
  call.thread.bulkStores.add([&block = call.block, box, from = call.word(1)] {
    Bytes data(box.bytes());
    box.forEachChunk(block, from, [&](uint32_t offset, std::byte *chunk) {
      std::memcpy(&data[offset], chunk, chunkBytes);
    });
    box.write(data);
  });
}

void commitStores(const Call &call) { call.thread.bulkStores.commit(); }

void waitForStores(const Call &call) {
  call.thread.bulkStores.wait(call.get(0));
}

constexpr Definition definitions[] = {
    {"cp.async.c[ag].shared.global", copyAsync},
    {"cp.async.commit_group", commitCopies},
    {"cp.async.wait_group", waitForCopies},
    {"st.async.shared::cluster.mbarrier::complete_tx::bytes?(.v2|.v4).b32",
     storeAsync},
    {"cp.async.bulk.tensor.[1-5]d.shared::cluster.global?(.im2col)"
     ".mbarrier::complete_tx::bytes?(.multicast::cluster)",
     loadBox},
    {"cp.async.bulk.tensor.[1-5]d.global.shared::cta.bulk_group", storeBox},
    {"cp.async.bulk.commit_group", commitStores},
    {"cp.async.bulk.wait_group?(.read)", waitForStores},
};

} // namespace

std::span<const Definition> copyInstructions() { return definitions; }

} // namespace standin::ptx
