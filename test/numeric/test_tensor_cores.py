"""The tensor-core kernels on emulated cards: each family's main variants, and faults planted in their skeletons.

The cases are as small as their schedules allow, on sizes that divide no tile. Most of a case's time goes to the host's
compiler, so it has one kernel where it can.
"""

import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest

from harness import build, draw_inputs, normal
from test_attention import attention, causal
from test_contractions import Problems, signs
from test_quantized import UINT4, codes, scales
from test_recurrence import bare_layer
from test_row_chains import classifier, feed_forward

KERNEL_SOURCES = Path(__file__).parents[2] / "lib"


@dataclass
class Case:
    """A model, of which some kernel must get `schedule`: a family, with some of its parameters.

    `make` returns the model, or else Problems, whose results must be exact. An `unforced` schedule must be the
    compiler's own choice.
    """

    card: str
    schedule: str
    make: Callable
    flags: str = ""
    kernels: int = 1
    unforced: bool = False

    def compile(self, backend):
        """Returns a function that runs the model and compares its results."""
        made = self.make()
        is_exact = isinstance(made, Problems)
        model = made.model() if is_exact else made
        artifact = backend.compile(model, self.flags if self.unforced else f"{self.flags} --schedule {self.schedule}")
        schedules = artifact.schedules()
        assert any(matches(schedule, self.schedule) for schedule in schedules), schedules
        assert artifact.summary["kernels"] == self.kernels
        inputs = draw_inputs(model)
        if is_exact:
            inputs = [signs(*values.shape).astype(values.dtype) for values in inputs]
        return lambda: artifact.check(inputs, tolerance=0 if is_exact else None)


def matches(schedule, wanted):
    """A schedule may leave out the parameters that are 0."""
    (family, *settings), (wanted_family, *wanted_settings) = (re.split("[:,]", text) for text in (schedule, wanted))
    values = dict(setting.split("=") for setting in settings)
    pairs = (setting.split("=") for setting in wanted_settings)
    return family == wanted_family and all(values.get(name, "0") == value for name, value in pairs)


def matmul(*sizes, element="float16", **options):
    return lambda: Problems(element).matmul(*sizes, **options)


def conv(*sizes, element="float16", **options):
    return lambda: Problems(element).conv(*sizes, **options)


def gram_matrix():
    problems = Problems()
    x = problems.tensor(2, 200, 72)
    problems.output(problems.node(f"MatMul({x}, {problems.node(f'Transpose<perm=[0,2,1]>({x})')})"))
    return problems


def concatenated_operand():
    problems = Problems()
    joined = problems.node(f"Concat<axis=1>({', '.join(problems.tensor(75, k) for k in (64, 128, 24))})")
    problems.output(problems.node(f"MatMul({joined}, {problems.tensor(216, 40, constant=True)})"))
    return problems


def independent_problems():
    return Problems().conv(1, 64, (13, 12), 96, (3, 3), pads=[1] * 4).conv(1, 64, (7, 5), 96, (3, 3), pads=[1] * 4)


def int8_matmul():
    return build("(int8[70,336] x) => (int32[70,40] y) { y = MatMulInteger(x, w) }", w=codes(np.int8, 336, 40))


def int4_weights():
    return build(
        "(float[3,288] x) => (float[3,19] y) { d = DequantizeLinear<axis=0, block_size=32>(w, s) y = MatMul(x, d) }",
        21,
        w=codes(UINT4, 288, 19),
        s=scales(9, 19),
    )


def causal_attention(batch, precision="fp16"):
    return lambda: attention(batch, 150, 270, 40, 24, precision, causal(150, 270, 100))


def chain(rows, precision):
    return lambda: classifier(rows, (90, 130, 70, 50), precision)


STRIDED = {"strides": [2, 1], "pads": [1, 0, 2, 1], "dilations": [1, 2]}
STRIDED_3D = {"strides": [2, 1, 3], "pads": [1, 0, 2, 0, 1, 1], "dilations": [1, 2, 1]}
DILATED = {"strides": [2, 1], "pads": [1, 5, 0, 2], "dilations": [1, 3]}

