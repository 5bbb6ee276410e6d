"""Stored tuning files still find their fusions. The release that wrote format 1 computed that format's keys."""

import json
import re
import subprocess
from pathlib import Path

import pytest


def wgmma(**fields):
    zeros = dict.fromkeys(["batch_axes", "halo", "halo_taps", "ping_pong", "triangle"], 0)
    fields = zeros | {"blocks_per_sm": 1, "multicast": 1, "split_k": 1, "step_bytes": 128} | fields
    return "wgmma:" + ",".join(f"{name}={value}" for name, value in sorted(fields.items()))


# The file, the number of its entries that are the graph's, and their schedules in today's words.
STORED = {
    "bert_b1": (
        "bert_b1",
        7,
        {
            "reduction:cached_vectors=1,column_major=0,rows_per_block=1,threads_per_row=96,vector=8",
            "reduction:cached_vectors=2,column_major=0,rows_per_block=2,threads_per_row=64,vector=8",
            "attention_wgmma:blocks_per_sm=3,cluster=0,keys=128,overlap=0,persistent=0,ping_pong=0,query_stages=1,"
            "rows=64,section=0,split_kv=1,stages=1",
            wgmma(tile_m=64, tile_n=32, warp_groups=1, stages=12, staging_buffers=0, vector=8),
            wgmma(tile_m=64, tile_n=64, warp_groups=1, stages=12, staging_buffers=0, vector=8, multicast=2),
            wgmma(tile_m=128, tile_n=32, warp_groups=2, stages=10, staging_buffers=0, vector=2, split_k=4),
        },
    ),
    # Row chains.
    "mlp_b1": ("merged", 1, {"row_chain:cluster=16,replicated_kib=8,rows=1,warps=16"}),
    "small_transformer": (
        "merged",
        3,
        {
            "row_chain:cluster=4,replicated_kib=8,rows=16,warps=4",
            "row_chain:cluster=4,replicated_kib=8,rows=16,warps=16",
            "row_chain:cluster=8,replicated_kib=8,rows=16,warps=8",
        },
    ),
    # Independent convolutions in one launch.
    "fpn_b1": (
        "merged",
        1,
        {wgmma(tile_m=256, tile_n=128, warp_groups=2, stages=4, staging_buffers=2, vector=2, multicast=2)},
    ),
    # Symmetric results.
    "newton_schulz": (
        "merged",
        3,
        {wgmma(tile_m=64, tile_n=96, warp_groups=1, stages=10, staging_buffers=2, vector=2, triangle=1)},
    ),
    # Norms in their matmuls' launches.
    "llama_decode": ("merged", 4, {"skinny:threads=256,tile_m=1,tile_n=2,vector=8"}),
}


def plan(model, tuning):
    command = ["atlas-compile", model, "--target", "sm_90", "--quiet", "--emit", "plan", "--tuning", tuning]
    return subprocess.run(command, capture_output=True, text=True, check=True)


@pytest.mark.parametrize(("graph", "version"), [*((graph, 1) for graph in STORED), ("bert_b1", 2)])
def test_every_entry_applies(model_of, tmp_path, graph, version):
    stem, count, schedules = STORED[graph]
    model, stored = model_of(graph), Path(__file__).with_name(f"{stem}.format{version}.tuning")
    result = plan(model, stored)
    assert "tuned schedule" not in result.stderr
    assert schedules <= set(re.findall(r"schedule +(\S+)", result.stdout))

    # A schedule may be the default too. One that fits nothing gets a warning, which shows that its key was found.
    contents = json.loads(stored.read_text())
    for number, entry in enumerate(contents["entries"]):
        entry["schedule"] = f"loop:threads={number}"
    (tmp_path / "unfit.tuning").write_text(json.dumps(contents))
    warnings = plan(model, tmp_path / "unfit.tuning").stderr
    assert len(set(re.findall(r"the tuned schedule '(.*?)'", warnings))) == count
