//===- Array.h - A tensor in host memory ------------------------*- C++ -*-===//

#ifndef ATLAS_RUNTIME_ARRAYS_ARRAY_H
#define ATLAS_RUNTIME_ARRAYS_ARRAY_H

#include "atlas/runtime.hpp"
#include "runtime/support/Memory.h"

namespace atlas::run {

using runtime::Shape;

/// Fails on a negative extent, and on overflow.
size_t countBytes(atlas_type type, const Shape &shape);

/// Dense, row-major and little-endian.
class Array {
public:
  /// The elements are uninitialised.
  Array(atlas_type type, Shape shape);

  /// Standard normal numbers; for integers, which may be indices, 0 and 1.
  static Array random(atlas_type type, Shape shape, unsigned seed);

  atlas_type type() const { return elementType; }
  bool holdsIntegers() const;
  const Shape &shape() const { return extents; }
  size_t count() const { return size / atlas_type_size(elementType); }
  std::span<std::byte> bytes() const { return {memory.data(), size}; }

  template <typename T>
  std::span<T> as() const {
    return {reinterpret_cast<T *>(memory.data()), size / sizeof(T)};
  }

  atlas_tensor asInput() const;
  atlas_buffer asOutput() const;

  /// A copy in float32, bfloat16 or float16, of an array of one of those.
  Array convertTo(atlas_type type) const;

  /// The same bits, as another type of the same size.
  void reinterpret(atlas_type type) { elementType = type; }

  /// Drops leading axes of 1, until `rank` are left.
  void squeezeTo(int64_t rank) {
    while (!extents.empty() && std::ssize(extents) > rank && extents[0] == 1)
      extents.erase(extents.begin());
  }

  /// Sets every element of an array of integers.
  void fillIntegers(uint8_t value);

  /// The type, the shape and the first elements, on one line.
  std::string summary() const;

private:
  float floatAt(size_t index) const;
  void setFloat(size_t index, float value);
  std::string textAt(size_t index) const;

  atlas_type elementType;
  Shape extents;
  size_t size;
  rt::HostBuffer memory;
};

} // namespace atlas::run

#endif // ATLAS_RUNTIME_ARRAYS_ARRAY_H
