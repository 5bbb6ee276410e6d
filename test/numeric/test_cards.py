"""Cards other than the H100, and old drivers, as the stand-in plays them.

The stand-in cannot run NVIDIA's code. So a dry run shows what a real artifact loads and launches, and numbers come from
artifacts that the stand-in's NVRTC compiled.
"""

import json
import re
import shutil
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest

from harness import Backend, ToolError, build, call, draw_inputs, normal, succeed

RUNNER = shutil.which("atlas-run-standin")
STAND_IN = Path(RUNNER or "build/bin/atlas-run-standin").parents[1] / "test" / "StandIn"
on_stand_in = pytest.mark.skipif(not RUNNER, reason="the stand-in for libcuda is only in a build tree")

NO_GPU = {"ATLAS_CUDA_DRIVER": "absent.so"}
NO_NVRTC = {"ATLAS_NVRTC": "absent.so"}
REAL_NVRTC = {"ATLAS_NVRTC": ""}
HOST_NVRTC = {"ATLAS_NVRTC": str(STAND_IN / "libnvrtc.so.13")}
DRY_RUN = {"ATLAS_STANDIN_DRY_RUN": "1"}

ONE_EXP = build("(float[8] x) => (float[8] y) { y = Exp(x) }")
SOFTMAX = build("(float[batch,40] x) => (float[batch,40] y) { t = Tanh(x) y = Softmax(t) }")
MATMUL = build("(float16[4096,256] a, float16[256,2048] b) => (float16[4096,2048] y) { y = MatMul(a, b) }")
ATTENTION = build("""(float16[64,512,64] q, float16[64,64,512] k, float16[64,512,64] v) => (float16[64,512,64] y) {
    s = MatMul(q, k) p = Softmax(s) y = MatMul(p, v) }""")
CHAIN = build(
    "(float16[1,512] x) => (float16[1,512] y) { a = MatMul(x, u) b = Relu(a) y = MatMul(b, w) }",
    u=normal(512, 512, scale=0.05, dtype=np.float16),
    w=normal(512, 512, scale=0.05, dtype=np.float16),
)
CLUSTERS_OF_16 = "--schedule=row_chain:cluster=16"


def cards(*capabilities, **settings):
    """The environment in which the tools see these cards."""
    return {
        "ATLAS_CUDA_DRIVER": str(STAND_IN / "libcuda.so.1"),
        "ATLAS_STANDIN_CAPABILITY": ",".join(map(str, capabilities)),
        **{f"ATLAS_STANDIN_{name.upper()}": str(value) for name, value in settings.items()},
    }


def save(folder, model):
    onnx.save(model, folder / "model.onnx")
    return folder / "model.onnx"


def compile_model(folder, model, *flags, env):
    """The artifact's path, and its GPU targets."""
    path = folder / "model.atlas"
    summary = json.loads(succeed("atlas-compile", save(folder, model), "-o", path, "--json", *flags, env=env))
    return path, [variant["target"] for variant in summary["variants"] if not variant["target"].startswith("cpu")]


def dry_run(path, env, device="cuda"):
    return call(RUNNER, path, "--device", device, "--bench", "--json", env=NO_NVRTC | DRY_RUN | env)


def chosen(result):
    """The variant that ran, and whether it was compiled on load."""
    assert result.returncode == 0, result.stderr
    report = json.loads(result.stdout)
    return report["variant"], report["jit"]


def launches(result):
    """Each distinct card and number of blocks in a dry run."""
    return {(card, int(blocks)) for card, blocks in re.findall(r"stand-in: (\S+) launches (\d+)", result.stderr)}


def setenv(monkeypatch, env):
    for name, value in env.items():
        monkeypatch.setenv(name, value)


def run_session(folder, model, env, **options):
    """Runs a session once, in a process of its own. Returns the process, and the artifacts that it compiled."""
    program = f"""import sys, numpy, atlas
session = atlas.Session(sys.argv[1], cache=sys.argv[2], **{options!r})
session.run(None, {{x.name: numpy.zeros(x.shape, x.dtype) for x in session.get_inputs()}})"""
    result = call(sys.executable, "-c", program, save(folder, model), folder / "cache", env=DRY_RUN | env)
    return result, list((folder / "cache").glob("*.atlas"))


@pytest.fixture(scope="module")
def default_artifact(tmp_path_factory):
    """From a machine with no GPU."""
    path, targets = compile_model(tmp_path_factory.mktemp("default"), MATMUL, env=NO_GPU)
    assert targets == ["sm_90", "sm_80", "compute_75"]
    return path


# Any card from Turing on, with the driver alone


