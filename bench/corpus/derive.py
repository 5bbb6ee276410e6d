"""What ONNX Runtime's quantisers, fp16 converter and optimisers make of a file."""

import functools
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import onnx
import onnxruntime
from onnxruntime import GraphOptimizationLevel, quantization
from onnxruntime.quantization import QuantFormat, QuantType
from onnxruntime.quantization.matmul_bnb4_quantizer import MatMulBnb4Quantizer
from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer
from onnxruntime.transformers import float16, optimizer

from feeds import Feed

Recipe = Callable[[Path, Path, list[Feed]], None]
"""Reads the first file and writes the second. The feeds are for calibration."""


class _Calibration(quantization.CalibrationDataReader):
    def __init__(self, feeds: list[Feed]) -> None:
        self._feeds = iter(feeds)

    def get_next(self) -> Feed | None:
        return next(self._feeds, None)


def _dynamic(source: Path, target: Path, _: list[Feed]) -> None:
    quantization.quantize_dynamic(source, target, weight_type=QuantType.QUInt8)


def _static(source: Path, target: Path, feeds: list[Feed], **options: Any) -> None:
    quantization.quantize_static(source, target, _Calibration(feeds), **options)


def _nbits(source: Path, target: Path, _: list[Feed], **options: Any) -> None:
    model = onnx.version_converter.convert_version(onnx.load(source), 21)  # the first with 4-bit types
    quantizer = MatMulNBitsQuantizer(model, block_size=32, **options)
    quantizer.process()
    onnx.save(quantizer.model.model, target)


def _bnb4(source: Path, target: Path, _: list[Feed]) -> None:
    quantizer = MatMulBnb4Quantizer(onnx.load(source), MatMulBnb4Quantizer.NF4, block_size=64)
    quantizer.process()
    onnx.save(quantizer.model.model, target)


def _fp16(source: Path, target: Path, _: list[Feed], keep_io_types: bool) -> None:
    onnx.save(float16.convert_float_to_float16(onnx.load(source), keep_io_types=keep_io_types), target)


def _optimize(source: Path, target: Path, _: list[Feed], level: GraphOptimizationLevel) -> None:
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level, options.optimized_model_filepath = level, str(target)
    onnxruntime.InferenceSession(source, options, ["CPUExecutionProvider"])


def _bert(source: Path, target: Path, _: list[Feed], fp16: bool = False) -> None:
    model = optimizer.optimize_model(str(source), "bert", opt_level=0)  # other levels import PyTorch
    if fp16:
        model.convert_float_to_float16(keep_io_types=True)
    model.save_model_to_file(str(target))


def _bert_dynamic(source: Path, target: Path, feeds: list[Feed]) -> None:
    with tempfile.TemporaryDirectory() as folder:
        _bert(source, fused := Path(folder, "fused.onnx"), feeds)
        quantization.quantize_dynamic(
            fused, target, per_channel=True, extra_options={"DefaultTensorType": onnx.TensorProto.FLOAT}
        )


_CONTRIB = {"UseQDQContribOps": True}

RECIPES: dict[str, Recipe] = {
    "bert": _bert,
    "bert_dynamic": _bert_dynamic,
    "bert_fp16": functools.partial(_bert, fp16=True),
    "bnb4": _bnb4,
    "dynamic": _dynamic,
    "fp16": functools.partial(_fp16, keep_io_types=True),
    "fp16_io": functools.partial(_fp16, keep_io_types=False),
    "nbits": functools.partial(_nbits, op_types_to_quantize=("MatMul", "Gather")),
    "nbits_qdq": functools.partial(_nbits, quant_format=QuantFormat.QDQ, is_symmetric=True),
    "optimized": functools.partial(_optimize, level=GraphOptimizationLevel.ORT_ENABLE_EXTENDED),
    "optimized_all": functools.partial(_optimize, level=GraphOptimizationLevel.ORT_ENABLE_ALL),
    "qdq": _static,
    "qdq16": functools.partial(_static, activation_type=QuantType.QUInt16, extra_options=_CONTRIB),
    "qdq4": functools.partial(_static, weight_type=QuantType.QInt4, per_channel=True, extra_options=_CONTRIB),
    "qoperator": functools.partial(
        _static, quant_format=QuantFormat.QOperator, activation_type=QuantType.QUInt8, per_channel=True
    ),
}
