"""The plans and the CUDA of all the benchmark graphs are those that were committed. pins.py describes the two files."""

import difflib
import re

import pytest

import pins

RENEW_PLANS = "If the change is meant, renew the file with `scripts/run python test/workloads/pins.py plans`."
RUN_ON_A_GPU = """CI has no GPU, so changed CUDA needs a run on one before its hash is renewed:
  scripts/run python bench/materialize.py /tmp/cases {names}
  scripts/run python bench/check.py cuda --bench /tmp/cases/*
  scripts/run pytest test/numeric --backend cuda,sm_80,portable
Then renew the file with `scripts/run python test/workloads/pins.py cuda`."""


@pytest.fixture(scope="module", params=pins.GRAPHS)
def graph(request):
    with pins.model_with_overlapping_weights(request.param) as model:
        yield request.param, model


def test_plan(graph):
    name, model = graph
    pinned, plan = pins.pinned_plans().get(name, ""), pins.plan_of(name, model)
    assert f": launches {sum(int(line.split()[0]) for line in plan.splitlines()[1:])}," in plan, "some are not listed"
    if plan != pinned:
        difference = difflib.unified_diff(pinned.splitlines(), plan.splitlines(), "plans.txt", name, n=1, lineterm="")
        pytest.fail("\n".join([*difference, RENEW_PLANS]), pytrace=False)


def test_cuda(graph):
    name, model = graph
    if pins.cuda_hash_of(model) != pins.pinned_hashes().get(name):
        pytest.fail(f"The kernels of {name} have changed.\n" + RUN_ON_A_GPU.format(names=name), pytrace=False)


def test_device_headers():
    pinned = {name: digest for name, digest in pins.pinned_hashes().items() if name not in pins.GRAPHS}
    if changed := sorted({name for name, _ in pinned.items() ^ pins.header_hashes().items()}):
        pytest.fail(f"These have changed: {', '.join(changed)}.\n" + RUN_ON_A_GPU.format(names=""), pytrace=False)


def test_pinned_workspaces_are_near_their_lower_bounds():
    """Renewing the plans must not let a worse planner through."""
    plans = pins.pinned_plans()
    assert list(plans) == pins.GRAPHS
    for name, plan in plans.items():
        workspace, bound = map(int, re.search(r"workspace (\d+), lower bound (\d+)", plan).groups())
        assert bound <= workspace <= 1.1 * bound, name


def test_a_hash_follows_the_code_alone():
    code = '//===-- copy_0.cu --===//\nvoid\ncopy_0(int *x) { *x = 1; asm("a // b"); }\n'
    same = [code.replace("copy", "fill"), code.replace("{ ", "{ // Sets it.\n  "), code.replace("= 1", "= /*value=*/1")]
    different = [code.replace("1", "2"), code.replace("// b", "// c"), code.replace("int *x", "int x")]
    assert {pins.hash_code(text) for text in same} == {pins.hash_code(code)}
    assert len({pins.hash_code(text) for text in [code, *different]}) == 4