@on_stand_in
@pytest.mark.parametrize(
    ("card", "variant", "jit"),
    [(75, "compute_75", True), (86, "sm_80", False), (90, "sm_90", False), (100, "sm_80", True), (120, "sm_80", True)],
)
def test_default_artifact_needs_no_nvrtc(default_artifact, card, variant, jit):
    assert chosen(dry_run(default_artifact, cards(card))) == (variant, jit)


@on_stand_in
@pytest.mark.parametrize(
    ("local", "targets"),
    [(75, ["sm_75"]), (87, ["sm_86", "compute_75"]), (90, ["sm_90", "compute_75"]), (121, ["sm_120", "compute_75"])],
)
def test_artifact_from_one_card_loads_on_the_others(tmp_path, local, targets):
    path, compiled = compile_model(tmp_path, MATMUL, "--target=cuda", env=cards(local))
    assert compiled == targets
    assert chosen(dry_run(path, cards(local))) == (targets[0], False)
    for other in (75, 80, 100, 130):
        assert chosen(dry_run(path, cards(other)))[0] in targets


@on_stand_in
def test_code_that_the_driver_compiles_is_right(tmp_path, monkeypatch):
    setenv(monkeypatch, cards(90) | HOST_NVRTC)
    artifact = Backend("stand_in", "cuda", "cuda", tmp_path, RUNNER).compile(SOFTMAX, "--dim batch=1:8")
    for card in (75, 100):
        setenv(monkeypatch, cards(card) | NO_NVRTC)
        artifact.check(draw_inputs(SOFTMAX, batch=5), tolerance=1e-4)


@pytest.mark.backends("cuda")
@pytest.mark.parametrize("precision", ["fp32", "tf32", "fp16", "bf16"])
@pytest.mark.parametrize("target", ["compute_75", "sm_80"])
def test_ptx_is_right_on_a_gpu(backend, monkeypatch, target, precision):
    model = build(
        """(float[2,16,12,12] x) => (float[2,144,64] y) {
            c = Conv<pads=[1,1,1,1]>(x, f) r = Relu(c) shape = Constant<value_ints=[2,64,144]>() k = Reshape(r, shape)
            t = Transpose<perm=[0,2,1]>(k) n = LayerNormalization(t, gain) q = MatMul(n, w)
            s = MatMul(q, k) p = Softmax(s) y = MatMul(p, t) }""",
        f=normal(64, 16, 3, 3, scale=0.08),
        gain=1 + normal(64, scale=0.1),
        w=normal(64, 64, scale=0.02),
    )
    artifact = Backend(target, target, "cuda", backend.folder).compile(model, f"--precision {precision}")
    setenv(monkeypatch, NO_NVRTC)
    artifact.check(draw_inputs(model))


def test_custom_op_for_later_cards_costs_only_a_warning(tmp_path):
    (tmp_path / "total.cu").write_text(
        """// atlas.name: Neg
        // atlas.signature: int32[n] -> int32[n]
        // atlas.grid: 1
        // atlas.threads: 32
        __global__ void Neg(const int *x, int *y, int n) { y[threadIdx.x] = __reduce_add_sync(~0u, x[threadIdx.x]); }
        """.replace("\n        ", "\n")
    )
    source = save(tmp_path, build("(int32[32] x) => (int32[32] y) { y = Neg(x) }"))
    flags = ["--target=cuda", f"--custom-op={tmp_path / 'total.cu'}", "-o", tmp_path / "model.atlas"]
    result = call("atlas-compile", source, *flags, env=NO_GPU)
    assert result.returncode == 0, result.stderr
    assert re.search("warning: the artifact will not run on every GPU.*__reduce_add_sync", result.stderr, re.DOTALL)


# Fewer multiprocessors, and smaller clusters


