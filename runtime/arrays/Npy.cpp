//===- Npy.cpp - NumPy's array files --------------------------------------===//
//
// A file is a magic string, a version, the header's length, the header and the
// elements. The header is a Python literal:
//
//   {'descr': '<f4', 'fortran_order': False, 'shape': (2, 3), }
//
//===----------------------------------------------------------------------===//

#include "runtime/arrays/Npy.h"
#include "runtime/arrays/Failure.h"

#include <algorithm>
#include <charconv>
#include <cstring>

namespace atlas::run {
namespace {

constexpr std::string_view magic = "\x93NUMPY";

struct TypeCode {
  std::string_view code;
  atlas_type type;
};

constexpr TypeCode typeCodes[] = {
    {"b1", ATLAS_BOOL},    {"i1", ATLAS_INT8},    {"i2", ATLAS_INT16},
    {"i4", ATLAS_INT32},   {"i8", ATLAS_INT64},   {"u1", ATLAS_UINT8},
    {"u2", ATLAS_UINT16},  {"u4", ATLAS_UINT32},  {"u8", ATLAS_UINT64},
    {"f2", ATLAS_FLOAT16}, {"f4", ATLAS_FLOAT32}, {"f8", ATLAS_FLOAT64},
    {"V2", ATLAS_BFLOAT16}};

struct Header {
  atlas_type type = ATLAS_UNDEFINED;
  bool bigEndian = false;
  std::optional<bool> fortranOrder;
  std::optional<Shape> shape;
};

class HeaderParser {
public:
  explicit HeaderParser(std::string_view text) : rest(text) {}

  Header parse() {
    expect("{");
    parseList("}", [&] { parseEntry(); });
    if (header.type == ATLAS_UNDEFINED || !header.fortranOrder || !header.shape)
      fail("the .npy header lacks 'descr', 'fortran_order' or 'shape'");
    return header;
  }

private:
  void skipSpace() {
    rest.remove_prefix(std::min(rest.find_first_not_of(" \t\n"), rest.size()));
  }

  bool accept(std::string_view token) {
    skipSpace();
    bool found = rest.starts_with(token);
    rest.remove_prefix(found ? token.size() : 0);
    return found;
  }

  void expect(std::string_view token) {
    if (!accept(token))
      fail("the .npy header is malformed: expected ", token);
  }

  /// Items with commas between them, and perhaps after the last.
  void parseList(std::string_view close, auto parseItem) {
    while (!accept(close)) {
      parseItem();
      if (!accept(","))
        return expect(close);
    }
  }

  std::string_view parseString() {
    std::string_view quote = accept("\"") ? "\"" : "'";
    if (quote == "'")
      expect(quote);
    std::string_view text = rest.substr(0, rest.find(quote));
    rest.remove_prefix(text.size());
    expect(quote);
    return text;
  }

  int64_t parseExtent() {
    skipSpace();
    int64_t extent = 0;
    auto [end, error] =
        std::from_chars(rest.data(), rest.data() + rest.size(), extent);
    if (error != std::errc())
      fail("the .npy header is malformed: expected an extent");
    rest.remove_prefix(end - rest.data());
    accept("L"); // Python 2's long integers.
    return extent;
  }

  void parseType() {
    if (accept("["))
      fail("structured arrays are not supported");
    std::string_view description = parseString();
    std::string_view code = description;
    if (code.find_first_of("<>|=") == 0)
      code.remove_prefix(1);
    const TypeCode *found = std::ranges::find(typeCodes, code, &TypeCode::code);
    if (found == std::end(typeCodes))
      fail("the element type '", description, "' is not supported");
    header.type = found->type;
    header.bigEndian = description.starts_with('>');
  }

  void parseEntry() {
    std::string_view key = parseString();
    expect(":");
    if (key == "descr") {
      parseType();
    } else if (key == "fortran_order") {
      header.fortranOrder = accept("True");
      if (!*header.fortranOrder)
        expect("False");
    } else if (key == "shape") {
      Shape &shape = header.shape.emplace();
      expect("(");
      parseList(")", [&] { shape.push_back(parseExtent()); });
    } else {
      fail("the .npy header has the unknown key '", key, "'");
    }
  }

  std::string_view rest;
  Header header;
};

/// Removes and returns the first `count` bytes of `file`.
rt::Bytes consume(rt::Bytes &file, size_t count) {
  if (count > file.size())
    fail("the file ends within its .npy header");
  return std::exchange(file, file.subspan(count)).first(count);
}

Header consumeHeader(rt::Bytes &file) {
  if (!looksLikeNpy(file))
    fail("not a .npy file");
  consume(file, magic.size());
  auto version = std::to_integer<unsigned>(consume(file, 2)[0]);
  if (version < 1 || version > 3)
    fail("version ", version, " of the .npy format is not supported");
  uint32_t length = 0;
  rt::Bytes field = consume(file, version == 1 ? 2 : 4);
  std::memcpy(&length, field.data(), field.size());
  return HeaderParser(rt::asText(consume(file, length))).parse();
}

/// Reads elements whose first index changes fastest.
void copyColumnMajor(rt::Bytes source, const Array &array) {
  const Shape &shape = array.shape();
  size_t width = atlas_type_size(array.type());
  std::vector<size_t> strides(shape.size(), width);
  for (size_t axis = shape.size(); axis > 1; --axis)
    strides[axis - 2] = strides[axis - 1] * shape[axis - 1];

  Shape index(shape.size());
  for (size_t from = 0, to = 0; from < source.size(); from += width) {
    std::memcpy(&array.bytes()[to], &source[from], width);
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      to += strides[axis];
      if (++index[axis] < shape[axis])
        break;
      to -= strides[axis] * std::exchange(index[axis], 0);
    }
  }
}

void swapByteOrder(const Array &array) {
  size_t width = atlas_type_size(array.type());
  for (size_t start = 0; start < array.bytes().size(); start += width)
    std::ranges::reverse(array.bytes().subspan(start, width));
}

} // namespace

bool looksLikeNpy(rt::Bytes file) {
  return rt::asText(file).starts_with(magic);
}

Array parseNpy(rt::Bytes file) {
  Header header = consumeHeader(file);
  if (size_t bytes = countBytes(header.type, *header.shape);
      bytes != file.size())
    fail("the array takes ", bytes, " bytes, but the file holds ", file.size(),
         " after its header");
  Array array(header.type, *header.shape);
  if (*header.fortranOrder)
    copyColumnMajor(file, array);
  else
    std::ranges::copy(file, array.bytes().begin());
  if (header.bigEndian)
    swapByteOrder(array);
  return array;
}

std::string npyHeader(const Array &array) {
  std::string text =
      concat("{'descr': '", atlas_type_size(array.type()) == 1 ? "|" : "<",
             std::ranges::find(typeCodes, array.type(), &TypeCode::type)->code,
             "', 'fortran_order': False, 'shape': (");
  for (int64_t extent : array.shape())
    text += concat(extent, ", ");
  text += "), }";

  // Spaces and a newline put the elements on a 64-byte boundary.
  constexpr size_t prefix = magic.size() + 4;
  size_t length = rt::alignUp(prefix + text.size() + 1, 64) - prefix;
  if (length > UINT16_MAX)
    fail("the array has too many axes for a .npy file");
  text.resize(length - 1, ' ');
  std::string versionAndLength = {1, 0, static_cast<char>(length),
                                  static_cast<char>(length >> 8)};
  return concat(magic, versionAndLength, text, "\n");
}

} // namespace atlas::run
