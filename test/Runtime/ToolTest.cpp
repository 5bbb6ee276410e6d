//===- ToolTest.cpp - atlas-run, as a user meets it -----------------------===//

#include "Testing.h"

#include "runtime/arrays/Npy.h"

#include <sys/wait.h>
#include <unistd.h>

namespace atlas::test {
namespace {

/// Its model swaps a: float32[n] and b: bfloat16[2].
class ToolTest : public testing::Test {
protected:
  void SetUp() override {
    ModuleBuilder b;
    Size n = b.dimension("n", 1, 4096);
    Buffer first = b.input("a", {n});
    Buffer second = b.input("b", {2}, fb::ElementType::BF16);
    b.cpuVariant();
    b.copy(second, b.output("y", {2}, fb::ElementType::BF16), 4);
    b.copy(first, b.output("z", {n}), n * 4);
    b.launchAt(b.launch(b.cpuKernel("nothing", {0xc3}), {1}, {})).nodes = {
        "say \"hi\""};
    b.launchAt(2).bytes = n.build();
    b.save(folder / "m.atlas");
    save("a.npy", {1, 2, 3});
    save("b.npy", {4, 5});
  }

  void save(const std::string &name, const Floats &values) {
    folder.write(
        name, rt::concat(run::npyHeader({ATLAS_FLOAT32, {std::ssize(values)}}),
                         rt::asText(std::as_bytes(std::span(values)))));
  }

  std::string load(const std::string &name) {
    return run::parseNpy(rt::asBytes(readFile(folder / name))).summary();
  }

  /// Returns the exit status, with the streams in `out` and `err`.
  int call(const std::string &arguments, const std::string &setUp = "true") {
    int status = std::system(
        rt::concat("cd '", folder.path(), "' && ", setUp,
                   " && exec >stdout 2>stderr '" ATLAS_RUN "' ", arguments)
            .c_str());
    out = readFile(folder / "stdout");
    err = readFile(folder / "stderr");
    return WIFEXITED(status) ? WEXITSTATUS(status) : -1;
  }

  void expectExit(int status, const std::string &arguments,
                  const std::string &message) {
    EXPECT_EQ(call(arguments), status) << arguments;
    EXPECT_TRUE(contains(err, message));
    EXPECT_EQ(out, "");
  }

  TemporaryFolder folder;
  std::string out;
  std::string err;
};

TEST_F(ToolTest, WritesOutputsInOrder) {
  for (const char *inputs :
       {"--input a.npy --input b.npy", "--input b.npy --input=a=a.npy"}) {
    ASSERT_EQ(call(rt::concat("m.atlas --output-dir new/out ", inputs)), 0);
    EXPECT_EQ(load("new/out/output_0.npy"), "float32[2] = 4 5");
    EXPECT_EQ(load("new/out/output_1.npy"), "float32[3] = 1 2 3");
    EXPECT_EQ(out, "y: bfloat16[2] = 4 5\nz: float32[3] = 1 2 3\n");
    EXPECT_TRUE(contains(err, "falling back to the CPU"));
  }
}

TEST_F(ToolTest, ListsDevices) {
  ASSERT_EQ(call("--devices", "export ATLAS_CUDA_DRIVER=absent.so"), 0);
  EXPECT_TRUE(contains(out, "TF32  bf16  profile"));
  EXPECT_TRUE(contains(out, "\ncpu "));
  EXPECT_TRUE(contains(err, "no NVIDIA driver"));
  ASSERT_EQ(call("--devices --json"), 0);
  EXPECT_TRUE(contains(out, R"("tf32": false, "profile": {"name": "cpu", )"));
}

TEST_F(ToolTest, NamesNvtxRangesAfterNodes) {
  ASSERT_EQ(call("m.atlas --device cpu --input a.npy --input b.npy",
                 "export NVTX_INJECTION64_PATH='" NVTX_SPY "'"),
            0);
  EXPECT_EQ(err, "(run(say \"hi\"))");
}

TEST_F(ToolTest, RefusesFlagsThatDoNotGoTogether) {
  expectExit(2, "m.atlas --devices", "takes no model");
  expectExit(2, "m.atlas --tile-size 64", "go with --tiled");
  expectExit(2, "m.atlas --tiled --tile-overlap 1", "from 0 to below 1");
  expectExit(2, "m.atlas --tiled --bench", "one untiled run");
  expectExit(2, "m.atlas --memory-limit 9999999999G", "such as 512M");
  expectExit(1, "m.atlas --tiled --input a.npy --input b.npy",
             "no input is an image");
}

TEST_F(ToolTest, MeasuresOnRandomInputs) {
  ASSERT_EQ(call("m.atlas --device cpu --bench --profile --json --dim n=77"),
            0);
  EXPECT_EQ(err, "");
  for (const char *part :
       {R"({"device": "cpu", )", R"("variant": "cpu", "jit": false, )",
        R"("kernels": 1, "latency_us": )", R"("bytes": 77, )",
        R"("nodes": ["say \"hi\""]}]})"})
    EXPECT_TRUE(contains(out, part));
  ASSERT_EQ(call("m.atlas --profile"), 0);
  EXPECT_TRUE(contains(out, "TFLOP/s"));
  EXPECT_TRUE(contains(err, "'n' is 1; set it with --dim n=N"));
}

