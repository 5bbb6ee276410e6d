"""Ctrl-C, fork and a shortage of host memory. Each script has a process of its own, as it may crash or hang."""

import signal
import subprocess
import sys
import textwrap
import time

import numpy as np
import pytest

import atlas
from harness import TIMEOUT_S, build

pytestmark = pytest.mark.usefixtures("model_cache")

# Adds `step` to `total` until that reaches 10, so for ever if it is 0.
COUNTER = """(float step, float total) => (float y, float next) {
    yes = Constant<value=bool {1}>()
    next = Loop("", yes, total)<body = body(int64 i, bool on, float sum) => (bool more, float added) {
        limit = Constant<value=float {10}>() added = Add(sum, step) more = Less(added, limit) }>
    y = Identity(next) }"""
NEGATION = "(float[batch,4] x) => (float[batch,4] y) { y = Neg(x) }"

PRELUDE = """
import os, resource, signal, sys, threading, time
import numpy as np, atlas

def interrupt(call, *arguments, **options):
    signal.signal(signal.SIGINT, signal.default_int_handler)
    threading.Timer(0.3, os.kill, (os.getpid(), signal.SIGINT)).start()
    try:
        call(*arguments, **options)
    except KeyboardInterrupt:
        print("interrupted")

def attempt(call, *arguments):
    try:
        print(call(*arguments)[0], flush=True)
    except atlas.Error as error:
        print(error.code, flush=True)

def in_child(body):
    if os.fork() == 0:
        signal.alarm(20)
        body()
        sys.exit()
    assert os.wait()[1] == 0
"""


def run_script(script, *arguments):
    """The lines that it prints."""
    command = [sys.executable, "-W", "ignore", "-c", PRELUDE + textwrap.dedent(script), *map(str, arguments)]
    result = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert (result.returncode, result.stderr) == (0, "")
    return result.stdout.splitlines()


@pytest.mark.backends("cpu", "cuda")
def test_ctrl_c_ends_an_endless_loop(backend):
    script = """
        session = atlas.Session(*sys.argv[1:])
        feed = {"step": np.array(4, "f"), "total": np.array(0, "f")}
        endless = feed | {"step": np.array(0, "f")}
        for call in ((session.run, None), (session.run, None), (session.benchmark,)):
            interrupt(*call, endless)
            attempt(session.run, None, feed)
    """
    assert run_script(script, backend.compile(build(COUNTER)).path, backend.device) == ["interrupted", "12.0"] * 3


@pytest.mark.backends("cpu", "cuda")
def test_ctrl_c_leaves_the_state_as_it_was(backend):
    script = """
        session = atlas.Session(*sys.argv[1:])
        attempt(session.run, None, {"step": 4})
        interrupt(session.run, None, {"step": -4})
        attempt(session.run, None, {"step": 1})
    """
    artifact = backend.compile(build(COUNTER), "--state total=next")
    assert run_script(script, artifact.path, backend.device) == ["12.0", "interrupted", "13.0"]


@pytest.mark.backends("cpu")
def test_a_signal_that_raises_nothing_lets_the_run_go_on(backend):
    script = """
        session, ticks = atlas.Session(sys.argv[1], "cpu"), []
        def tick(*_):
            ticks.append(session.run(None, {"step": 4, "total": 0})[0])
            if len(ticks) == 3:
                signal.setitimer(signal.ITIMER_REAL, 0)
                raise TimeoutError
        signal.signal(signal.SIGALRM, tick)
        signal.setitimer(signal.ITIMER_REAL, 0.2, 0.2)
        try:
            session.run(None, {"step": 0, "total": 0})
        except TimeoutError:
            print(*ticks)
    """
    assert run_script(script, backend.compile(build(COUNTER)).path) == ["12.0 12.0 12.0"]


@pytest.mark.backends("cpu")
def test_ctrl_c_ends_the_wait_for_a_batch(backend):
    script = """
        batcher = atlas.Batcher(atlas.Session(sys.argv[1], "cpu"), max_rows=2, max_delay=3000)
        interrupt(batcher.run, None, {"x": np.ones((1, 4), "f")})
        print(batcher.run(None, {"x": np.ones((2, 4), "f")})[0].sum(), batcher.counters()["requests"])
    """
    assert run_script(script, backend.compile(build(NEGATION), "--dim batch=1:8").path) == ["interrupted", "-8.0 1"]


@pytest.mark.backends("cpu")
def test_ctrl_c_ends_a_tiled_run(backend):
    """Its tiles are a pixel apart, so there are millions."""
    script = """
        session, tiling = atlas.Session(sys.argv[1], "cpu", threads=1), atlas.Tiling(overlap=0.999)
        interrupt(session.run, None, {"x": np.ones((1, 1, 4096, 4096), "f")}, tiling=tiling)
        print(session.run(None, {"x": np.ones((1, 1, 128, 128), "f")})[0].sum())
    """
    artifact = backend.compile(build("(float[1,1,128,128] x) => (float[1,1,128,128] y) { y = Neg(x) }"))
    assert run_script(script, artifact.path) == ["interrupted", "-16384.0"]


@pytest.mark.backends("cpu", "cuda")
def test_ctrl_c_ends_the_tool(backend, tmp_path):
    np.save(tmp_path / "zero.npy", np.float32(0))
    command = ["atlas-run", backend.compile(build(COUNTER)).path, "--device", backend.device]
    command += ["--input", tmp_path / "zero.npy"] * 2 + ["--output-dir", tmp_path / "out"]
    with subprocess.Popen(command, preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)) as process:
        time.sleep(1)
        assert process.poll() is None
        process.send_signal(signal.SIGINT)
        try:
            assert process.wait(TIMEOUT_S) != 0
        finally:
            process.kill()
    assert not (tmp_path / "out").exists()


