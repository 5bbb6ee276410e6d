//===- CacheTest.cpp - The disk cache of compiled kernels -----------------===//

#include "CudaModels.h"

#include "runtime/cuda/KernelCache.h"

#include <sys/stat.h>
#include <thread>

namespace atlas::test {
namespace {

using rt::KernelCache;
const std::vector<uint8_t> sampleCode = {1, 2, 3, 4, 5};

ino_t inodeOf(const std::string &path) {
  struct stat info{};
  stat(path.c_str(), &info);
  return info.st_ino;
}

TEST(Cache, AnyDamageIsAMiss) {
  TemporaryFolder folder;
  KernelCache cache(folder.path());
  EXPECT_FALSE(cache.find("key"));
  cache.store("key", sampleCode);
  EXPECT_EQ(cache.find("key"), sampleCode);

  std::string entry = readFile(folder / "key.atlas-kernel");
  for (size_t i = 0; i < entry.size(); ++i) {
    folder.write("key.atlas-kernel", entry.substr(0, i));
    EXPECT_FALSE(cache.find("key"));
    std::string altered = entry;
    altered[i] ^= 1;
    folder.write("key.atlas-kernel", altered);
    EXPECT_FALSE(cache.find("key"));
  }
  folder.write("other.atlas-kernel", entry);
  EXPECT_FALSE(cache.find("other"));
}

TEST(Cache, ReadersNeverSeeHalfAnEntry) {
  TemporaryFolder folder;
  KernelCache cache(folder.path());
  std::vector<uint8_t> code(1 << 16, 7);
  cache.store("key", code);
  std::vector<std::jthread> users;
  for (int i = 0; i < 3; ++i)
    users.emplace_back([&] {
      for (int turn = 0; turn < 30; ++turn) {
        cache.store("key", code);
        EXPECT_TRUE(cache.find("key") == code);
      }
    });
  users.clear();
  EXPECT_EQ(folder.list().size(), 1U);
}

TEST(Cache, TrimsTheOldestEntriesAndNothingElse) {
  TemporaryFolder folder;
  KernelCache cache(folder.path());
  folder.write("notes.txt", std::string(100, 'x'));
  for (const char *key : {"old", "used"}) {
    cache.store(key, sampleCode);
    std::filesystem::last_write_time(folder / key + ".atlas-kernel",
                                     std::chrono::file_clock::now() -
                                         std::chrono::hours(1));
  }
  cache.find("used");
  cache.trim(20);
  EXPECT_EQ(folder.list(),
            (std::vector<std::string>{"notes.txt", "used.atlas-kernel"}));
}

TEST(Cache, ServesLaterLoadsAndHeals) {
  TemporaryFolder folder;
  ScopedVariable where("ATLAS_CACHE_DIR", folder.path());
  ModuleBuilder b = makeDiamond();
  runFloats(b, "cuda", {1});
  ASSERT_EQ(folder.list().size(), 1U);
  std::string name = folder.list()[0];
  ino_t first = inodeOf(folder / name);
  EXPECT_EQ(runFloats(b, "cuda", {1}), Floats{10});
  EXPECT_EQ(inodeOf(folder / name), first);

  folder.write(name, "damaged beyond repair");
  EXPECT_EQ(runFloats(b, "cuda", {1}), Floats{10});
  EXPECT_GT(readFile(folder / name).size(), 1000U);

  fb::CudaCodeT &code = *b.variant().code.AsCudaCode();
  code.headers[0]->text += "\n";
  runFloats(b, "cuda", {1});
  code.options.push_back("-DUNUSED");
  runFloats(b, "cuda", {1});
  EXPECT_EQ(folder.list().size(), 3U);
}

TEST(Cache, IsNotNeeded) {
  TemporaryFolder folder;
  ScopedVariable where("ATLAS_CACHE_DIR", folder.write("file", "") + "/cache");
  ModuleBuilder b = makeDiamond();
  EXPECT_EQ(runFloats(b, "cuda", {1}), Floats{10});
}

} // namespace
} // namespace atlas::test