# fmt: off
CASES = {
    "wgmma": Case("sm_90", "wgmma:tile_m=64,tile_n=64,split_k=1,staging_buffers=0,vector=8", matmul(150, 160, 1096, residual=True)),
    "skinny_mma": Case("sm_90", "skinny_mma:tile_m=16,tile_n=64,warps_n=2,warps_k=2,stages=2,split_k=1", matmul(27, 100, 392, residual=True)),
    "skinny_mma_cluster": Case("sm_90", "skinny_mma:tile_m=8,tile_n=48,warps_k=4,stages=3,split_k=2,cluster=1", matmul(7, 101, 1096, element="bfloat16")),
    "skinny_mma_global": Case("sm_80", "skinny_mma:tile_m=32,tile_n=16,warps_k=4,stages=2,split_k=4,cluster=0", matmul(19, 40, 660, element="float", batch=(2,))),
    "wgmma_staged": Case("sm_90", "wgmma:tile_m=128,tile_n=80,staging_buffers=2", matmul(275, 200, 200)),
    "wgmma_one_small_tile": Case("sm_90", "wgmma:tile_m=256,tile_n=48,vector=1", matmul(45, 27, 72, outputs=2)),
    "wgmma_three_groups": Case("sm_90", "wgmma:warp_groups=3,tile_n=96", matmul(401, 200, 136, element="bfloat16")),
    "wgmma_tf32": Case("sm_90", "wgmma:split_k=1", matmul(70, 44, 100, element="float", batch=(2,))),
    "wgmma_transposed": Case("sm_90", "wgmma:tile_m=128,tile_n=128,staging_buffers=2", matmul(264, 200, 136, flip="ay", weights=False)),
    "wgmma_split_k": Case("sm_90", "wgmma:split_k=3,tile_n=96", matmul(130, 104, 520)),
    "wgmma_multicast": Case("sm_90", "wgmma:multicast=2,tile_m=64,tile_n=64", matmul(300, 160, 328)),
    "wgmma_ping_pong": Case("sm_90", "wgmma:ping_pong=1,tile_m=64,tile_n=32,multicast=1", matmul(1100, 264, 136)),
    "wgmma_im2col": Case("sm_90", "wgmma:tile_m=64,split_k=1", conv(3, 104, (9, 7), 40, (3, 2), **STRIDED)),
    "wgmma_im2col_3d": Case("sm_90", "wgmma:tile_m=64,split_k=2", conv(2, 72, (5, 6, 11), 40, (3, 2, 4), **STRIDED_3D)),
    "wgmma_uneven_rows_3d": Case("sm_90", "wgmma", conv(2, 64, (5, 7, 9), 40, (1, 1, 1), strides=[2, 2, 2])),
    "wgmma_steps_of_64": Case("sm_90", "wgmma:step_bytes=64,tile_m=128,tile_n=48,staging_buffers=2", matmul(275, 200, 88)),
    "wgmma_steps_of_32": Case("sm_90", "wgmma:step_bytes=32,halo=0,tile_m=64,tile_n=16,staging_buffers=2", conv(3, 48, (9, 7), 40, (3, 2), **STRIDED)),
    "wgmma_halo": Case("sm_90", "wgmma:halo=2,step_bytes=128,tile_m=128,tile_n=64,vector=8", conv(2, 128, (3, 4, 7), 64, (2, 3, 3), pads=[1] * 6)),
    "wgmma_halo_dilated": Case("sm_90", "wgmma:halo=9,step_bytes=64,tile_m=192,multicast=2", conv(3, 88, (9, 19), 72, (2, 4), **DILATED)),
    "wgmma_halo_one_small_tile": Case("sm_90", "wgmma:halo=4,step_bytes=32,tile_m=256", conv(2, 24, (30,), 3, (5,), element="float", channels_last="x")),
    "wgmma_triangle": Case("sm_90", "wgmma:triangle=1,tile_m=64,tile_n=80", gram_matrix),
    "wgmma_concatenated": Case("sm_90", "wgmma", concatenated_operand),
    "wgmma_grouped": Case("sm_90", "wgmma", independent_problems, unforced=True),

    "mma": Case("sm_80", "mma:tile_m=64,tile_n=64", matmul(131, 72, 328, residual=True)),
    "mma_transposed": Case("sm_80", "mma:tile_m=128,tile_n=64", matmul(200, 72, 136, flip="a", weights=False)),
    "mma_unaligned": Case("sm_80", "mma", matmul(37, 19, 45, element="bfloat16", batch=(2,), flip="ay")),
    "mma_tf32": Case("sm_80", "mma", matmul(40, 72, 136, element="float", weights=False)),
    "mma_int8": Case("sm_80", "mma", int8_matmul),
    "mma_convolution": Case("sm_80", "mma", conv(2, 40, (9, 7), 40, (3, 2), **STRIDED)),
    "mma_sm_75": Case("sm_75", "mma", matmul(131, 72, 200)),

    "fma_f64": Case("sm_90", "fma:tile_m=64,tile_n=32", matmul(70, 44, 50, element="double", residual=True)),
    "fma_f64_sm_80": Case("sm_80", "fma:tile_m=32,tile_n=32", matmul(45, 40, 30, element="double", batch=(2,), flip="a")),

    "skinny": Case("sm_90", "skinny", matmul(3, 61, 2200, residual=True)),
    "quantized_weights": Case("sm_90", "quantized_gemv", int4_weights),

    "attention_wgmma": Case("sm_90", "attention_wgmma:rows=64,keys=64,overlap=0,split_kv=1", causal_attention(2)),
    "attention_wgmma_ping_pong": Case("sm_90", "attention_wgmma:rows=128,keys=64,overlap=1,ping_pong=1,split_kv=1", causal_attention(2)),
    "attention_wgmma_persistent": Case("sm_90", "attention_wgmma:persistent=1,rows=64,keys=64", lambda: attention(67, 70, 100, 16, 16, mask=causal(70, 100, 20))),
    "attention_wgmma_split_kv": Case("sm_90", "attention_wgmma:split_kv=3,cluster=1", lambda: attention(1, 70, 333, 72, 136, mask=normal(70, 333))),
    "attention_wgmma_transposed": Case("sm_90", "attention_wgmma:split_kv=2", lambda: attention(2, 72, 152, 24, 40, transposed="qkv")),

    "attention_mma": Case("sm_80", "attention_mma:rows=64,key_warps=1,split_kv=1", causal_attention(2)),
    "attention_mma_tf32": Case("sm_80", "attention_mma:key_warps=2,split_kv=2", causal_attention(1, "tf32"), "--precision tf32"),
    "attention_mma_transposed": Case("sm_80", "attention_mma", lambda: attention(2, 72, 88, 24, 40, transposed="qkv")),
    "attention_mma_unaligned": Case("sm_75", "attention_mma", lambda: attention(3, 21, 77, 7, 9)),
    "attention_mma_decoding": Case("sm_90", "attention_mma:key_warps=2,split_kv=3,cluster=1", lambda: attention(2, 4, 333, 64, 64)),

    "row_chain": Case("sm_80", "row_chain", chain(19, "fp16")),
    "row_chain_tf32": Case("sm_90", "row_chain:rows=4,cluster=4", chain(11, "tf32"), "--precision tf32"),
    "row_chain_cluster": Case("sm_90", "row_chain:rows=8,cluster=2", lambda: feed_forward(13, 104, 300)),

    "recurrence": Case("sm_80", "recurrence:sequences=12,warps=4,warps_k=2", lambda: bare_layer("lstm", 14, 52, "float16"), kernels=2),
    "recurrence_cluster": Case("sm_90", "recurrence:cluster=4,sequences=3,warps=4,warps_k=2", lambda: bare_layer("gru_reset_first", 4, 90, "bfloat16"), "--checked", kernels=2),
    "recurrence_tf32_from_l2": Case("sm_90", "recurrence:cluster=2,sequences=8,warps=4,warps_k=1", lambda: bare_layer("gru", 8, 288, "float"), kernels=2),
}
# fmt: on


