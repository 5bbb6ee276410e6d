//===- ArrayFileTest.cpp - The .npy and .pb readers -----------------------===//

#include "Testing.h"

#include "runtime/arrays/Npy.h"
#include "runtime/arrays/TensorProto.h"

#include <random>

using namespace std::string_literals;

namespace atlas::test {
namespace {

using run::Array;

std::string npyFile(const std::string &header, const std::string &data,
                    char version = 1) {
  std::string length(version == 1 ? 2 : 4, '\0');
  length[0] = static_cast<char>(header.size());
  return "\x93NUMPY"s + version + '\0' + length + header + data;
}

std::string header(const std::string &type, const std::string &shape,
                   const std::string &fortran = "False") {
  return "{'descr': '" + type + "', 'fortran_order': " + fortran +
         ", 'shape': " + shape + ", }\n";
}

std::string readNpy(const std::string &file) {
  return run::parseNpy(rt::asBytes(file)).summary();
}

std::string readProto(const std::string &file) {
  return run::parseTensorProto(rt::asBytes(file)).summary();
}

TEST(Npy, ReadsEveryVersionAndOrder) {
  for (char version : {1, 2, 3})
    EXPECT_EQ(readNpy(npyFile(header("<i2", "(2,)"), "\1\0\xfe\xff"s, version)),
              "int16[2] = 1 -2");
  EXPECT_EQ(readNpy(npyFile(header(">f4", "()"), "\x3f\xc0\0\0"s)),
            "float32[] = 1.5");
  EXPECT_EQ(
      readNpy(npyFile(header("|u1", "(2, 1, 3)", "True"), "\1\4\2\5\3\6")),
      "uint8[2, 1, 3] = 1 2 3 4 5 6");
  EXPECT_EQ(readNpy(npyFile(header("<f2", "(0, 3)", "True"), "")),
            "float16[0, 3]");
  EXPECT_EQ(
      readNpy(npyFile(R"({"shape":(1L,),"descr":"<V2","fortran_order":False})",
                      "\x20\xc0")),
      "bfloat16[1] = -2.5");
}

TEST(Npy, ReadsWhatItWrites) {
  for (const runtime::Shape &shape : {runtime::Shape{}, {3}, {2, 0}, {2, 2}}) {
    for (atlas_type type : {ATLAS_BOOL, ATLAS_INT64, ATLAS_FLOAT16}) {
      Array array = Array::random(type, shape, 1);
      std::string start = run::npyHeader(array);
      EXPECT_EQ(start.size() % 64, 0U);
      EXPECT_EQ(readNpy(rt::concat(start, rt::asText(array.bytes()))),
                array.summary());
    }
  }
}

TEST(Npy, NamesWhatIsWrong) {
  EXPECT_ERROR(readNpy("PK"), "not a .npy file");
  EXPECT_ERROR(readNpy(npyFile("{}", "", 4)), "version 4");
  EXPECT_ERROR(readNpy(npyFile("{}", "")), "lacks 'descr'");
  EXPECT_ERROR(readNpy(npyFile("{'descr': [", "")), "structured");
  EXPECT_ERROR(readNpy(npyFile(header("<c8", "()"), "")), "type '<c8'");
  EXPECT_ERROR(readNpy(npyFile(header("<f4", "(-1,)"), "")), "negative");
  EXPECT_ERROR(readNpy(npyFile(header("<f4", "(2,)"), "1234")),
               "takes 8 bytes, but the file holds 4");
  EXPECT_ERROR(readNpy(npyFile(header("<f4", "(4294967296, 4294967296)"), "")),
               "too large");
}

TEST(TensorProto, ReadsRawAndTypedData) {
  EXPECT_EQ(readProto("\x08\x02\x10\x02\x42\x01x\x4a\x02\x07\x09"),
            "uint8[2] = 7 9");
  EXPECT_EQ(readProto("\x0a\x02\x01\x01\x10\x01\x22\x04\0\0\xc0\x3f"s),
            "float32[1, 1] = 1.5");
  EXPECT_EQ(readProto("\x10\x01\x25\0\0\xc0\x3f"s), "float32[] = 1.5");
  EXPECT_EQ(readProto("\x10\x0a\x28\x80\x78"), "float16[] = 1");
  EXPECT_EQ(readProto("\x10\x07\x38\xfe\xff\xff\xff\xff\xff\xff\xff\xff\x01"),
            "int64[] = -2");
  EXPECT_EQ(readProto("\x08\x00\x10\x0b"s), "float64[0]");
}

TEST(TensorProto, NamesWhatIsWrong) {
  EXPECT_ERROR(readProto(""), "no data type");
  EXPECT_ERROR(readProto("\x10\x08"), "data type 8");
  EXPECT_ERROR(readProto("\x10\x01\x70\x01"), "another file");
  EXPECT_ERROR(readProto("\x10\x01\x4a\x09"), "ends within a field");
  EXPECT_ERROR(readProto("\x08\x02\x10\x06\x28\x01"), "takes 8 bytes");
}

TEST(ArrayFiles, SurviveRandomDamage) {
  std::mt19937 random(1);
  for (auto [read, original] :
       {std::pair(&readNpy,
                  npyFile(header(">i2", "(2, 3)", "True"), "abcdefghijkl")),
        std::pair(&readProto, "\x0a\x02\x01\x02\x10\x06\x2a\x02\x01\x02"s)}) {
    int refused = 0;
    for (int trial = 0; trial < 2000; ++trial) {
      std::string file = original;
      file[random() % file.size()] = static_cast<char>(random());
      file.resize(trial % 4 ? file.size() : random() % file.size());
      refused += !errorOf([&] { read(file); }).empty();
    }
    EXPECT_GT(refused, 1000);
  }
}

TEST(Array, RoundsToTheNearestEvenBFloat16) {
  Array array(ATLAS_FLOAT32, {3});
  std::ranges::copy(Floats{257, 259, 257.5}, array.as<float>().begin());
  EXPECT_EQ(array.convertTo(ATLAS_BFLOAT16).summary(),
            "bfloat16[3] = 256 260 258");
}

} // namespace
} // namespace atlas::test
