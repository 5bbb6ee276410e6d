//===- CacheTest.cpp - The disk cache of compiled kernels -----------------===//

#include "CudaModels.h"

#include "runtime/support/DiskCache.h"
#include "runtime/support/File.h"

#include <csignal>
#include <fcntl.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/wait.h>

namespace atlas::test {
namespace {

using rt::DiskCache;
const std::vector<uint8_t> sampleCode = {1, 2, 3, 4, 5};

ino_t inodeOf(const std::string &path) {
  struct stat info{};
  stat(path.c_str(), &info);
  return info.st_ino;
}

TEST(Cache, AnyDamageIsAMiss) {
  TemporaryFolder folder;
  DiskCache cache(folder.path());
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

/// Starts a process, whose exit status says whether `body` held.
pid_t spawn(const std::function<bool()> &body) {
  pid_t child = fork();
  if (child == 0)
    _exit(body() ? 0 : 1);
  return child;
}

int await(pid_t child) {
  int status = -1;
  waitpid(child, &status, 0);
  return status;
}

TEST(Cache, ProcessesNeverSeeHalfAnEntry) {
  TemporaryFolder folder;
  DiskCache cache(folder.path());
  std::vector<uint8_t> code(1 << 16, 7);
  auto use = [&] {
    bool whole = true;
    for (int turn = 0; turn < 50; ++turn) {
      cache.store("key", code);
      cache.trim(1 << 20);
      whole &= cache.find("key") == code;
    }
    return whole;
  };
  for (pid_t child : {spawn(use), spawn(use), spawn(use)})
    EXPECT_EQ(await(child), 0);
  EXPECT_EQ(folder.list().size(), 1U);
}

/// A limit on the size of files stops a write half way: with a signal that
/// kills, or else with an error, as a full disk does.
TEST(Cache, AWriteThatStopsHalfWayLeavesTheOldEntry) {
  TemporaryFolder folder;
  DiskCache cache(folder.path());
  cache.store("key", sampleCode);
  auto overflow = [&](sighandler_t disposition) {
    return await(spawn([&] {
      rlimit none{0, 0};
      rlimit small{100, 100};
      setrlimit(RLIMIT_CORE, &none);
      setrlimit(RLIMIT_FSIZE, &small);
      std::signal(SIGXFSZ, disposition);
      cache.store("key", std::vector<uint8_t>(1000));
      return true;
    }));
  };
  EXPECT_EQ(overflow(SIG_IGN), 0);
  EXPECT_EQ(folder.list().size(), 1U);
  EXPECT_EQ(WTERMSIG(overflow(SIG_DFL)), SIGXFSZ);
  EXPECT_EQ(cache.find("key"), sampleCode);

  rt::Descriptor unnamed(
      open(folder.path().c_str(), O_TMPFILE | O_WRONLY, 0600));
  EXPECT_EQ(folder.list().size(), unnamed.get() >= 0 ? 1U : 2U);
}

TEST(Cache, AReadOnlyFolderStillServes) {
  constexpr uid_t nobody = 65534;
  TemporaryFolder folder;
  DiskCache cache(folder.path());
  cache.store("key", sampleCode);
  chmod((folder / "key.atlas-kernel").c_str(), 0444);
  chmod(folder.path().c_str(), 0555);
  EXPECT_EQ(await(spawn([&] {
              // Permissions don't bind root.
              if (getuid() == 0 && setuid(nobody) != 0)
                return false;
              cache.store("new", sampleCode);
              cache.trim(0);
              return cache.find("key") == sampleCode && !cache.find("new");
            })),
            0);
  chmod(folder.path().c_str(), 0700);
}

TEST(Cache, TrimsTheOldestEntriesAndNothingElse) {
  TemporaryFolder folder;
  DiskCache cache(folder.path());
  folder.write("notes.txt", std::string(100, 'x'));
  for (const char *key : {"old", "used"}) {
    cache.store(key, sampleCode);
    std::filesystem::last_write_time(folder / key + ".atlas-kernel",
                                     std::chrono::file_clock::now() -
                                         std::chrono::hours(1));
  }
  for (const char *name :
       {".atlas-1-2.tmp", ".atlas-notes.tmp", "mine.atlas-kernel"}) {
    folder.write(name, std::string(100, 'x'));
    std::filesystem::last_write_time(
        folder / name, std::chrono::file_clock::now() - std::chrono::hours(2));
  }
  cache.find("used");
  cache.trim(20);
  EXPECT_EQ(folder.list(),
            (std::vector<std::string>{".atlas-notes.tmp", "mine.atlas-kernel",
                                      "notes.txt", "used.atlas-kernel"}));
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
  code.options.emplace_back("-DUNUSED");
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
