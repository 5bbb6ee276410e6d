//===- HostMemoryTest.cpp - What the system can give ----------------------===//

#include "runtime/support/HostMemory.h"

#include "Testing.h"
#include "runtime/support/File.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

namespace atlas::test {
namespace {

constexpr size_t mib = 1 << 20;

/// The files of a machine with 1024 MiB, of which 512 are available.
class Machine : public TemporaryFolder {
public:
  explicit Machine(std::map<std::string, std::string> files = {}) {
    files["proc/meminfo"] = "MemTotal: 1048576 kB\nMemAvailable: 524288 kB\n";
    for (const auto &[name, text] : files) {
      std::filesystem::create_directories(
          std::filesystem::path(*this / name).parent_path());
      write(name, text);
    }
  }

  std::pair<size_t, size_t> mebibytes() const {
    rt::HostMemory memory = rt::queryHostMemory(path());
    return {memory.total / mib, memory.available / mib};
  }
};

std::string bytes(size_t mebibytes) { return std::to_string(mebibytes * mib); }

TEST(HostMemory, FollowsTheLimitOfAnyEnclosingGroup) {
  using Mebibytes = std::pair<size_t, size_t>;
  EXPECT_EQ(Machine().mebibytes(), Mebibytes(1024, 512));
  Machine second({{"proc/self/cgroup", "0::/pod/app\n"},
                  {"sys/fs/cgroup/pod/app/memory.max", "max"},
                  {"sys/fs/cgroup/pod/memory.max", bytes(100)},
                  {"sys/fs/cgroup/pod/memory.current", bytes(90)},
                  {"sys/fs/cgroup/pod/memory.stat",
                   "anon 1\ninactive_file " + bytes(30) + "\n"}});
  EXPECT_EQ(second.mebibytes(), Mebibytes(100, 40));
  Machine first(
      {{"proc/self/cgroup", "4:memory:/app\n3:cpu:/\n0::/other\n"},
       {"sys/fs/cgroup/memory/memory.limit_in_bytes", "9223372036854771712"},
       {"sys/fs/cgroup/memory/app/memory.limit_in_bytes", bytes(64)},
       {"sys/fs/cgroup/memory/app/memory.usage_in_bytes", bytes(65)}});
  EXPECT_EQ(first.mebibytes(), Mebibytes(64, 0));
}

TEST(HostMemory, OnlyUntouchedPagesNeedRoom) {
  Machine machine({{"sys/fs/cgroup/memory.max", bytes(100)},
                   {"sys/fs/cgroup/memory.current", bytes(60)}});
  rt::Mapping pages = std::move(*rt::Mapping::anonymous(32 * mib));
  auto refusal = [&] {
    return rt::checkHostRoom(32 * mib, std::array{pages.bytes()},
                             machine.path())
        .message();
  };
  EXPECT_TRUE(
      contains(refusal(), "needs 67108864 bytes of host memory, and 41943040"));
  std::fill_n(pages.data(), 32 * mib, std::byte{1});
  EXPECT_EQ(refusal(), "");
}

TEST(HostMemory, AMappedFileNeedsNoRoom) {
  Machine machine({{"sys/fs/cgroup/memory.max", bytes(40)}});
  std::string path = machine.write("output", "");
  std::filesystem::resize_file(path, 64 * mib);
  int file = open(path.c_str(), O_RDWR);
  for (int sharing : {MAP_SHARED, MAP_PRIVATE}) {
    void *data = mmap(nullptr, 64 * mib, PROT_WRITE, sharing, file, 0);
    rt::Bytes range(static_cast<std::byte *>(data), 64 * mib);
    EXPECT_EQ(rt::checkHostRoom(0, {&range, 1}, machine.path()).ok(),
              sharing == MAP_SHARED);
    munmap(data, range.size());
  }
  close(file);
}

} // namespace
} // namespace atlas::test
