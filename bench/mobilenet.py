"""MobileNetV2 as a weightless graph, with its normalisations folded into the convolutions as exporters do."""

from __future__ import annotations

import onnx
from onnx import TensorProto, helper

# Expansion, channels, blocks and the first block's stride, for each stage.
STAGES = ((1, 16, 1, 1), (6, 24, 2, 2), (6, 32, 3, 2), (6, 64, 4, 2), (6, 96, 3, 1), (6, 160, 3, 2), (6, 320, 1, 1))


class Network:
    def __init__(self) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.weights = [
            helper.make_tensor(name, TensorProto.FLOAT, [], [value]) for name, value in (("zero", 0), ("six", 6))
        ]

    def add(self, operator: str, *inputs: str, **attributes: int | list[int]) -> str:
        name = f"{operator}_{len(self.nodes)}"
        self.nodes.append(helper.make_node(operator, inputs, [name], name, None, None, None, **attributes))
        return name

    def weight(self, deviation: float, *shape: int) -> str:
        name = f"weight_{len(self.weights)}"
        self.weights.append(
            TensorProto(name=name, data_type=TensorProto.FLOAT, dims=shape, doc_string=f"normal 0 {deviation}")
        )
        return name

    def conv(self, x: str, before: int, after: int, side: int = 1, stride: int = 1, groups: int = 1) -> str:
        reads = before // groups
        weights = self.weight((reads * side * side) ** -0.5, after, reads, side, side), self.weight(0.1, after)
        return self.add("Conv", x, *weights, strides=[stride] * 2, pads=[side // 2] * 4, group=groups)

    def relu6(self, x: str) -> str:
        return self.add("Clip", x, "zero", "six")


def mobilenet(batch: int) -> onnx.ModelProto:
    net, channels = Network(), 32
    x = net.relu6(net.conv("x", 3, channels, 3, 2))
    for expansion, width, blocks, first_stride in STAGES:
        for block in range(blocks):
            wide = channels * expansion
            y = x if expansion == 1 else net.relu6(net.conv(x, channels, wide))
            y = net.relu6(net.conv(y, wide, wide, 3, 1 if block else first_stride, wide))
            y = net.conv(y, wide, width)
            x, channels = net.add("Add", x, y) if block else y, width
    x = net.add("Flatten", net.add("GlobalAveragePool", net.relu6(net.conv(x, channels, 1280))))
    x = net.add("Gemm", x, net.weight(0.03, 1000, 1280), net.weight(0.1, 1000), transB=1)
    inputs = [helper.make_tensor_value_info("x", TensorProto.FLOAT, [batch, 3, 224, 224])]
    outputs = [helper.make_tensor_value_info(x, TensorProto.FLOAT, [batch, 1000])]
    graph = helper.make_graph(net.nodes, "mobilenet", inputs, outputs, net.weights)
    return helper.make_model(graph, ir_version=10, opset_imports=[helper.make_opsetid("", 20)])