TEST_F(ToolTest, WrongUsageExitsWith2) {
  expectExit(2, "", "no model given");
  expectExit(2, "m.atlas --fast", "unknown flag '--fast'");
  expectExit(2, "m.atlas --input", "--input needs a value");
  expectExit(2, "m.atlas a.npy", "unexpected argument 'a.npy'");
  expectExit(2, "m.atlas --device gpu", "not 'gpu'");
  expectExit(2, "m.atlas --json", "--json goes with");
  expectExit(2, "m.atlas --bench --dim n=-1", "--dim: it takes NAME=N");
}

TEST_F(ToolTest, BadInputExitsWith1AndNamesTheFile) {
  expectExit(1, "absent.atlas", "absent.atlas: cannot open");
  expectExit(1, ".", ".: not a regular file");
  expectExit(1, "a.npy", "a.npy: not an ATLAS artifact");
  expectExit(1, "m.atlas --device cuda", "m.atlas: the artifact has no CUDA");
  expectExit(1, "m.atlas --input a.npy", "no --input for 'b' (bfloat16[2])");
  expectExit(1, "m.atlas --input c=a.npy", "no input 'c'");
  expectExit(1, "m.atlas --input a=a.npy --input a=b.npy", "given twice");
  expectExit(1, "m.atlas --input m.atlas", "m.atlas: neither a .npy file nor");
  expectExit(1, "m.atlas --input b.npy --input a.npy",
             "a.npy: input 'b' has the shape [3], but the model takes [2]");
  expectExit(1, "m.atlas --input a.npy --input b.npy --input a.npy",
             "a.npy: one input too many");
  expectExit(1, "m.atlas --bench --dim m=1", "no dimension 'm'");
  expectExit(1, "m.atlas --bench --dim n=5000", "dimension 'n' is 5000");
  expectExit(1, "m.atlas --bench --dim n=2 --input a.npy", "contradicts");
  save("empty.npy", {});
  expectExit(1, "m.atlas --bench --input empty.npy --input b.npy",
             "empty.npy: input 'a': dimension 'n' is 0");
}

TEST_F(ToolTest, AFailedWriteLeavesNoOutputs) {
  save("a.npy", ramp(4096));
  EXPECT_EQ(call("m.atlas --input a.npy --input b.npy --output-dir out",
                 "ulimit -f 4"),
            1);
  EXPECT_TRUE(contains(err, "out/output_1.npy: cannot write"));
  EXPECT_TRUE(std::filesystem::is_empty(folder / "out"));
}

TEST_F(ToolTest, AClosedPipeIsAnErrorAndNoSignal) {
  int ends[2];
  ASSERT_EQ(pipe(ends), 0);
  close(ends[0]);
  pid_t child = fork();
  if (child == 0) {
    dup2(ends[1], STDOUT_FILENO);
    dup2(ends[1], STDERR_FILENO);
    execl(ATLAS_RUN, ATLAS_RUN, "--help", nullptr);
    _exit(99);
  }
  close(ends[1]);
  int status = 0;
  waitpid(child, &status, 0);
  EXPECT_TRUE(testing::ExitedWithCode(1)(status));
}

} // namespace
} // namespace atlas::test
