//===- StandInTest.cpp - The CUDA path, seen from the driver's side -------===//

#include "Lookups.h"

#include "test/StandIn/Control.h"

#include <cmath>
#include <cuda.h>
#include <thread>

namespace atlas::test {
namespace {

using Lines = std::vector<std::string>;

Lines traceOf(const std::string &prefix, const std::function<void()> &body) {
  standin::takeTrace();
  body();
  Lines lines = standin::takeTrace();
  std::erase_if(lines, [&](auto &line) { return !line.starts_with(prefix); });
  return lines;
}

Lines traceOfRun(const std::string &prefix, ModuleBuilder b) {
  return traceOf(prefix, [&] { runFloats(b, "cuda", {1}); });
}

//===----------------------------------------------------------------------===//
// The runtime
//===----------------------------------------------------------------------===//

TEST(Graph, JoinsKernelsProgrammaticallyOnHopper) {
  ScopedVariable card("ATLAS_STANDIN_CAPABILITY", "90");
  EXPECT_EQ(traceOfRun("edge", makeDiamond()),
            (Lines{"edge 0 -> 1 programmatic", "edge 0 -> 2 programmatic",
                   "edge 0 -> 3", "edge 2 -> 4 programmatic",
                   "edge 1 -> 4 programmatic", "edge 4 -> 5 programmatic",
                   "edge 3 -> 5", "edge 5 -> 6 programmatic"}));
}

TEST(Graph, UsesPlainEdgesWhereKernelsDoNotWait) {
  Lines plain = {"edge 0 -> 1", "edge 0 -> 2", "edge 0 -> 3"};
  {
    ScopedVariable card("ATLAS_STANDIN_CAPABILITY", "89");
    EXPECT_EQ(traceOfRun("edge 0", makeDiamond()), plain);
  }
  ScopedVariable card("ATLAS_STANDIN_CAPABILITY", "90");
  ModuleBuilder b = makeDiamond();
  b.variant().code.AsCudaCode()->dependent_launch = false;
  EXPECT_EQ(traceOfRun("edge 0", std::move(b)), plain);
  ScopedVariable off("ATLAS_NO_PDL", "1");
  EXPECT_EQ(traceOfRun("edge 0", makeDiamond()), plain);
}

/// Three additions in a chain.
ModuleBuilder makeChain(bool hasPrelude, bool loadsInputsEarly) {
  ModuleBuilder b;
  Buffer x = b.input("x", {1}), y = b.output("y", {1});
  addCudaVariant(b);
  addAddKernel(b);
  Buffer first = b.workspace(32), second = first.at(16);
  uint32_t step = launchAdd(b, x, x, first, 1);
  b.variant().plan->steps[step]->action.AsLaunch()->prelude = hasPrelude;
  step = launchAdd(b, first, x, second, 1, {step});
  launchAdd(b, second, first, y, 1, {step});
  b.variant().code.AsCudaCode()->loads_inputs_early = loadsInputsEarly;
  return b;
}

TEST(Graph, NothingOverlapsWhatIsLoadedEarly) {
  ScopedVariable card("ATLAS_STANDIN_CAPABILITY", "90");
  EXPECT_EQ(traceOfRun("edge", makeChain(true, true)),
            (Lines{"edge 0 -> 1", "edge 1 -> 2 programmatic"}));
  ScopedVariable off("ATLAS_NO_GRAPH", "1");
  auto launchesOf = [](ModuleBuilder b) {
    std::string letters;
    for (const std::string &line : traceOfRun("", std::move(b)))
      if (line == "launch add" || line == "programmatic")
        letters += line.front();
    return letters;
  };
  EXPECT_EQ(launchesOf(makeChain(false, false)), "lplplp");
  EXPECT_EQ(launchesOf(makeChain(false, true)), "llplp");
  EXPECT_EQ(launchesOf(makeChain(true, true)), "lllp");
}

TEST(Graph, ChecksGoFirstForACallerWhoChecksEachRun) {
  ModuleBuilder b = makeLookup();
  for (uint32_t more : {1, 2})
    b.copy({fb::BufferKind::Workspace}, {fb::BufferKind::Output}, 4, {more});
  Context context(Model(b.bytes(), "cuda"));
  Indices good({1, 2}), bad({1, 7});
  auto runs = [&](bool checks) {
    return traceOf("launch", [&] {
      good.enqueue(context);
      if (checks)
        context.check();
    });
  };
  EXPECT_EQ(runs(true), Lines());
  EXPECT_EQ(runs(true), Lines{"launch look_up"});
  bad.enqueue(context);
  EXPECT_ERROR(context.check(), badLookup);
  EXPECT_EQ(runs(false), Lines{"launch look_up"});
  EXPECT_EQ(runs(false), Lines());
  context.synchronize();
  EXPECT_EQ(good.y, (Floats{10, 20}));
}

TEST(Graph, CanBeTurnedOff) {
  ScopedVariable off("ATLAS_NO_GRAPH", "1");
  EXPECT_EQ(traceOfRun("launch", makeDiamond()), Lines(6, "launch add"));
}

TEST(Graph, IsBuiltOnceForEachShape) {
  Model model(makeDiamond().bytes(), "cuda");
  Context context(model);
  auto runBoth = [&] {
    runFloats(model, context, ramp(64));
    runFloats(model, context, ramp(8));
  };
  EXPECT_EQ(traceOf("instantiate", runBoth).size(), 2U);
  EXPECT_EQ(traceOf("", runBoth),
            (Lines{"upload 256 pinned", "replay", "download 256 pinned",
                   "upload 32 pinned", "replay", "download 32 pinned"}));
}

TEST(Graph, PatchesOnlyTheNodesThatChange) {
  constexpr int64_t n = 8;
  Context context{Model(makeDiamond().bytes(), "cuda")};
  context.setCachedPlans(1);
  Floats x = ramp(n);
  atlas_tensor input = {x.data(), ATLAS_HOST_MEMORY, ATLAS_FLOAT32, 1, &n};
  auto runToNewOutput = [&] {
    atlas_buffer output = {context.allocate(32), ATLAS_DEVICE_MEMORY, 32};
    context.run({&input, 1}, {&output, 1});
  };
  runToNewOutput();
  EXPECT_EQ(traceOf("patch", runToNewOutput), Lines{"patch 6"});
}

/// Runs a chain of doublings at three sizes.
atlas_counters countGraphs(uint32_t launches) {
  ModuleBuilder b;
  Size n = b.dimension("n", 1, 4096);
  Buffer x = b.input("x", {n});
  Buffer y = b.output("y", {n});
  addCudaVariant(b);
  addAddKernel(b);
  launchAdd(b, x, x, y, n);
  for (uint32_t step = 1; step < launches; ++step)
    launchAdd(b, y, y, y, n, {step - 1});
  Model model(b.bytes(), "cuda");
  Context context(model);
  for (size_t length : {8, 200, 4000})
    EXPECT_EQ(runFloats(model, context, ramp(length)),
              ramp(length, 0, float(1 << launches)));
  return context.counters();
}

TEST(Graph, IsPatchedWhenItsMemoryGrows) {
  atlas_counters counters = countGraphs(2);
  EXPECT_EQ(counters.graphs_built, 1U);
  EXPECT_EQ(counters.graphs_updated, 2U);
}

TEST(Graph, IsNotBuiltForOneKernel) {
  EXPECT_EQ(countGraphs(1).graphs_built, 0U);
}

TEST(Graph, FallsBackToPlainLaunchesAloud) {
  Model model(makeDiamond().bytes(), "cuda");
  std::string notes;
  for (long call = 1, isLast = false; !isLast; ++call) {
    Context context(model);
    context.setCachedPlans(1);
    testing::internal::CaptureStderr();
    standin::failAt(call);
    Floats y;
    std::string error =
        errorOf([&] { y = runFloats(model, context, ramp(9)); });
    isLast = standin::failAt(0);
    std::string note = testing::internal::GetCapturedStderr();
    if (!contains(note, "cannot build a CUDA graph"))
      continue;
    notes += note;
    EXPECT_EQ(error, "");
    EXPECT_EQ(y, ramp(9, 1, 9));
    EXPECT_EQ(traceOf("launch", [&] { runFloats(model, context, ramp(9)); }),
              Lines(6, "launch add"));
    // The next shape has no graph to take over, and builds its own.
    EXPECT_EQ(runFloats(model, context, ramp(5)), ramp(5, 1, 9));
    EXPECT_EQ(context.counters().graphs_built, 1U);
  }
  for (const char *call :
       {"cuGraphCreate", "cuGraphAddKernelNode", "cuGraphAddMemcpyNode",
        "cuGraphAddDependencies", "cuGraphInstantiate"})
    EXPECT_TRUE(contains(notes, call));
}

/// The same handle names another stream on each thread.
TEST(Streams, ARunOnAPerThreadStreamWaitsForTheLast) {
  Context context{Model(makeImageModel().bytes(), "cuda")};
  Images images({1, 2, 2});
  images.moveToDevice(context);
  images.inputs[1].data = context.allocate(4);
  images.inputs[1].memory = ATLAS_DEVICE_MEMORY;
  auto enqueue = [&] { context.enqueue(images.inputs, images.outputs); };
  context.setStream(CU_STREAM_PER_THREAD);
  enqueue();
  EXPECT_EQ(traceOf("", [&] { std::thread(enqueue).join(); }),
            (Lines{"wait", "replay"}));
}

TEST(Staging, OnlyPipelinedRunsUseOtherStreams) {
  Context context{Model(makeImageModel().bytes(), "cuda")};
  Images first({1, 2, 2});
  Images second({1, 2, 2});
  EXPECT_EQ(traceOf("wait", [&] { first.run(context); }).size(), 0U);
  auto pipeline = [&] {
    for (Images *images : {&first, &second})
      context.enqueue(images->inputs, images->outputs);
    context.synchronize();
  };
  // Both downloads, and the second upload.
  EXPECT_EQ(traceOf("wait", pipeline).size(), 3U);
}

TEST(Staging, CopiesInChunksUpToTheProfilesLimit) {
  ScopedVariable smallCard("ATLAS_STANDIN_MEMORY", "1000000000");
  ModuleBuilder b = makeImageModel();
  b.variant().plan->steps.pop_back();
  Context context{Model(b.bytes(), "cuda")};
  Images medium({1, 300, 1024});
  EXPECT_EQ(traceOf("upload", [&] { medium.run(context); }),
            (Lines{"upload 1048576 pinned", "upload 180224 pinned",
                   "upload 4 pinned"}));
  Images large({3, 1024, 1024});
  EXPECT_EQ(traceOf("download", [&] { large.run(context); }),
            Lines{"download 12582912 pageable"});
}

TEST(Profiles, FollowTheCardsMemoryAndCapability) {
  auto profileOf = [](const char *bytes, const char *capability) {
    ScopedVariable memory("ATLAS_STANDIN_MEMORY", bytes);
    ScopedVariable card("ATLAS_STANDIN_CAPABILITY", capability);
    atlas_device_profile profile = runtime::Device("cuda").profile();
    return rt::concat(profile.name, " ", profile.precision, " ",
                      profile.batch_rows, " ", profile.tile_size);
  };
  EXPECT_EQ(profileOf("4000000000", "61"), "small fp32 4 256");
  EXPECT_EQ(profileOf("6000000000", "75"), "6gb fp16 8 512");
  EXPECT_EQ(profileOf("25000000000", "89"), "24gb fp16 32 512");
  EXPECT_EQ(profileOf("85000000000", "90"), "40gb fp16 32 512");
}

TEST(Loading, ACardThatIsFullMakesRunsSplit) {
  ScopedVariable card("ATLAS_STANDIN_MEMORY", "7000");
  Context context{Model(makeImageModel().bytes(), "cuda")};
  Images images({4, 16, 16});
  testing::internal::CaptureStderr();
  images.run(context);
  EXPECT_TRUE(contains(testing::internal::GetCapturedStderr(),
                       "atlas: note: still out of memory; splitting"));
  EXPECT_TRUE(images.areRight());
}

/// The driver and NVRTC are opened once a process, so a child tries each.
TEST(LoadingDeathTest, ExplainsWhatIsMissing) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  auto fallBack = [](const char *variable, const char *value) {
    ScopedVariable setting(variable, value);
    std::fputs(Model(makeImageModel().bytes()).info().fallback_reason, stderr);
    _exit(0);
  };
  auto succeeded = testing::ExitedWithCode(0);
  EXPECT_EXIT(fallBack("ATLAS_CUDA_DRIVER", "absent.so"), succeeded,
              "no NVIDIA driver");
  EXPECT_EXIT(fallBack("ATLAS_STANDIN_VERSION", "12020"), succeeded,
              "serves CUDA 12.2, and is too old: .* .release 580.");
  EXPECT_EXIT(fallBack("ATLAS_NVRTC", "absent.so"), succeeded,
              "from source: cannot load ATLAS_NVRTC");
}

TEST(Loading, UploadsOnlyTheConstantsInUse) {
  EXPECT_EQ(traceOf("", [] { Model(makeDiamond().bytes(), "cuda"); }),
            (Lines{"allocate 16384", "upload 16384 pageable"}));
}

TEST(Loading, CompilesSourceWhenTheDriverRefusesACubin) {
  ModuleBuilder b = makeDiamond(70);
  b.variant().kernels[0]->code.AsCudaKernel()->cubin.assign(64, 0);
  EXPECT_TRUE(Model(b.bytes(), "cuda").info().jit);
}

TEST(Loading, OnlyAutoFallsBackToTheCpu) {
  ModuleBuilder b = makeDiamond(90, true);
  b.cpuVariant();
  Model model(b.bytes(), "auto");
  EXPECT_STREQ(model.info().device, "cpu");
  EXPECT_TRUE(contains(model.info().fallback_reason,
                       "'sm_90' needs exactly capability 9.0"));
  EXPECT_ERROR(Model(b.bytes(), "cuda"), "no code for Stand-in GPU");
}

TEST(Launches, PassTensorMapsAndClusters) {
  ScopedVariable card("ATLAS_STANDIN_CAPABILITY", "90");
  ModuleBuilder b;
  Size n = b.dimension("n", 1, 8);
  b.input("x", {n});
  b.output("y", {0});
  addCudaVariant(b, 90, true);
  Buffer base = b.workspace(4096);
  fb::TensorMapArgT tiled = tensorMap(base, {32, n + 2}, {128}, {32, 8});
  tiled.round_to_tf32 = true;
  tiled.swizzle_bytes = 128;
  fb::TensorMapArgT im2col = tensorMap(base, {8, 5, n}, {16, 80}, {8, 64});
  im2col.type = fb::ElementType::F16;
  im2col.lower_corner = {-1};
  im2col.upper_corner = {-2};
  fb::TensorMapArgT empty = tensorMap(base, {n + -1}, {}, {4});
  b.launch(addKernel(b, "maps", "(Map, Map, Map) {}", 1, 100 << 10, 2), {4},
           {tiled, im2col, empty});
  // The stand-in traces the clusters of a graph, which takes a second kernel.
  b.launch(addKernel(b, "other", "() {}", 1), {1}, {});
  EXPECT_EQ(traceOfRun("map", b),
            (Lines{"map type 11 extents 32x3 strides 128 swizzle 3 box 32x8",
                   "map type 6 extents 8x5x1 strides 16x80 swizzle 0 im2col "
                   "8x64 from -1 to -2"}));
  EXPECT_EQ(traceOfRun("cluster", b), Lines{"cluster 0 of 2"});

  b.launchAt(0).args[0]->value.AsTensorMapArg()->strides[0] = rt::makeSize(130);
  EXPECT_ERROR(runFloats(b, "cuda", {1}),
               "kernel 'maps': tensor map with extents [32, 3], strides [130]");
}

TEST(Faults, AContextRecoversFromAFailedRun) {
  Model model(makeDiamond().bytes(), "cuda");
  for (long call = 1;; ++call) {
    Context context(model);
    runFloats(model, context, ramp(2));
    standin::failAt(call);
    errorOf([&] { runFloats(model, context, ramp(50)); });
    if (standin::failAt(0))
      break;
    EXPECT_EQ(runFloats(model, context, ramp(50)), ramp(50, 1, 9))
        << "call " << call;
  }
}

//===----------------------------------------------------------------------===//
// The stand-in itself: it must catch planted bugs
//===----------------------------------------------------------------------===//

/// Runs one block of 64 threads from x[64] to y[64].
Floats runBody(const std::string &body) {
  ModuleBuilder b;
  Buffer x = b.input("x", {64});
  Buffer y = b.output("y", {64});
  addCudaVariant(b);
  std::string definition =
      "(const float *x, float *y) { int i = threadIdx.x; " + body + "}";
  b.launch(addKernel(b, "planted", definition, 64, 16), {1}, {x, y});
  return runFloats(b, "cuda", ramp(64));
}

TEST(StandInDeathTest, CatchesBadAccesses) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  EXPECT_DEATH(runBody("y[i] = x[i + 1];"), "heap-buffer-overflow");
  EXPECT_DEATH(runBody("sharedMemory()[i] = 0;"), "heap-buffer-overflow");
  EXPECT_DEATH(runBody("__shared__ float s[63]; s[i] = x[i]; y[i] = s[i / 2];"),
               "global-buffer-overflow");
  EXPECT_DEATH(runBody("y[i] = load<4>(x + i % 4)[0];"), "misaligned address");
  EXPECT_DEATH(runBody("store(y + i % 4, splat<2>(1.f));"), "misaligned");
}

