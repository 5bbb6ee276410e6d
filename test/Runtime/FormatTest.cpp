//===- FormatTest.cpp - The container, sizes and validation ---------------===//

#include "Testing.h"

#include "runtime/format/Artifact.h"
#include "runtime/format/Container.h"

#include <cstring>
#include <random>

namespace atlas::test {
namespace {

using File = std::vector<std::byte>;
using Opcode = fb::SizeOpcode;

/// A valid guard on the first input's first axis.
fb::ModelGuardT &addGuard(ModuleBuilder &b) {
  fb::ModelGuardT &guard =
      *b.module.guards.emplace_back(std::make_unique<fb::ModelGuardT>());
  guard.lhs = rt::makeSize(0);
  guard.rhs = rt::makeSize(1);
  guard.implied = true;
  guard.input = 0;
  return guard;
}

/// Has one of every table.
ModuleBuilder makeSample() {
  ModuleBuilder b;
  Size n = b.dimension("n", 1, 8);
  Buffer x = b.input("x", {n, 4});
  Buffer y = b.output("y", {n * 4});
  Buffer weights = b.constant({1, 2, 3});
  b.cpuVariant().imports.push_back(
      std::make_unique<fb::CpuImportT>(fb::CpuImportT{.name = "expf"}));
  b.launch(b.cpuKernel("k", std::vector<uint8_t>(16, 0xc3)), {n}, {x, n});
  b.cudaVariant(90);
  b.launch(b.cudaKernel("k", "", 32), {n},
           {weights, n, tensorMap(x, {4, n}, {16}, {4, 1})});
  b.copy(x, y, n * 16, {0});
  return b;
}

std::string refusalOf(rt::Bytes file) {
  return rt::Artifact::copyOf(file).status().message();
}

/// Lets `edit` change the header, and then makes the checksums right.
void reseal(File &file, const std::function<void(rt::Header &)> &edit) {
  rt::Header header;
  std::memcpy(&header, file.data(), sizeof header);
  header.metadataChecksum = rt::checksum(
      rt::Bytes(file).first(header.dataOffset).subspan(sizeof header));
  edit(header);
  header.headerChecksum = header.computeChecksum();
  std::memcpy(file.data(), &header, sizeof header);
}

TEST(Container, StoresIdenticalConstantsOnceAndAligned) {
  ModuleBuilder b;
  for (const Floats &values : {Floats{1, 2}, Floats{}, Floats{3}, Floats{1, 2}})
    b.constant(values);
  auto artifact = rt::Artifact::copyOf(b.bytes());
  ASSERT_TRUE(artifact.ok());
  EXPECT_EQ(artifact->module().blobs.size(), 3U);
  EXPECT_EQ(artifact->constant(0).data(), artifact->constant(3).data());
  EXPECT_TRUE(artifact->constant(1).empty());
  const auto *three =
      reinterpret_cast<const float *>(artifact->constant(2).data());
  EXPECT_EQ(reinterpret_cast<uintptr_t>(three) % rt::blobAlignment, 0U);
  EXPECT_EQ(*three, 3);
}

/// Constant 1 is the transpose of constant 0, and 2 is that with a zero in
/// front.
ModuleBuilder makeRearranged() {
  ModuleBuilder b;
  for (const Floats &values :
       {Floats{1, 2, 3, 4, 5, 6}, Floats{1, 4, 2, 5, 3, 6},
        Floats{0, 1, 4, 2, 5, 3, 6}})
    b.constant(values);
  auto add = [&](uint32_t constant, const fb::StridedCopyT &copy) {
    auto &made = *b.module.rearrangements.emplace_back(
        std::make_unique<fb::RearrangementT>());
    made.constant = constant;
    made.element_bytes = sizeof(float);
    made.copies.push_back(std::make_unique<fb::StridedCopyT>(copy));
  };
  add(1, {.extents = {3, 2},
          .source_strides = {1, 3},
          .destination_strides = {2, 1}});
  add(2, {.source = 1,
          .destination_offset = 1,
          .extents = {6},
          .source_strides = {1},
          .destination_strides = {1}});
  return b;
}

TEST(Container, MakesOnlyTheRearrangementsThatAreWanted) {
  auto artifact = rt::Artifact::copyOf(makeRearranged().bytes());
  ASSERT_TRUE(artifact.ok());
  EXPECT_EQ(artifact->constantBytes(), 6 * sizeof(float));
  auto made = artifact->withConstants(std::array{2U});
  ASSERT_TRUE(made.ok());
  EXPECT_EQ(made->constantBytes(), 7 * sizeof(float));
  const auto *first = reinterpret_cast<const float *>(made->constant(2).data());
  EXPECT_EQ(Floats(first, first + 7), (Floats{0, 1, 4, 2, 5, 3, 6}));
}

TEST(Container, RefusesARearrangementThatLeavesItsConstants) {
  using Edit = void (*)(fb::StridedCopyT &);
  for (Edit edit : std::initializer_list<Edit>{
           [](fb::StridedCopyT &copy) { copy.source = 2; },
           [](fb::StridedCopyT &copy) { copy.source = 3; },
           [](fb::StridedCopyT &copy) { copy.source_offset = 1; },
           [](fb::StridedCopyT &copy) { copy.destination_offset = -1; },
           [](fb::StridedCopyT &copy) { copy.extents[0] = INT64_MAX; },
           [](fb::StridedCopyT &copy) { copy.source_strides.pop_back(); }}) {
    ModuleBuilder b = makeRearranged();
    edit(*b.module.rearrangements[0]->copies[0]);
    EXPECT_TRUE(contains(b.write().status().message(), "a rearrangement"));
  }
}

TEST(Container, WritesTheSameBytesEveryTime) {
  TemporaryFolder folder;
  EXPECT_EQ(readFile(makeSample().save(folder / "m.atlas")),
            rt::asText(makeSample().bytes()));
  EXPECT_EQ(folder.list(), std::vector<std::string>{"m.atlas"});
  EXPECT_ERROR(makeSample().save(folder / "absent/m.atlas"),
               "absent/m.atlas: cannot create");
}

TEST(Container, RefusesEveryTruncationAndEveryAlteredByte) {
  File file = makeSample().bytes();
  ASSERT_EQ(refusalOf(file), "");
  for (size_t i = 0; i < file.size(); ++i) {
    ASSERT_NE(refusalOf(rt::Bytes(file).first(i)), "") << i;
    file[i] ^= std::byte{0x10};
    ASSERT_NE(refusalOf(file), "") << i;
    file[i] ^= std::byte{0x10};
  }
  EXPECT_TRUE(contains(refusalOf(rt::Bytes(file).first(100)), "truncated"));
  file.emplace_back();
  EXPECT_TRUE(contains(refusalOf(file), "should have"));
}

TEST(Container, RefusesANewerVersion) {
  File file = makeSample().bytes();
  reseal(file,
         [](rt::Header &header) { header.version = rt::formatVersion + 1; });
  EXPECT_TRUE(contains(refusalOf(file),
                       rt::concat("format version ", rt::formatVersion + 1)));
}

TEST(Container, SurvivesDamageBehindGoodChecksums) {
  const File original = makeSample().bytes();
  rt::Header header;
  std::memcpy(&header, original.data(), sizeof header);
  std::mt19937 random(1);
  int refused = 0;
  for (int trial = 0; trial < 5000; ++trial) {
    File file = original;
    file[sizeof header + random() % header.metadataBytes] =
        static_cast<std::byte>(random() >> random() % 32);
    reseal(file, [](rt::Header &) {});
    refused += !errorOf([&] { Model(file, "cpu"); }).empty();
  }
  EXPECT_GT(refused, 1000);
}

TEST(Container, RefusesAMisalignedVector) {
  ModuleBuilder b = makeSample();
  File file = b.bytes();
  auto *module = flatbuffers::GetMutableRoot<flatbuffers::Table>(
      &file[sizeof(rt::Header)]);
  // The vector moves on by four bytes, and keeps its one element.
  uint8_t *field = module->GetAddressOf(fb::Module::VT_BLOBS);
  auto offset = flatbuffers::ReadScalar<uint32_t>(field) + 4;
  flatbuffers::WriteScalar<uint32_t>(field, offset);
  flatbuffers::WriteScalar<uint32_t>(field + offset, 1);
  reseal(file, [](rt::Header &) {});
  EXPECT_EQ(refusalOf(file),
            "the artifact is damaged: the metadata is malformed");
}

TEST(Container, RunsAStoredVersion1Artifact) {
  for (const char *device : {"cpu", "cuda"}) {
    Model model(ARTIFACTS "/version1.atlas", device);
    Context context(model);
    EXPECT_EQ(runFloats(model, context, {1, 2, 3}), (Floats{11, 22, 33}));
  }
}

TEST(Validation, NamesEachBrokenRule) {
  auto refusal = [](const std::function<void(ModuleBuilder &)> &breakIt) {
    ModuleBuilder b = makeSample();
    breakIt(b);
    return b.write().status().message();
  };
#define EXPECT_REFUSED(statement, part)                                        \
  EXPECT_TRUE(contains(refusal([](ModuleBuilder &b) { statement; }), part))
  EXPECT_REFUSED(b.dimension("m", 3, 2), "dimension 'm' has bad bounds");
  EXPECT_REFUSED(b.input("z", {-1}), "input 'z': an extent is negative");
  EXPECT_REFUSED(b.output("z", {}, fb::ElementType::Undefined), "element type");
  EXPECT_REFUSED(b.input("z", {Size::dimension(1)}), "dimension 1 of 1");
  EXPECT_REFUSED(b.launch(1, {1}, {}), "step 2: refers to kernel 1 of 1");
  EXPECT_REFUSED(b.launch(0, {}, {}), "the grid has 0 axes");
  EXPECT_REFUSED(b.launch(0, {1}, {}, {2}), "which is not earlier");
  EXPECT_REFUSED(b.launch(0, {1}, {Buffer{fb::BufferKind::Constant, 1}}),
                 "argument 0: refers to constant 1 of 1");
  EXPECT_REFUSED(b.copy(b.state(4), {fb::BufferKind::Input}, 4), "read-only");
  EXPECT_REFUSED(b.launch(0, {1}, {tensorMap(b.state(4), {1, 1}, {}, {1, 1})}),
                 "needs 1 strides");
  EXPECT_REFUSED(b.launch(0, {1}, {tensorMap(b.state(4), {1}, {}, {1, 1})}),
                 "the box's rank");
  EXPECT_REFUSED(b.cudaKernel("wide", "", 2048), "2048 threads");
  EXPECT_REFUSED(b.variant().plan.reset(), "the plan is missing");
  EXPECT_REFUSED(b.module.variants[0]->code.AsCpuCode()->imports[0]->slot = 9,
                 "the slot of 'expf'");
  EXPECT_REFUSED(b.module.variants[0]->kernels[0]->code.AsCpuKernel()->entry =
                     16,
                 "the entry point");
  EXPECT_REFUSED(b.launch(0, {1}, {ModuleBuilder::errorWord()}),
                 "the model lists no errors");
  EXPECT_REFUSED(
      b.launch(0, {1},
               {ModuleBuilder::errorWord().at(4), b.runError("a", "b")}),
      "the error word takes no offset");
  EXPECT_REFUSED(b.copy(b.state(4), ModuleBuilder::errorWord(), 4),
                 "only a kernel's argument can be the error word");
  EXPECT_REFUSED(addGuard(b).relation = fb::Relation(9), "unknown relation");
  EXPECT_REFUSED(addGuard(b).input = 7, "refers to input 7 of");
  EXPECT_REFUSED(addGuard(b).axis = 2, "refers to axis 2 of 2");
  EXPECT_REFUSED(addGuard(b).rhs = Size::dimension(1).build(),
                 "dimension 1 of 1");
#undef EXPECT_REFUSED
}

std::optional<int64_t> valueOf(Opcode opcode, int64_t a, int64_t b) {
  return rt::asConstant(Size::combine(opcode, a, b).build().get());
}

TEST(Size, DivisionRoundsDown) {
  for (auto [a, b, quotient, remainder] : {std::array{7, 2, 3, 1},
                                           {-7, 2, -4, 1},
                                           {7, -2, -4, -1},
                                           {-7, -2, 3, -1},
                                           {-6, 2, -3, 0}}) {
    EXPECT_EQ(valueOf(Opcode::FloorDiv, a, b), quotient);
    EXPECT_EQ(valueOf(Opcode::Mod, a, b), remainder);
  }
  EXPECT_EQ(valueOf(Opcode::Min, -1, 2), -1);
  EXPECT_EQ(valueOf(Opcode::Max, -1, 2), 2);
}

TEST(Size, RefusesOverflowAndDivisionByZero) {
  EXPECT_FALSE(valueOf(Opcode::Add, INT64_MAX, 1));
  EXPECT_FALSE(valueOf(Opcode::Mul, INT64_MAX, 2));
  EXPECT_FALSE(valueOf(Opcode::FloorDiv, INT64_MIN, -1));
  EXPECT_FALSE(valueOf(Opcode::Mod, 1, 0));
}

TEST(Size, EvaluatesAndPrints) {
  ModuleBuilder b;
  Size batch = b.dimension("batch", 1, 8);
  auto size = (batch * (b.dimension("past", 0, 9) + 1) + 2).build();
  EXPECT_EQ(*rt::evaluate(size.get(), std::array<int64_t, 2>{3, 4}), 17);
  EXPECT_EQ(rt::toString(size.get(), b.module), "batch * (past + 1) + 2");
  EXPECT_FALSE(rt::asConstant(size.get()));
}

TEST(Size, RefusesMalformedPrograms) {
  fb::SizeInstruction one(Opcode::Constant, 1);
  for (const auto &program : {std::vector{one, one},
                              {one, {Opcode::Add, 0}},
                              {{Opcode::Dimension, -1}},
                              {one, one, {static_cast<Opcode>(99), 0}},
                              std::vector(1000, one)})
    EXPECT_FALSE(rt::validateSize(rt::makeSize(program).get(), 1).ok());
}

} // namespace
} // namespace atlas::test
