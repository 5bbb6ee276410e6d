//===- TensorReader.cpp - ONNX's element types and stored tensors ---------===//

#include "lib/Import/TensorReader.h"

#include "lib/Dialect/Constants.h"
#include "lib/Import/OnnxState.h"
#include "runtime/arrays/Npy.h"
#include "runtime/arrays/TensorProto.h"
#include "runtime/support/File.h"

#include <onnx/onnx_pb.h>

using namespace mlir;
using onnx::TensorProto;
namespace fs = std::filesystem;

namespace atlas::importer {

//===----------------------------------------------------------------------===//
// Element types
//===----------------------------------------------------------------------===//

/// Null for a type that ATLAS lacks.
static Type findType(Builder &builder, int64_t dataType) {
  // clang-format off
  switch (dataType) {
  case TensorProto::BOOL:     return builder.getI1Type();
  case TensorProto::INT8:     return builder.getI8Type();
  case TensorProto::INT16:    return builder.getI16Type();
  case TensorProto::INT32:    return builder.getI32Type();
  case TensorProto::INT64:    return builder.getI64Type();
  case TensorProto::UINT8:    return builder.getIntegerType(8, false);
  case TensorProto::UINT16:   return builder.getIntegerType(16, false);
  case TensorProto::UINT32:   return builder.getIntegerType(32, false);
  case TensorProto::UINT64:   return builder.getIntegerType(64, false);
  case TensorProto::FLOAT16:  return builder.getF16Type();
  case TensorProto::BFLOAT16: return builder.getBF16Type();
  case TensorProto::FLOAT:    return builder.getF32Type();
  case TensorProto::DOUBLE:   return builder.getF64Type();
  default:                    return {};
  }
  // clang-format on
}

static std::string dataTypeName(int64_t dataType) {
  if (dataType < 0 || dataType > TensorProto::DataType_MAX)
    return "number " + std::to_string(dataType);
  return StringRef(TensorProto::DataType_Name(static_cast<int>(dataType)))
      .lower();
}

Type importType(Builder &builder, int64_t dataType, StringRef what) {
  if (Type type = findType(builder, dataType))
    return type;
  refuse("{0} has the element type {1}, which is not supported", what,
         dataTypeName(dataType));
}

bool isNibble(int64_t dataType) {
  return dataType == TensorProto::INT4 || dataType == TensorProto::UINT4;
}

Type importCodeType(Builder &builder, int64_t dataType, StringRef what) {
  if (isNibble(dataType))
    dataType =
        dataType == TensorProto::INT4 ? TensorProto::INT8 : TensorProto::UINT8;
  return importType(builder, dataType, what);
}

int exportType(Type element) {
  Builder builder(element.getContext());
  return *llvm::find_if(llvm::seq(TensorProto::DataType_ARRAYSIZE),
                        [&](int i) { return findType(builder, i) == element; });
}

//===----------------------------------------------------------------------===//
// Files
//===----------------------------------------------------------------------===//

static bool isUnder(const fs::path &path, const fs::path &folder) {
  return std::ranges::mismatch(folder, path).in1 == folder.end();
}

void TensorReader::checkLocation(const fs::path &location) const {
  require(!location.empty(), "its external data has no location");
  require(location.is_relative(), "its external file '{0}' is an absolute path",
          location.string());
  std::error_code error;
  fs::path folder =
      fs::canonical(fs::absolute(modelPath, error).parent_path(), error);
  fs::path realFolder = fs::canonical(modelPath, error).parent_path();
  fs::path path = fs::weakly_canonical(folder / location, error);
  require(!error, "cannot read '{0}': {1}", location.string(), error.message());
  require(!folder.empty() && !realFolder.empty() &&
              !llvm::is_contained(location, "..") &&
              (isUnder(path, folder) || isUnder(path, realFolder)),
          "its external file '{0}' is outside the model's folder",
          location.string());
}

auto TensorReader::externalBytes(const TensorProto &proto, size_t expected)
    -> Bytes {
  std::string location;
  size_t offset = 0, length = expected;
  for (const onnx::StringStringEntryProto &entry : proto.external_data()) {
    StringRef key = entry.key(), value = entry.value();
    if (key == "location")
      location = value;
    else if (key == "offset" || key == "length")
      require(!value.getAsInteger(10, key == "offset" ? offset : length),
              "its external {0} '{1}' is not a number of bytes", key, value);
  }
  if (!externalData.empty())
    location = externalData;
  auto path = [&]() -> fs::path {
    if (!externalData.empty())
      return externalData;
    checkLocation(location);
    return modelPath.parent_path() / location;
  };
  if (readsParts) {
    std::shared_ptr<const rt::Mapping> part =
        files.open(path(), offset, length);
    llvm::StringRef text = textOf(*part);
    return {ArrayRef(text.data(), text.size()), part};
  }
  std::shared_ptr<const rt::Mapping> &file = externalFiles[location];
  if (!file)
    file = files.open(path());
  size_t size = file->bytes().size();
  require(offset <= size && length <= size - offset,
          "it needs {0} bytes at offset {1} of '{2}', which has only {3}",
          length, offset, location, size);
  return {ArrayRef(textOf(*file).data() + offset, length), file};
}

//===----------------------------------------------------------------------===//
// Tensors
//===----------------------------------------------------------------------===//

/// The low `width` bytes of each entry. TensorProto stores types of under 32
/// bits in int32 entries.
template <typename Field>
static std::vector<char> pack(const Field &field, size_t width) {
  std::vector<char> bytes;
  bytes.reserve(field.size() * width);
  for (const auto &entry : field)
    llvm::append_range(bytes,
                       ArrayRef(reinterpret_cast<const char *>(&entry), width));
  return bytes;
}

static std::vector<char> packTypedField(const TensorProto &proto,
                                        size_t width) {
  switch (proto.data_type()) {
  case TensorProto::FLOAT:
    return pack(proto.float_data(), width);
  case TensorProto::DOUBLE:
    return pack(proto.double_data(), width);
  case TensorProto::INT64:
    return pack(proto.int64_data(), width);
  case TensorProto::UINT32:
  case TensorProto::UINT64:
    return pack(proto.uint64_data(), width);
  default:
    return pack(proto.int32_data(), width);
  }
}

size_t storedWidth(int64_t dataType) {
  switch (dataType) {
  case TensorProto::BOOL:
  case TensorProto::INT8:
  case TensorProto::UINT8:
    return 1;
  case TensorProto::INT16:
  case TensorProto::UINT16:
  case TensorProto::FLOAT16:
  case TensorProto::BFLOAT16:
    return 2;
  case TensorProto::INT32:
  case TensorProto::UINT32:
  case TensorProto::FLOAT:
    return 4;
  case TensorProto::INT64:
  case TensorProto::UINT64:
  case TensorProto::DOUBLE:
    return 8;
  default:
    refuse("it has the element type {0}, which is not supported",
           dataTypeName(dataType));
  }
}

std::vector<char> inlineBytes(const TensorProto &proto) {
  if (proto.raw_data().empty())
    return packTypedField(proto, storedWidth(proto.data_type()));
  return {proto.raw_data().begin(), proto.raw_data().end()};
}

/// A byte for each of `count` halves of `bytes`.
static std::vector<char> unpackNibbles(ArrayRef<char> bytes, size_t count,
                                       bool isSigned) {
  std::vector<char> unpacked(count);
  int sign = isSigned ? 8 : 0;
  for (size_t i = 0; i < count; ++i)
    unpacked[i] =
        static_cast<char>(((bytes[i / 2] >> (i % 2 * 4) & 15) ^ sign) - sign);
  return unpacked;
}

Tensor TensorReader::constant(Type element, Sizes shape, const Bytes &bytes,
                              StringRef name) {
  require(!element.isInteger(1) ||
              llvm::all_of(bytes.data, [](char c) { return c == 0 || c == 1; }),
          "it holds a Boolean that is neither 0 nor 1");
  return {graph,
          graph.builder.constant(makeElements(tensorType(shape, element),
                                              bytes.data, name, bytes.owner))};
}

auto TensorReader::storedBytes(const TensorProto &proto,
                               std::shared_ptr<const void> owner) -> Bytes {
  Type element = importCodeType(graph.builder, proto.data_type(), "it");
  Shape shape = llvm::to_vector_of<Expr, 4>(proto.dims());
  checkShape(shape);
  size_t width = byteWidth(element);
  size_t count = product(shape).constantTerm();
  size_t expected =
      isNibble(proto.data_type()) ? (count + 1) / 2 : count * width;

  Bytes bytes{{proto.raw_data().data(), proto.raw_data().size()},
              std::move(owner)};
  if (proto.data_location() == TensorProto::EXTERNAL) {
    bytes = externalBytes(proto, expected);
  } else if (bytes.data.empty()) {
    auto packed =
        std::make_shared<std::vector<char>>(packTypedField(proto, width));
    bytes = {*packed, packed};
  }
  require(bytes.data.size() == expected,
          "it holds {0} bytes, but {1}{2} takes {3}", bytes.data.size(),
          dataTypeName(proto.data_type()), toString(shape), expected);
  return bytes;
}

Tensor TensorReader::borrow(const TensorProto &proto, StringRef name,
                            std::shared_ptr<const void> owner) {
  Bytes bytes = storedBytes(proto, std::move(owner));
  Type element = importCodeType(graph.builder, proto.data_type(), "it");
  Shape shape = llvm::to_vector_of<Expr, 4>(proto.dims());
  if (!isNibble(proto.data_type()))
    return constant(element, shape, bytes, name);

  auto unpacked = std::make_shared<std::vector<char>>(unpackNibbles(
      bytes.data, product(shape).constantTerm(), element.isSignlessInteger()));
  Tensor codes = constant(element, shape, {*unpacked, unpacked}, name);
  OnnxState::of(graph).nibbles.insert(stripViews(codes.value()));
  return codes;
}

static run::Array parseArray(const std::string &path, rt::Bytes bytes) {
  try {
    return run::looksLikeNpy(bytes) ? run::parseNpy(bytes)
                                    : run::parseTensorProto(bytes);
  } catch (const std::runtime_error &error) {
    refuse("cannot read '{0}': {1}", path, error.what());
  }
}

Tensor TensorReader::readFile(const std::string &path, StringRef name) {
  auto array =
      std::make_shared<run::Array>(parseArray(path, files.open(path)->bytes()));
  Shape shape = llvm::to_vector_of<Expr, 4>(array->shape());
  checkShape(shape);
  ArrayRef data(reinterpret_cast<const char *>(array->bytes().data()),
                array->bytes().size());
  return constant(importType(graph.builder, array->type(), "it"), shape,
                  {data, array}, name);
}

} // namespace atlas::importer
