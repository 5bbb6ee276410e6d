//===- TensorProto.cpp - ONNX's tensor files ------------------------------===//

#include "runtime/arrays/TensorProto.h"
#include "runtime/arrays/Failure.h"

#include <algorithm>
#include <cstring>
#include <map>

namespace atlas::run {
namespace {

enum class Wire : uint8_t { Varint = 0, Fixed64 = 1, Sized = 2, Fixed32 = 5 };

/// The field numbers of onnx.TensorProto.
enum Field : uint8_t {
  Dims = 1,
  DataType = 2,
  FloatData = 4,
  Int32Data = 5,
  Int64Data = 7,
  RawData = 9,
  DoubleData = 10,
  Uint64Data = 11,
  DataLocation = 14
};

[[noreturn]] void malformed(std::string_view how) {
  fail("neither a .npy file nor an ONNX TensorProto: ", how);
}

class WireReader {
public:
  explicit WireReader(rt::Bytes bytes) : rest(bytes) {}

  bool done() const { return rest.empty(); }

  rt::Bytes sized() { return consume(varint()); }

  uint64_t number(Wire wire) {
    if (wire == Wire::Varint)
      return varint();
    if (wire != Wire::Fixed32 && wire != Wire::Fixed64)
      malformed("a field has an unknown encoding");
    rt::Bytes bytes = consume(wire == Wire::Fixed32 ? 4 : 8);
    uint64_t value = 0;
    std::memcpy(&value, bytes.data(), bytes.size());
    return value;
  }

  uint64_t varint() {
    uint64_t value = 0;
    for (unsigned shift = 0; shift < 64; shift += 7) {
      auto byte = std::to_integer<uint64_t>(consume(1)[0]);
      value |= (byte & 0x7f) << shift;
      if (byte < 0x80)
        return value;
    }
    malformed("a number is too long");
  }

private:
  rt::Bytes consume(uint64_t count) {
    if (count > rest.size())
      malformed("it ends within a field");
    return std::exchange(rest, rest.subspan(count)).first(count);
  }

  rt::Bytes rest;
};

/// How a numeric field's values are encoded; nothing for the other fields.
std::optional<Wire> encodingOf(uint64_t field) {
  switch (field) {
  case FloatData:
    return Wire::Fixed32;
  case DoubleData:
    return Wire::Fixed64;
  case Dims:
  case DataType:
  case Int32Data:
  case Int64Data:
  case Uint64Data:
  case DataLocation:
    return Wire::Varint;
  default:
    return std::nullopt;
  }
}

/// In every typed field, an element is the low bytes of one value.
Field dataFieldOf(atlas_type type) {
  switch (type) {
  case ATLAS_FLOAT32:
    return FloatData;
  case ATLAS_FLOAT64:
    return DoubleData;
  case ATLAS_INT64:
    return Int64Data;
  case ATLAS_UINT32:
  case ATLAS_UINT64:
    return Uint64Data;
  default:
    return Int32Data;
  }
}

struct Message {
  std::map<uint64_t, std::vector<uint64_t>> numbers;
  std::optional<rt::Bytes> raw;

  /// A singular field: its last value, or 0.
  uint64_t scalar(Field field) {
    return numbers[field].empty() ? 0 : numbers[field].back();
  }

  void readField(WireReader &reader) {
    uint64_t tag = reader.varint();
    uint64_t field = tag >> 3;
    auto wire = static_cast<Wire>(tag & 7);
    std::optional<Wire> encoding = encodingOf(field);
    if (wire != Wire::Sized) {
      uint64_t value = reader.number(wire);
      if (encoding == wire)
        numbers[field].push_back(value);
    } else if (rt::Bytes contents = reader.sized(); field == RawData) {
      raw = contents;
    } else if (encoding) {
      for (WireReader packed(contents); !packed.done();)
        numbers[field].push_back(packed.number(*encoding));
    }
  }
};

atlas_type toType(uint64_t number) {
  if (number == ATLAS_UNDEFINED)
    malformed("it has no data type");
  if (number > ATLAS_BFLOAT16 ||
      atlas_type_size(static_cast<atlas_type>(number)) == 0)
    fail("ONNX data type ", number, " is not supported");
  return static_cast<atlas_type>(number);
}

} // namespace

Array parseTensorProto(rt::Bytes file) {
  Message message;
  for (WireReader reader(file); !reader.done();)
    message.readField(reader);
  atlas_type type = toType(message.scalar(DataType));
  if (message.scalar(DataLocation) != 0)
    fail("the tensor's data is in another file, which is not supported");

  Shape shape(message.numbers[Dims].begin(), message.numbers[Dims].end());
  const std::vector<uint64_t> &values = message.numbers[dataFieldOf(type)];
  size_t width = atlas_type_size(type);
  size_t present = message.raw ? message.raw->size() : values.size() * width;
  if (size_t bytes = countBytes(type, shape); bytes != present)
    fail("the tensor takes ", bytes, " bytes, but the file holds ", present);

  Array array(type, std::move(shape));
  if (message.raw)
    std::ranges::copy(*message.raw, array.bytes().begin());
  else
    for (size_t i = 0; i < values.size(); ++i)
      std::memcpy(&array.bytes()[i * width], &values[i], width);
  return array;
}

} // namespace atlas::run