@on_stand_in
@pytest.mark.parametrize("model", [MATMUL, ATTENTION], ids=["matmul", "attention"])
def test_persistent_grid_follows_the_card(tmp_path, model):
    path, _ = compile_model(tmp_path, model, "--target=sm_90", env=NO_GPU)
    ((_, blocks),) = launches(dry_run(path, cards(90, multiprocessors=132)))
    assert blocks % 132 == 0
    for count in (114, 16):
        assert launches(dry_run(path, cards(90, multiprocessors=count))) == {("cuda:0", blocks // 132 * count)}


@on_stand_in
@pytest.mark.parametrize(("local", "variant"), [(NO_GPU, "sm_80"), (cards(90), "compute_75")], ids=["none", "h100"])
def test_card_that_refuses_large_clusters_runs_other_code(tmp_path, local, variant):
    path, _ = compile_model(tmp_path, CHAIN, "--target=cuda", CLUSTERS_OF_16, env=local)
    assert chosen(dry_run(path, cards(90))) == ("sm_90", False)
    result = dry_run(path, cards(90, max_cluster=8))
    assert chosen(result) == (variant, True)
    assert "refuses its clusters of 16" in result.stderr


@on_stand_in
@pytest.mark.parametrize("tuning", [[], ["--tune", "--tune-seconds=0.1"]], ids=["plain", "tuned"])
def test_session_on_a_card_that_refuses_large_clusters(tmp_path, tuning):
    result, _ = run_session(tmp_path, CHAIN, cards(90, max_cluster=8), device="cuda", flags=[CLUSTERS_OF_16, *tuning])
    assert result.returncode == 0, result.stderr
    assert "cuda:0 runs 'sm_80'" in result.stderr
    assert launches(result)


# Two unlike cards


@on_stand_in
def test_session_compiles_for_its_own_card_alone(tmp_path):
    machine, known = cards(90, 75), set()
    for device, variant in (("cuda:0", "sm_90"), ("cuda:1", "sm_75")):
        result, artifacts = run_session(tmp_path, MATMUL, machine, device=device)
        assert result.returncode == 0, result.stderr
        assert {card for card, _ in launches(result)} == {device}
        (artifact,) = set(artifacts) - known
        known.add(artifact)
        assert chosen(dry_run(artifact, machine, device)) == (variant, False)
        assert b"compute_75" not in artifact.read_bytes()


@on_stand_in
def test_onnxruntime_follows_the_device_id(tmp_path):
    program = """import sys, numpy, atlas.onnxruntime as ort
def providers(**options): return [("CUDAExecutionProvider", options), "CPUExecutionProvider"]
session = ort.InferenceSession(sys.argv[1], providers=providers(device_id=1))
x = numpy.ones((2, 40), "float32")
value = ort.OrtValue.from_dlpack(ort.OrtValue.ortvalue_from_numpy(x, "cuda", 1))
assert value.__dlpack_device__() == (2, 1) and (value.numpy() == x).all()
binding = session.io_binding()
binding.bind_ortvalue_input("x", value)
binding.bind_output("y", "cuda", 1)
session.run_with_iobinding(binding)
assert binding.get_outputs()[0].__dlpack_device__() == (2, 1)
absent = ort.InferenceSession(sys.argv[1], providers=providers(device_id=2))
print(ort.get_device(), len(session.get_providers()), *absent.get_providers())"""
    env = DRY_RUN | cards(90, 75) | {"ATLAS_CACHE_DIR": str(tmp_path / "cache")}
    result = call(sys.executable, "-c", program, save(tmp_path, SOFTMAX), env=env)
    assert result.stdout.split() == ["GPU", "2", "CPUExecutionProvider"], result.stderr
    assert {card for card, _ in launches(result)} == {"cuda:1"}
    assert "running on the CPU" in result.stderr


@on_stand_in
def test_sessions_on_like_cards_share_one_compile(tmp_path):
    for device in ("cuda:1", "cuda:2"):
        result, artifacts = run_session(tmp_path, MATMUL, cards(90, 75, 75), device=device)
        assert {card for card, _ in launches(result)} == {device}
        assert len(artifacts) == 1


@on_stand_in
def test_session_on_both_cards_has_cubins_for_each(tmp_path):
    machine = cards(75, 90)
    result, (artifact,) = run_session(tmp_path, CHAIN, machine, device="cuda:0,cuda:1", pipeline_parallel=2)
    assert result.returncode == 0, result.stderr
    assert chosen(dry_run(artifact, machine, "cuda:0,cuda:1")) == ("sm_75,sm_90", False)


@on_stand_in
def test_unlike_cards_share_a_batch(tmp_path, monkeypatch):
    setenv(monkeypatch, cards(75, 86) | HOST_NVRTC)
    both = Backend("stand_in", "cuda_native", "cuda:0,cuda:1", tmp_path, RUNNER)
    artifact = both.compile(SOFTMAX, "--dim batch=1:8 --device cuda:0,cuda:1")
    assert [variant["target"] for variant in artifact.summary["variants"]] == ["sm_86", "sm_75"]
    setenv(monkeypatch, NO_NVRTC)
    artifact.check(draw_inputs(SOFTMAX, batch=8), tolerance=1e-4)


@on_stand_in
@pytest.mark.parametrize("flags", ["--compare", "--tune --tune-seconds=0.1 -o model.atlas"])
def test_tuning_and_comparing_use_the_card_named(tmp_path, monkeypatch, flags):
    monkeypatch.chdir(tmp_path)
    words = [save(tmp_path, SOFTMAX), "--dim=batch=8", "--target=cuda_native", "--device=cuda:1", "--json"]
    result = call("atlas-compile", *words, *flags.split(), env=cards(90, 75) | DRY_RUN)
    assert {card for card, _ in launches(result)} == {"cuda:1"}
    assert json.loads(result.stdout)["target"] == "sm_75"


# Cards of one capability


def device_files(folder, *flags, env):
    """The device file behind each variant."""
    summary = succeed("atlas-compile", save(folder, ONE_EXP), "-o", folder / "model.atlas", "--json", *flags, env=env)
    return [variant["card"] for variant in json.loads(summary)["variants"]]


@on_stand_in
@pytest.mark.parametrize(
    ("capability", "name", "file"),
    [
        (90, "NVIDIA H200", "h200"),
        (90, "NVIDIA GH200 480GB", "h100"),
        (89, "NVIDIA L4", "l4"),
        (89, "NVIDIA L4-24Q", "l4"),
        (89, "NVIDIA L40S", "rtx4090"),
        (80, "NVIDIA L4", "a100"),
    ],
)
def test_a_card_gets_its_own_file_or_the_default_for_its_capability(tmp_path, capability, name, file):
    assert device_files(tmp_path, "--target=cuda_native", env=cards(capability, name=name)) == [file]


@on_stand_in
def test_two_cards_of_one_target_share_the_variant_of_the_first(tmp_path):
    machine = cards(90, 90, name="NVIDIA H100,NVIDIA H200")
    assert device_files(tmp_path, "--target=cuda_native", "--device=cuda:1,cuda:0", env=machine) == ["h200"]


@pytest.mark.parametrize("targets", ["h200,sm_90", "sm_90,h200"])
def test_a_named_card_takes_the_place_of_its_target(tmp_path, targets):
    assert device_files(tmp_path, "--target", targets, env=NO_GPU) == ["h200"]


@on_stand_in
def test_the_cache_tells_cards_apart(tmp_path):
    for names in ("NVIDIA H100,NVIDIA L4", "NVIDIA H200,NVIDIA L4", "NVIDIA H200,NVIDIA L40S"):
        result, artifacts = run_session(tmp_path, ONE_EXP, cards(90, 89, name=names), device="cuda:0")
        assert result.returncode == 0, result.stderr
    assert len(artifacts) == 2


@on_stand_in
def test_the_key_of_a_rank_has_every_card_that_it_compiles_for():
    """Loading would need NCCL, so this stops at the cache."""
    program = """import atlas
atlas._cache.load = lambda job, device, machine, folder: exit(repr(machine))
atlas.Session(b"model", "ranks")"""
    key = call(sys.executable, "-c", program, env=cards(90, 89, name="NVIDIA H200,NVIDIA L40S")).stderr
    assert "NVIDIA H200" in key and "NVIDIA L40S" in key and "Traceback" not in key


# Old drivers

TOO_OLD = "needs a driver for CUDA 13.0 (release 580) or later: update the driver, or install NVRTC 12"


@on_stand_in
@pytest.mark.parametrize("nvrtc", [NO_NVRTC, REAL_NVRTC], ids=["without_nvrtc", "with_nvrtc_13"])
@pytest.mark.parametrize("card", [75, 90])
def test_old_driver_is_named(default_artifact, card, nvrtc):
    result = dry_run(default_artifact, cards(card, version=12080) | nvrtc)
    assert result.returncode == 1
    assert "with a driver for CUDA 12.8" in result.stderr
    assert result.stderr.count(TOO_OLD) == 1


@on_stand_in
def test_old_driver_is_named_for_an_artifact_of_format_1():
    stored = Path(__file__).parents[1] / "Runtime" / "artifacts" / "compiled1.atlas"
    assert chosen(dry_run(stored, cards(90, version=13000))) == ("sm_90", False)
    assert TOO_OLD in dry_run(stored, cards(90, version=12080)).stderr


@on_stand_in
def test_old_driver_runs_source_with_an_older_nvrtc(tmp_path, monkeypatch):
    artifact = Backend("stand_in", "sm_80", "cuda", tmp_path, RUNNER).compile(SOFTMAX, "--dim batch=8")
    inputs = draw_inputs(SOFTMAX, batch=8)
    setenv(monkeypatch, cards(80, version=12030) | HOST_NVRTC)
    artifact.check(inputs, tolerance=1e-4)
    setenv(monkeypatch, cards(80, version=12020))
    with pytest.raises(ToolError, match=r"serves CUDA 12\.2, and is too old"):
        artifact.run(inputs)
