//===- Array.cpp - A tensor in host memory --------------------------------===//

#include "runtime/arrays/Array.h"
#include "runtime/arrays/Failure.h"
#include "runtime/support/Floats.h"
#include "runtime/support/HostMemory.h"

#include <algorithm>
#include <cstdio>
#include <cstring>
#include <random>

namespace atlas::run {
namespace {

bool isFloat(atlas_type type) {
  return type == ATLAS_FLOAT16 || type == ATLAS_BFLOAT16 ||
         type == ATLAS_FLOAT32 || type == ATLAS_FLOAT64;
}

bool isSigned(atlas_type type) {
  return type == ATLAS_INT8 || type == ATLAS_INT16 || type == ATLAS_INT32 ||
         type == ATLAS_INT64;
}

} // namespace

size_t countBytes(atlas_type type, const Shape &shape) {
  for (int64_t extent : shape)
    if (extent < 0)
      fail("the shape has the negative extent ", extent);
  if (std::ranges::count(shape, 0) != 0)
    return 0;
  size_t bytes = atlas_type_size(type);
  for (int64_t extent : shape)
    if (__builtin_mul_overflow(bytes, extent, &bytes))
      fail("the shape is too large");
  return bytes;
}

Array::Array(atlas_type type, Shape shape)
    : elementType(type), extents(std::move(shape)),
      size(countBytes(type, extents)) {
  check(rt::checkHostRoom(size));
  check(memory.reserve(size));
}

Array Array::random(atlas_type type, Shape shape, unsigned seed) {
  Array array(type, std::move(shape));
  std::mt19937 generator(seed);
  std::normal_distribution<float> normal;
  std::ranges::fill(array.bytes(), std::byte{0});
  size_t width = atlas_type_size(type);
  for (size_t i = 0, count = array.count(); i < count; ++i) {
    if (isFloat(type))
      array.setFloat(i, normal(generator));
    else
      array.bytes()[i * width] = static_cast<std::byte>(generator() & 1);
  }
  return array;
}

bool Array::holdsIntegers() const { return !isFloat(elementType); }

void Array::fillIntegers(uint8_t value) {
  size_t width = atlas_type_size(type());
  for (size_t offset = 0; std::byte &byte : bytes())
    byte = static_cast<std::byte>(offset++ % width == 0 ? value : 0);
}

atlas_tensor Array::asInput() const {
  return {memory.data(), ATLAS_HOST_MEMORY, elementType, extents.size(),
          extents.data()};
}

atlas_buffer Array::asOutput() const {
  return {memory.data(), ATLAS_HOST_MEMORY, size};
}

float Array::floatAt(size_t index) const {
  if (elementType == ATLAS_FLOAT16)
    return as<rt::Float16>()[index];
  if (elementType == ATLAS_BFLOAT16)
    return static_cast<float>(as<rt::BFloat16>()[index]);
  return as<float>()[index];
}

void Array::setFloat(size_t index, float value) {
  if (elementType == ATLAS_FLOAT16)
    as<rt::Float16>()[index] = static_cast<rt::Float16>(value);
  else if (elementType == ATLAS_BFLOAT16)
    as<rt::BFloat16>()[index] = rt::BFloat16(value);
  else if (elementType == ATLAS_FLOAT64)
    as<double>()[index] = value;
  else
    as<float>()[index] = value;
}

Array Array::convertTo(atlas_type type) const {
  Array converted(type, extents);
  for (size_t i = 0, end = count(); i < end; ++i)
    converted.setFloat(i, floatAt(i));
  return converted;
}

std::string Array::textAt(size_t index) const {
  if (isFloat(elementType)) {
    char text[32];
    std::snprintf(text, sizeof text, "%.5g",
                  elementType == ATLAS_FLOAT64 ? as<double>()[index]
                                               : floatAt(index));
    return text;
  }
  size_t width = atlas_type_size(elementType);
  uint64_t bits = 0;
  std::memcpy(&bits, &bytes()[index * width], width);
  size_t unused = 64 - 8 * width;
  return isSigned(elementType)
             ? concat(static_cast<int64_t>(bits << unused) >> unused)
             : concat(bits);
}

std::string Array::summary() const {
  constexpr size_t shown = 10;
  std::string text = concat(atlas_type_name(elementType), "[");
  for (size_t axis = 0; axis < extents.size(); ++axis)
    text += concat(axis == 0 ? "" : ", ", extents[axis]);
  text += "]";
  for (size_t i = 0; i < std::min(count(), shown); ++i)
    text += concat(i == 0 ? " = " : " ", textAt(i));
  return count() > shown ? text + " ..." : text;
}

} // namespace atlas::run
