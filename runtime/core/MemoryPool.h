//===- MemoryPool.h - One kind of memory, reused and limited ----*- C++ -*-===//
//
// Asking a driver for memory takes from microseconds to milliseconds, and
// giving it back waits for the whole card. So all models and contexts on a
// device share a pool, which keeps the blocks that they return. It lasts while
// any of them does; a limit set on its name lasts for the process.
//
//===----------------------------------------------------------------------===//

#ifndef ATLAS_RUNTIME_CORE_MEMORYPOOL_H
#define ATLAS_RUNTIME_CORE_MEMORYPOOL_H

#include "runtime/support/Fork.h"
#include "runtime/support/Status.h"

#include <functional>
#include <list>
#include <memory>

namespace atlas::rt {

/// An address in the device's memory.
using Address = uintptr_t;

class MemoryPool {
public:
  /// Where the memory comes from. Any thread may call it.
  class Source {
  public:
    virtual ~Source() = default;
    /// Memory on a 256-byte boundary.
    virtual Result<Address> obtain(size_t bytes) = 0;
    virtual void giveBack(Address address) = 0;
  };

  struct Range {
    Address address;
    size_t bytes;
  };

  /// Memory on loan. No work may be using it when it goes back.
  class Block {
  public:
    Block() = default;
    Block(Block &&other) noexcept { *this = std::move(other); }
    Block &operator=(Block &&other) noexcept;
    ~Block();

    Address address() const { return pool ? range.front().address : 0; }
    size_t bytes() const { return pool ? range.front().bytes : 0; }

  private:
    friend MemoryPool;

    MemoryPool *pool = nullptr;
    /// One node, which moves between lists, so that returning it cannot fail.
    std::list<Range> range;
    bool reusable = true;
  };

  struct Usage {
    size_t used = 0;
    size_t peak = 0;
    size_t idle = 0;
    size_t limit = SIZE_MAX;
  };

  using MakeSource = std::function<Result<std::unique_ptr<Source>>()>;

  /// The pool of that name, made if there is none. It keeps up to `idleBytes`.
  static Result<std::shared_ptr<MemoryPool>>
  open(const std::string &name, size_t idleBytes, const MakeSource &makeSource);

  // These work whether or not the pool is open.
  static Usage usageOf(const std::string &name);
  static void setLimitOf(const std::string &name, size_t bytes);
  static void releaseIdleOf(const std::string &name);

  MemoryPool(std::unique_ptr<Source> source, size_t idleBytes, size_t limit);
  /// Every block must be back.
  ~MemoryPool() { keepIdle(0); }

  /// At least `bytes`. A block that is not `reusable`, such as one of weights,
  /// is not kept when it comes back.
  Result<Block> allocate(size_t bytes, bool reusable = true);

private:
  Status obtain(Range &range);
  void takeBack(Block &block);
  /// Gives back the longest unused blocks until at most `bytes` are idle.
  void keepIdle(size_t bytes);
  /// What the limit leaves beside the blocks in use.
  size_t room() const {
    return usage.limit - std::min(usage.limit, usage.used);
  }

  std::unique_ptr<Source> source;
  size_t maxIdleBytes;
  ForkSafeMutex mutex;
  Usage usage;
  /// The most recently returned is last.
  std::list<Range> idle;
};

} // namespace atlas::rt

#endif // ATLAS_RUNTIME_CORE_MEMORYPOOL_H
