//===- ElementType.h - Sizes and names of element types ---------*- C++ -*-===//

#ifndef ATLAS_RUNTIME_FORMAT_ELEMENTTYPE_H
#define ATLAS_RUNTIME_FORMAT_ELEMENTTYPE_H

#include "runtime/format/artifact_generated.h"

namespace atlas::rt {

struct ElementTraits {
  /// NumPy's name.
  const char *name;
  /// 0 for a value that is no type.
  size_t bytes;
};

constexpr ElementTraits traitsOf(fb::ElementType type) {
  using enum fb::ElementType;
  // clang-format off
  switch (type) {
  case Bool: return {"bool", 1};
  case U8:   return {"uint8", 1};
  case I8:   return {"int8", 1};
  case U16:  return {"uint16", 2};
  case I16:  return {"int16", 2};
  case U32:  return {"uint32", 4};
  case I32:  return {"int32", 4};
  case U64:  return {"uint64", 8};
  case I64:  return {"int64", 8};
  case F16:  return {"float16", 2};
  case BF16: return {"bfloat16", 2};
  case F32:  return {"float32", 4};
  case F64:  return {"float64", 8};
  default:   return {"undefined", 0};
  }
  // clang-format on
}

} // namespace atlas::rt

#endif // ATLAS_RUNTIME_FORMAT_ELEMENTTYPE_H