def on_card(case, *values, id):
    """The parameters of a test that runs a case on its own card."""
    return pytest.param(f"stand_in_{CASES[case].card}", CASES[case], *values, id=id)


@pytest.mark.parametrize(("backend", "case"), [on_card(name, id=name) for name in CASES], indirect=["backend"])
def test_variant(backend, case):
    case.compile(backend)()


@dataclass
class Fault:
    """An edit of a device header, after which a case must fail with a message that matches `symptom`."""

    case: str
    header: str
    right: str
    wrong: str
    symptom: str = "Not equal to tolerance"


# fmt: off
FAULTS = {
    # Off by one.
    "wgmma_loads_the_next_row": Fault("wgmma", "contraction_wgmma.cuh", "tile.m + row,", "tile.m + row + 1,"),
    "wgmma_loads_the_next_step": Fault("wgmma_multicast", "contraction_wgmma.cuh", "+ step, tap);", "+ step + 1, tap);"),
    "wgmma_loads_the_next_tap": Fault("wgmma_im2col", "contraction_wgmma.cuh", "all[Axes + 2 + i]", "all[Axes + 2 + i] + 1"),
    "wgmma_stores_the_padding": Fault("wgmma_halo", "contraction_wgmma.cuh", "(m) < Op::width()", "(m) <= Op::width()"),
    "mma_loads_the_next_row": Fault("mma", "contraction_mma.cuh", "address(at.row,", "address(at.row + 1,"),
    "mma_loads_past_the_edge": Fault("mma_sm_75", "contraction.cuh", "extent - Width)", "extent - Width + 1)", "heap-buffer-overflow"),
    "attention_wgmma_loads_the_next_token": Fault("attention_wgmma", "attention_wgmma.cuh", "? 0 : token,", "? 0 : token + 1,"),
    "attention_mma_loads_the_previous_token": Fault("attention_mma", "attention_mma.cuh", "first + row, column)", "max(first + row - 1, 0), column)"),

    # Waits that are missing, or too short.
    "cp_async_is_still_in_flight": Fault("mma", "contraction_mma.cuh", "<Op::stages - 2>", "<Op::stages - 1>"),
    "wgmma_still_reads_a_released_stage": Fault("wgmma", "contraction_wgmma.cuh", "waitForWgmma<1>", "waitForWgmma<2>"),
    "wgmma_has_not_written_the_scores": Fault("attention_wgmma", "attention_wgmma.cuh", "waitForWgmma<Pending>", "waitForWgmma<Pending + 1>"),
    "tma_still_reads_a_staging_buffer": Fault("wgmma_staged", "contraction_wgmma_epilogue.cuh", "Sources<Op::stagingBuffers - 1>", "Sources<Op::stagingBuffers>"),
    "tma_brings_fewer_bytes_than_expected": Fault("wgmma", "contraction_wgmma.cuh", "(Op::bytesLoaded)", "(Op::bytesLoaded + 16)", "deadlock"),
    "a_recurrence_reads_its_state_too_soon": Fault("recurrence_cluster", "recurrence.cuh", "state.wait();\n        weights", "weights", "all its arrivals"),
    "a_block_exits_before_its_peer_arrives": Fault("wgmma_multicast", "contraction_wgmma.cuh", ".linger();", ";", "has exited"),
}
# fmt: on


@pytest.mark.parametrize(
    ("backend", "case", "fault"),
    [on_card(fault.case, fault, id=name) for name, fault in FAULTS.items()],
    indirect=["backend"],
)
def test_planted_fault_is_caught(backend, case, fault):
    [header] = KERNEL_SOURCES.rglob(fault.header)
    source = header.read_text()
    assert source.count(fault.right) == 1, f"{header} has changed: plant this fault anew"
    folder = backend.fresh_folder()
    (folder / fault.header).write_text(source.replace(fault.right, fault.wrong))
    backend.env["ATLAS_STANDIN_HEADERS"] = str(folder)

    check = case.compile(backend)
    with pytest.raises(AssertionError, match=fault.symptom):
        check()
