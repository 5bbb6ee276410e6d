//===- LruCache.h - A few recently used values ------------------*- C++ -*-===//

#ifndef ATLAS_RUNTIME_SUPPORT_LRUCACHE_H
#define ATLAS_RUNTIME_SUPPORT_LRUCACHE_H

#include "runtime/support/Status.h"

#include <list>

namespace atlas::rt {

/// Searches in order of recency, so a repeated key costs one comparison, and a
/// hit allocates nothing.
template <typename Key, typename Value>
class LruCache {
public:
  explicit LruCache(size_t capacity) : capacity(capacity) {}

  /// The value for `key`. On a miss, `make` returns it as a Result<Value>. The
  /// pointer lasts until the value is evicted.
  template <typename Make>
  Result<Value *> get(const Key &key, Make make) {
    for (auto entry = entries.begin(); entry != entries.end(); ++entry) {
      if (entry->first == key) {
        entries.splice(entries.begin(), entries, entry);
        return &entry->second;
      }
    }
    ATLAS_ASSIGN(Value value, make());
    entries.emplace_front(key, std::move(value));
    setCapacity(capacity);
    return &entries.front().second;
  }

  bool isFull() const { return entries.size() >= capacity; }

  /// Gives up the oldest value that `suits` accepts, with its key.
  template <typename Predicate>
  std::optional<Value> take(Predicate suits) {
    for (auto entry = entries.end(); entry != entries.begin();) {
      --entry;
      if (suits(entry->first, entry->second)) {
        std::optional<Value> value = std::move(entry->second);
        entries.erase(entry);
        return value;
      }
    }
    return std::nullopt;
  }

  /// At least 1.
  void setCapacity(size_t count) {
    capacity = count;
    while (entries.size() > capacity)
      entries.pop_back();
  }

  template <typename Predicate>
  void eraseIf(Predicate isUnwanted) {
    entries.remove_if([&](auto &entry) { return isUnwanted(entry.second); });
  }

  void clear() { entries.clear(); }

private:
  size_t capacity;
  std::list<std::pair<Key, Value>> entries;
};

} // namespace atlas::rt

#endif // ATLAS_RUNTIME_SUPPORT_LRUCACHE_H
