"""Results that take an operand's buffer give the values that they would without it."""

import numpy as np
import pytest

import atlas
from harness import normal

pytestmark = [pytest.mark.usefixtures("model_cache"), pytest.mark.backends("cpu", "cuda")]

TYPES = """
    !t = tensor<?x4xf32, #atlas.sizes<"n[1:300], 4">>
    !twice = tensor<?x4xf32, #atlas.sizes<"n[1:300] * 2, 4">>
    #map = #atlas.map<"n[1:300], 4 -> d0, d1">"""


def doubled(operand, tied_to=-1):
    return f"""atlas.fusion {operand} {{maps = [#map], tied_operands = array<i64: {tied_to}>}} : (!t) -> !t {{
        ^bb0(%in: !t):
          %out = atlas.binary add %in, %in : !t
          atlas.yield %out : !t
        }}"""


def check(backend, results, body, expect):
    path = backend.folder / "model.mlir"
    path.write_text(f'{TYPES}\nfunc.func @main(%x: !t {{atlas.name = "x"}}) -> ({results}) {{ {body} : {results} }}')
    session = atlas.Session(path, backend.device)
    for rows in (300, 1, 37):
        x = normal(rows, 4)
        given = x.copy()
        for actual, wanted in zip(session.run(None, {"x": given}), expect(x), strict=True):
            np.testing.assert_array_equal(actual, wanted)
        np.testing.assert_array_equal(given, x)


def test_every_reader_gets_the_value_that_it_names(backend):
    body = f"""
        %a = {doubled("%x", tied_to=0)}
        %before = {doubled("%a")}
        %b = {doubled("%a", tied_to=0)}
        %c = {doubled("%b", tied_to=0)}
        %after = {doubled("%b")}
        return %before, %c, %after"""
    check(backend, "!t, !t, !t", body, lambda x: [4 * x, 8 * x, 8 * x])


def test_appends_in_the_workspace_and_in_an_output(backend):
    body = """
        %negative = atlas.unary neg %x : !t
        %both = atlas.append %x, %negative : (!t, !t) -> !twice
        %y = atlas.binary add %both, %both : !twice
        %z = atlas.append %negative, %negative : (!t, !t) -> !twice
        return %y, %z"""
    check(backend, "!twice, !twice", body, lambda x: [np.concatenate([x, -x]) * 2, np.concatenate([-x, -x])])
