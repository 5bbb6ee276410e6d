//===- MemoryPool.cpp - One kind of memory, reused and limited ------------===//

#include "runtime/core/MemoryPool.h"

#include <map>

namespace atlas::rt {
namespace {

struct Registry {
  struct Entry {
    std::weak_ptr<MemoryPool> pool;
    size_t limit = SIZE_MAX;
  };

  ForkSafeMutex mutex;
  std::map<std::string, Entry> entries;
};

/// Never destroyed, since a host's exit handlers may still free models.
Registry &registry = *new Registry;

} // namespace

MemoryPool::Block &MemoryPool::Block::operator=(Block &&other) noexcept {
  std::swap(pool, other.pool);
  std::swap(range, other.range);
  std::swap(reusable, other.reusable);
  return *this;
}

MemoryPool::Block::~Block() {
  if (pool)
    pool->takeBack(*this);
}

//===----------------------------------------------------------------------===//
// Pools by name
//===----------------------------------------------------------------------===//

Result<std::shared_ptr<MemoryPool>>
MemoryPool::open(const std::string &name, size_t idleBytes,
                 const MakeSource &makeSource) {
  std::scoped_lock lock(registry.mutex);
  Registry::Entry &entry = registry.entries[name];
  if (std::shared_ptr<MemoryPool> pool = entry.pool.lock())
    return pool;
  ATLAS_ASSIGN(std::unique_ptr<Source> source, makeSource());
  auto pool =
      std::make_shared<MemoryPool>(std::move(source), idleBytes, entry.limit);
  entry.pool = pool;
  return pool;
}

MemoryPool::Usage MemoryPool::usageOf(const std::string &name) {
  std::scoped_lock lock(registry.mutex);
  Registry::Entry &entry = registry.entries[name];
  std::shared_ptr<MemoryPool> pool = entry.pool.lock();
  if (!pool)
    return {.limit = entry.limit};
  std::scoped_lock poolLock(pool->mutex);
  return pool->usage;
}

void MemoryPool::setLimitOf(const std::string &name, size_t bytes) {
  std::scoped_lock lock(registry.mutex);
  Registry::Entry &entry = registry.entries[name];
  entry.limit = bytes;
  if (std::shared_ptr<MemoryPool> pool = entry.pool.lock()) {
    std::scoped_lock poolLock(pool->mutex);
    pool->usage.limit = bytes;
    pool->keepIdle(pool->room());
  }
}

void MemoryPool::releaseIdleOf(const std::string &name) {
  std::scoped_lock lock(registry.mutex);
  if (auto pool = registry.entries[name].pool.lock()) {
    std::scoped_lock poolLock(pool->mutex);
    pool->keepIdle(0);
  }
}

//===----------------------------------------------------------------------===//
// Blocks
//===----------------------------------------------------------------------===//

MemoryPool::MemoryPool(std::unique_ptr<Source> source, size_t idleBytes,
                       size_t limit)
    : source(std::move(source)), maxIdleBytes(idleBytes),
      usage{.limit = limit} {}

Result<MemoryPool::Block> MemoryPool::allocate(size_t bytes, bool reusable) {
  Block block;
  std::scoped_lock lock(mutex);
  // The best fit among the idle blocks that waste at most a quarter.
  auto best = idle.end();
  for (auto range = idle.begin(); range != idle.end(); ++range)
    if (range->bytes >= bytes && range->bytes - bytes <= bytes / 4 &&
        (best == idle.end() || range->bytes <= best->bytes))
      best = range;
  if (best != idle.end()) {
    usage.idle -= best->bytes;
    block.range.splice(block.range.end(), idle, best);
  } else {
    ATLAS_TRY(obtain(block.range.emplace_back(Range{0, bytes})));
  }
  block.pool = this;
  block.reusable = reusable;
  usage.used += block.bytes();
  usage.peak = std::max(usage.peak, usage.used);
  return block;
}

Status MemoryPool::obtain(Range &range) {
  if (range.bytes > room())
    return failure(Code::OutOfMemory, "cannot allocate ", range.bytes,
                   " bytes: the memory limit is ", usage.limit, ", and ",
                   usage.used, " are in use");
  keepIdle(room() - range.bytes);
  Result<Address> address = source->obtain(range.bytes);
  if (address.status().code() == Code::OutOfMemory && !idle.empty()) {
    keepIdle(0);
    address = source->obtain(range.bytes);
  }
  ATLAS_ASSIGN(range.address, std::move(address));
  return {};
}

void MemoryPool::takeBack(Block &block) {
  std::scoped_lock lock(mutex);
  usage.used -= block.bytes();
  if (!block.reusable || block.bytes() > maxIdleBytes)
    return source->giveBack(block.address());
  usage.idle += block.bytes();
  idle.splice(idle.end(), block.range);
  keepIdle(std::min(maxIdleBytes, room()));
}

void MemoryPool::keepIdle(size_t bytes) {
  for (; usage.idle > bytes; idle.pop_front()) {
    source->giveBack(idle.front().address);
    usage.idle -= idle.front().bytes;
  }
}

} // namespace atlas::rt
