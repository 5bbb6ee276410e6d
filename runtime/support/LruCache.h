//===- LruCache.h - A few recently used values ------------------*- C++ -*-===//

#ifndef ATLAS_RUNTIME_SUPPORT_LRUCACHE_H
#define ATLAS_RUNTIME_SUPPORT_LRUCACHE_H

#include "runtime/support/Status.h"

#include <list>

namespace atlas::rt {

/// Searches in order of recency, so a repeated key costs one comparison, and a
/// hit allocates nothing.
template <typename Key, typename Value, size_t Capacity>
class LruCache {
public:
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
    if (entries.size() > Capacity)
      entries.pop_back();
    return &entries.front().second;
  }

  void clear() { entries.clear(); }

private:
  std::list<std::pair<Key, Value>> entries;
};

} // namespace atlas::rt

#endif // ATLAS_RUNTIME_SUPPORT_LRUCACHE_H
