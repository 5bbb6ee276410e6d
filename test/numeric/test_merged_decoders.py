"""Decoders as Optimum merges them: one branch starts the caches, and the other extends them."""

import numpy as np
import pytest

import atlas
from harness import TOLERANCES, assert_close, build, graph_inputs, ints, normal, reference

pytestmark = [pytest.mark.usefixtures("model_cache"), pytest.mark.backends("cpu", "cuda")]

HEADS, WIDTH, WORDS = 2, 8, 11
CACHES = ("own_keys", "own_values", "heard_keys", "heard_values")


def heads(result, source, weight):
    return f"""{result}_p = MatMul({source}, {weight}) {result}_r = Reshape({result}_p, split)
        {result} = Transpose<perm=[0,2,1,3]>({result}_r)"""


def attend(result, source, keys, values):
    return f"""{heads(result + "_q", source, "wq")} {result}_k = Transpose<perm=[0,1,3,2]>({keys})
        {result}_s = MatMul({result}_q, {result}_k) {result}_w = Softmax({result}_s) {result}_v = MatMul({result}_w, {values})
        {result}_t = Transpose<perm=[0,2,1,3]>({result}_v) {result}_m = Reshape({result}_t, merged)
        {result} = Add({source}, {result}_m)"""


def branch(uses_cache):
    """With the cache, the keys and values of the encoder's states come back as constants with no elements."""
    start = "start = Shape<start=2, end=3>(own_keys)" if uses_cache else "start = Identity(zero)"
    nodes = f"""{start} count = Shape<start=1>(ids) end = Add(start, count) places = Slice(positions, start, end)
        words = Gather(table, ids) x = Add(words, places) {heads("k", "x", "wk")} {heads("v", "x", "wv")}"""
    if uses_cache:
        nodes += f"""a = Concat<axis=2>(own_keys, k) b = Concat<axis=2>(own_values, v)
            c = Identity(nothing) d = Identity(nothing)
            {attend("h", "x", "a", "b")} {attend("g", "h", "heard_keys", "heard_values")}"""
    else:
        nodes += f"""a = Identity(k) b = Identity(v) {heads("c", "states", "wk")} {heads("d", "states", "wv")}
            {attend("h", "x", "a", "b")} {attend("g", "h", "c", "d")}"""
    return f"body () => (float[] z, float[] a, float[] b, float[] c, float[] d) {{ {nodes} z = MatMul(g, head) }}"


def decoder():
    caches = [f"float[batch,{HEADS},{'past' if 'own' in name else 'heard'},4] {name}" for name in CACHES]
    outputs = ["logits", *(f"next_{name}" for name in CACHES)]
    return build(
        f"""(int64[batch,seq] ids, float[batch,frames,{WIDTH}] states, {", ".join(caches)}, bool[1] use_cache)
            => ({", ".join(f"float[] {name}" for name in outputs)}) {{
            {", ".join(outputs)} = If(use_cache) <then_branch = {branch(True)}, else_branch = {branch(False)}> }}""",
        table=normal(WORDS, WIDTH),
        positions=normal(16, WIDTH),
        head=normal(WIDTH, WORDS),
        **{name: normal(WIDTH, WIDTH, scale=0.3) for name in ("wq", "wk", "wv")},
        zero=ints(0),
        split=ints(0, 0, HEADS, 4),
        merged=ints(0, 0, WIDTH),
        nothing=normal(0, HEADS, 1, 4),
    )


def test_a_generation_with_no_options(backend):
    """The first call has a cache that is empty, or that holds one step of zeros."""
    model = decoder()
    session = atlas.Session(model, backend.device, precision="fp32")
    for batch, dummy in ((1, 0), (2, 1)):
        feed = {"ids": np.tile(ints(3, 1, 4), (batch, 1)), "states": normal(batch, 5, WIDTH)}
        feed |= {name: np.zeros((batch, HEADS, dummy, 4), np.float32) for name in CACHES}
        for step in range(4):
            feed["use_cache"] = np.array([step > 0])
            outputs = session.run(None, feed)
            expected = reference(model, [feed[value.name] for value in graph_inputs(model)])
            for actual, wanted in zip(outputs, expected, strict=True):
                assert_close(actual, wanted, TOLERANCES["fp32"])
            feed |= dict(zip(CACHES[:2] if step else CACHES, outputs[1:]))
            feed["ids"] = outputs[0][:, -1:].argmax(-1)
    assert len(session.specializations) <= 1