TEST(StandIn, PoisonsWhatNothingWrote) {
  EXPECT_TRUE(std::isnan(runBody("")[0]));
  EXPECT_TRUE(std::isnan(
      runBody("__shared__ float s[64]; s[i] = x[i]; y[i] = s[63 - i];")[0]));
}

TEST(StandIn, ReportsADeadlock) {
  EXPECT_ERROR(runBody("if (i % 2) __syncwarp(); __syncthreads();"),
               "a kernel faulted");
}

TEST(StandIn, InterpretsInlinePtx) {
  Floats y = runBody(R"(int picked;
      asm("{ .reg .pred p; setp.ne.b32 p, %1, 3; selp.b32 %0, %1, %2, p; }"
          : "=r"(picked) : "r"(i), "n"(40));
      y[i] = x[picked];)");
  EXPECT_EQ(y[2], ramp(64)[2]);
  EXPECT_EQ(y[3], ramp(64)[40]);
}

TEST(StandIn, RefusesPtxThatItCannotRun) {
  for (auto [body, message] :
       {std::pair(R"(asm("popc.b32 %0, %0;" : "+r"(i));)",
                  "popc.b32: the stand-in lacks this instruction"),
        std::pair(R"(asm("mov.u32 %0, %1;" : "=r"(i));)",
                  "there is no operand %1"),
        std::pair(R"(if (i % 2) asm("wgmma.fence.sync.aligned;");)",
                  "part of the warp did not execute it"),
        std::pair(R"(u32 at = __cvta_generic_to_shared(sharedMemory());
            asm("mbarrier.arrive.shared::cta.b64 _, [%0];" :: "r"(at));)",
                  "is not initialised")}) {
    testing::internal::CaptureStderr();
    EXPECT_ERROR(runBody(body), "a kernel faulted");
    EXPECT_PRED_FORMAT2(testing::IsSubstring, message,
                        testing::internal::GetCapturedStderr());
  }
}

TEST(StandIn, ExposesAMissingEdge) {
  ModuleBuilder b = makeDiamond();
  b.variant().plan->steps[4]->after = {1};
  EXPECT_TRUE(std::isnan(runFloats(b, "cuda", {1})[0]));
}

} // namespace
} // namespace atlas::test
