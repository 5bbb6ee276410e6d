"""Times single fp16 operators over many shapes, beside PyTorch's, to find where the default schedules are poor.

`shapes.py DIR compile` needs no GPU, and `shapes.py DIR measure` needs one, and PyTorch.
"""

import argparse
import statistics
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import onnx

import atlas

Sizes = tuple[int, ...]

CASES: dict[str, list[Sizes]] = {
    # m, n, k
    "matmul": [
        *((m, n, k) for m in (1, 4, 8, 32, 128, 256, 512, 2048) for n, k in ((768, 768), (4096, 4096), (1024, 8192))),
        *((m, 11008, 4096) for m in (1, 32, 512)),
        *((n, n, n) for n in (2048, 3000, 8192)),
        (16, 50257, 768),
        (4096, 50257, 768),
        (100000, 64, 64),
        (64, 64, 100000),
        (1000, 1001, 1003),
    ],
    # images, side, channels, filters, window, stride
    "convolution": [
        (32, 56, 64, 64, 3, 1),
        (8, 64, 320, 320, 3, 1),
        (1, 512, 128, 128, 3, 1),
        (16, 56, 96, 96, 3, 1),
        (16, 112, 32, 32, 3, 1),
        (8, 28, 256, 256, 5, 1),
        (16, 80, 48, 96, 3, 2),
        (8, 640, 3, 32, 3, 2),
    ],
    # heads, tokens, features, whether it is causal
    "attention": [
        (32, 2048, 128, 1),
        (64, 1024, 64, 1),
        (16, 8192, 64, 0),
        (32, 4096, 80, 1),
        (16, 2048, 256, 1),
        (256, 197, 64, 0),
        (32, 4096, 40, 0),
        (96, 512, 96, 1),
    ],
    # rows, length
    "softmax": [(65536, 1000), (4096, 32000), (512, 128256), (1000000, 48), (16384, 1023)],
    "layer_norm": [(32768, 768), (4096, 12288), (500000, 96), (16384, 5120)],
}


def make_model(inputs: dict[str, Sizes], nodes: str, **weights: Sizes) -> onnx.ModelProto:
    declared = ", ".join(f"float16{list(shape)} {name}" for name, shape in inputs.items())
    text = f'<ir_version: 10, opset_import: ["": 23]> g ({declared}) => (float16[] y) {{ {nodes} }}'
    model = onnx.parser.parse_model(text)
    for name, shape in weights.items():
        values = np.random.default_rng(0).standard_normal(shape, np.float32) / 50
        model.graph.initializer.append(onnx.numpy_helper.from_array(values.astype(np.float16), name))
    return model


def onnx_form(kind: str, sizes: Sizes) -> onnx.ModelProto:
    if kind == "matmul":
        m, n, k = sizes
        return make_model({"x": (m, k)}, "y = MatMul(x, w)", w=(k, n))
    if kind == "convolution":
        images, side, channels, filters, window, stride = sizes
        nodes = f"""t = Transpose<perm=[0,3,1,2]>(x) c = Conv<pads={[window // 2] * 4}, strides={[stride] * 2}>(t, w)
            y = Transpose<perm=[0,2,3,1]>(c)"""
        return make_model({"x": (images, side, side, channels)}, nodes, w=(filters, channels, window, window))
    if kind == "attention":
        return make_model(dict.fromkeys("qkv", (1, *sizes[:3])), f"y = Attention<is_causal={sizes[3]}>(q, k, v)")
    if kind == "softmax":
        return make_model({"x": sizes}, "y = Softmax(x)")
    return make_model({"x": sizes}, "y = LayerNormalization(x, scale, bias)", scale=sizes[1:], bias=sizes[1:])


def torch_form(kind: str, sizes: Sizes, inputs: list[Any]) -> Callable[[], object]:
    import torch
    from torch.nn import functional

    def weight(*shape: int) -> Any:
        return torch.randn(shape, device="cuda", dtype=torch.half) / 50

    x = inputs[0]
    if kind == "matmul":
        return partial(functional.linear, x, weight(*sizes[1:]))
    if kind == "convolution":
        *_, channels, filters, window, stride = sizes
        w = weight(filters, channels, window, window).to(memory_format=torch.channels_last)
        return partial(functional.conv2d, x.permute(0, 3, 1, 2), w, None, stride, window // 2)
    if kind == "attention":
        return partial(functional.scaled_dot_product_attention, *inputs, is_causal=bool(sizes[3]))
    if kind == "softmax":
        return partial(x.softmax, -1)
    return partial(functional.layer_norm, x, sizes[1:], weight(sizes[1]), weight(sizes[1]))


def measure(kind: str, sizes: Sizes, artifact: Path) -> tuple[float, float]:
    """PyTorch's time in a CUDA graph, over ATLAS's: as `atlas-run --bench` takes it, and in a caller's graph."""
    import torch

    from peers import graph_microseconds

    torch.backends.cudnn.benchmark = True
    session = atlas.Session(artifact, "cuda")
    feed = {x.name: torch.randn(x.shape, device="cuda", dtype=torch.half) for x in session.get_inputs()}
    ours, captured = session.benchmark(feed), graph_microseconds(lambda: session.run(None, feed))
    theirs = graph_microseconds(torch_form(kind, sizes, list(feed.values())))
    print(
        f"{kind} {sizes}: {ours:.1f} us, captured {captured:.1f} us, PyTorch {theirs:.1f} us, {theirs / ours:.2f}x",
        flush=True,
    )
    return theirs / ours, theirs / captured


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, metavar="DIR")
    parser.add_argument("step", choices=("compile", "measure"))
    parser.add_argument("--target", default="sm_90")
    arguments = parser.parse_args()
    folder: Path = arguments.folder
    folder.mkdir(parents=True, exist_ok=True)

    def path_of(kind: str, sizes: Sizes) -> Path:
        return folder / f"{kind}-{'x'.join(map(str, sizes))}.atlas"

    def compile_case(kind: str, sizes: Sizes) -> None:
        atlas.compile(onnx_form(kind, sizes), path_of(kind, sizes), target=arguments.target)

    for kind, shapes in CASES.items():
        if arguments.step == "compile":
            with ThreadPoolExecutor(4) as pool:
                list(pool.map(partial(compile_case, kind), shapes))
        else:
            pairs = [measure(kind, sizes, path_of(kind, sizes)) for sizes in shapes]
            for title, gains in zip((kind, f"{kind}, captured"), zip(*pairs)):
                mean = statistics.geometric_mean(gains)
                print(f"{title}, {len(gains)} shapes: {mean:.2f}x, from {min(gains):.2f}x to {max(gains):.2f}x")


if __name__ == "__main__":
    main()