@pytest.mark.backends("cpu")
@pytest.mark.parametrize(
    ("flags", "feed", "outcome"), [("", '{"total": 0}', "12.0"), ("--state total=next", "{}", "invalid_argument")]
)
def test_a_child_does_not_wait_for_its_parents_run(backend, flags, feed, outcome):
    """State that a run was changing is of no use, but a new session's is."""
    script = f"""
        session, feed = atlas.Session(sys.argv[1], "cpu", threads=2), {feed}
        threading.Thread(target=session.run, args=(None, feed | {{"step": 0}}), daemon=True).start()
        time.sleep(0.5)
        in_child(lambda: [attempt(each.run, None, feed | {{"step": 4}}) for each in (session, session.fork())])
    """
    assert run_script(script, backend.compile(build(COUNTER), flags).path) == [outcome, "12.0"]


@pytest.mark.backends("cpu")
def test_a_child_does_not_wait_for_a_busy_batcher(backend):
    script = """
        session, feed = atlas.Session(sys.argv[1], "cpu"), {"x": np.ones((1, 4), "f")}
        batcher = atlas.Batcher(session, max_delay=0)
        def serve():
            while True:
                batcher.run(None, feed)
                session.fork().run(None, feed)
        for _ in range(3):
            threading.Thread(target=serve, daemon=True).start()
        for _ in range(10):
            in_child(lambda: [attempt(each.run, None, feed) for each in (batcher, atlas.Batcher(session), session)])
    """
    lines = run_script(script, backend.compile(build(NEGATION), "--dim batch=1:8").path)
    assert lines == ["invalid_argument", "[[-1. -1. -1. -1.]]", "[[-1. -1. -1. -1.]]"] * 10


@pytest.mark.backends("cpu")
def test_python_exits_while_daemon_threads_run(backend):
    """Some are in the runtime, and some in the Python code that the native module calls to convert a list."""
    script = """
        session = atlas.Session(sys.argv[1], "cpu", threads=1)
        def serve(x):
            while True:
                session.run(None, {"x": x})
        class Slow(list):
            def __array__(self, *_, **__):
                time.sleep(0.001)
                return np.ones((1, 4))
        for x in (np.ones((1, 4), "f"), Slow()) * 2:
            threading.Thread(target=serve, args=(x,), daemon=True).start()
        class Lingers:
            def __del__(self, sleep=time.sleep):
                sleep(0.2)
        sys.lingers = Lingers()
        time.sleep(0.2)
    """
    assert run_script(script, backend.compile(build(NEGATION), "--dim batch=1:8").path) == []


@pytest.mark.backends("cuda")
def test_a_child_cannot_use_its_parents_gpu(backend):
    script = """
        sessions, feed = [atlas.Session(sys.argv[1], "cuda")], {"x": np.ones((1, 4), "f")}
        sessions.append(atlas.Batcher(sessions[0]))
        attempt(sessions[0].run, None, feed)
        def use():
            while sessions:
                attempt(sessions.pop().run, None, feed)
            attempt(atlas.Session, sys.argv[1], "cuda")
            print(atlas.Session(sys.argv[1]).device)
        in_child(use)
        attempt(sessions[1].run, None, feed)
    """
    artifact = backend.compile(build(NEGATION), f"--dim batch=1:8 --target {backend.target},cpu_native")
    result = "[[-1. -1. -1. -1.]]"
    assert run_script(script, artifact.path) == [result, "invalid_argument", *["unavailable"] * 2, "cpu", result]


@pytest.mark.backends("cpu")
def test_running_out_of_host_memory_is_an_error(backend):
    """With 64 MiB to spare, where an input with gaps or an output takes 256."""
    script = """
        session = atlas.Session(sys.argv[1], "cpu", threads=1)
        batcher, graph, rows = atlas.Batcher(session), atlas.GraphBuilder(), 1 << 24
        dense, gapped = np.zeros((rows, 4), "f"), np.broadcast_to(np.float32(1), (rows, 4))
        session.run(None, {"x": dense})
        used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
        resource.setrlimit(resource.RLIMIT_AS, (used + (64 << 20),) * 2)
        for x in (dense, gapped, [range(1 << 25)]):
            attempt(session.run, None, {"x": x})
            attempt(batcher.run, None, {"x": x})
        attempt(atlas.Session, memoryview(dense), "cpu")
        attempt(graph.constant, gapped)
        attempt(session.run, None, {"x": gapped[:1]})
    """
    artifact = backend.compile(build(NEGATION), f"--dim batch=1:{1 << 24}")
    assert run_script(script, artifact.path) == [*["out_of_memory"] * 8, "[[-1. -1. -1. -1.]]"]


@pytest.mark.parametrize(
    "fate", ["kill -KILL $$", 'ulimit -v 170000; exec atlas-compile "$@"'], ids=["killed", "refused"]
)
def test_a_compiler_that_is_short_of_memory_says_so(fate, tmp_path, monkeypatch):
    """The kernel kills a process when the machine has no memory left. The weights take 64 MiB."""
    compiler = tmp_path / "limited-compile"
    compiler.write_text(f"#!/bin/sh\n{fate}\n")
    compiler.chmod(0o755)
    monkeypatch.setattr(atlas._install, "compiler", lambda: compiler)
    model = build("(float[1,4096] x) => (float[1,4096] y) { y = MatMul(x, w) }", w=np.zeros((4096, 4096), "f"))
    with pytest.raises(atlas.Error, match="memory") as caught:
        atlas.compile(model, tmp_path / "model.atlas", target="cpu_native")
    assert caught.value.code == "out_of_memory"
    assert not (tmp_path / "model.atlas").exists()
