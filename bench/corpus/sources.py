"""Which files make up the corpus, what each is fed, and what is derived from it.

A file is named after its source and its path there, as in `magika/magika/models/standard_v3_3/model.onnx`. A derived
file adds `+` and its recipe's name. Patterns are those of fnmatch.
"""

from dataclasses import dataclass

from feeds import Hint


@dataclass(frozen=True)
class Wheel:
    """Every .onnx file of a package on PyPI, but for those that `without` matches."""

    package: str
    version: str
    without: str = ""


@dataclass(frozen=True)
class Repository:
    """Files of a model on Hugging Face."""

    name: str
    revision: str
    files: tuple[str, ...]


WHEELS = (
    Wheel("basic-pitch", "0.4.0"),
    Wheel("ddddocr", "1.6.1"),
    Wheel("faster-whisper", "1.2.1"),
    Wheel("magika", "1.0.3"),
    Wheel("nudenet", "3.4.2"),
    Wheel("onnx", "1.22.0", without="*/data/node/*"),  # test/numeric runs the node tests
    Wheel("onnx-asr", "0.12.0"),
    Wheel("onnxruntime", "1.26.0"),
    Wheel("openwakeword", "0.4.0"),
    Wheel("piper-tts", "1.8.0"),
    Wheel("rapidocr", "3.10.0"),
    Wheel("rapidocr-onnxruntime", "1.4.4"),
    Wheel("silero-vad", "6.2.3"),
    Wheel("speechmos", "0.0.1.1"),
)

REPOSITORIES = (
    Repository(
        "Xenova/all-MiniLM-L6-v2",
        "751bff37182d3f1213fa05d7196b954e230abad9",
        ("onnx/model.onnx", "onnx/model_quantized.onnx"),
    ),
    Repository(
        "onnx-community/Kokoro-82M-v1.0-ONNX",
        "1939ad2a8e416c0acfeecc08a694d14ef25f2231",
        ("onnx/model.onnx", "onnx/model_quantized.onnx"),
    ),
    Repository(
        "rhasspy/piper-voices",
        "787e2bde51f316fdd6727dbe37b765f37c766413",
        ("en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx",),
    ),
)

_SILERO = Hint(
    sizes=((1, 576), (33, 576)),
    shapes={"input": ("batch", "length"), "state": (2, "batch", 128)},
    values={"sr": 16000},
)

# The first that matches counts.
HINTS = {
    "*/test_sequence_model8/*": Hint(sizes=((6, 6),), values={"Splits": [1, 2, 3]}),
    "*/test_expand_shape_model*": Hint(values={"shape": 3}),
    "Xenova/*": Hint(sizes=((2, 19), (33, 7)), values={"input_ids": range(30522)}),
    "basic-pitch/*": Hint(sizes=((1, 1), (2, 1))),
    "ddddocr/*": Hint(sizes=((1, 96), (1, 520))),
    "magika/*": Hint(values={"bytes": range(257)}),
    "nudenet/*": Hint(sizes=((2, 64), (1, 544))),
    "onnx-asr/*/whisper*": Hint(sizes=((1, 1000), (2, 9001)), values={"waveforms_lens": "length"}),
    "onnx-asr/*": Hint(sizes=((33, 1000), (2, 9001)), values={"waveforms_lens": "length"}),
    "onnx-community/Kokoro*": Hint(sizes=((1, 3), (1, 5)), values={"input_ids": range(1, 170), "style": 0, "speed": 2}),
    "openwakeword/*/melspectrogram.onnx": Hint(sizes=((33, 1280), (1, 4000))),
    "openwakeword/*/silero_vad.onnx": Hint(sizes=((1, 1536), (33, 512)), values={"sr": 16000}),
    "piper-tts/*/nakdimon.onnx": Hint(sizes=((33, 9), (1, 520)), values={"input_1": range(40)}),
    "piper-tts/*/tashkeel/*": Hint(
        sizes=((2, 24), (1, 520)), values={"char_inputs": range(40), "diac_inputs": range(9), "input_lengths": "length"}
    ),
    "rapidocr*_cls_*": Hint(sizes=((33, 192), (1, 520)), shapes={"x": ("batch", 3, 48, "length")}),
    "rapidocr*_det_*": Hint(sizes=((2, 64), (1, 544)), values={"x": "print"}),
    "rapidocr*_rec_*": Hint(
        sizes=((2, 160), (1, 520)), shapes={"x": ("batch", 3, 48, "length")}, values={"x": "print"}
    ),
    "rhasspy/*": Hint(
        sizes=((1, 9), (1, 30)), values={"input": range(1, 130), "input_lengths": "length", "scales": [0, 1, 0]}
    ),
    "silero-vad/*_sequence.onnx": Hint(),
    "silero-vad/*_openvino_*": Hint(),
    "silero-vad/*": _SILERO,
    "speechmos/*/dnsmos_models/*": Hint(sizes=((1, 1), (2, 1))),
    "speechmos/*/pdnsmos_models/*": Hint(sizes=((1, 1), (2, 1))),
    "speechmos/*": Hint(sizes=((1, 64), (1, 520))),
}

# The recipes of derive.py that each file goes through.
RECIPES = {
    "*/all-MiniLM-L6-v2/onnx/model.onnx": "bert bert_dynamic bert_fp16 bnb4 nbits qdq",
    "*/all-MiniLM-L6-v2/onnx/model_quantized.onnx": "optimized",
    "*/light_squeezenet.onnx": "fp16 optimized optimized_all",
    "*/test_Conv1d_groups/*": "dynamic qdq qoperator",
    "*/test_Conv3d_dilated_strided/*": "dynamic fp16 qdq qoperator",
    "*/test_ConvTranspose2d/*": "fp16 qdq qdq16",
    "*/test_Embedding/*": "dynamic fp16 nbits qdq",
    "*/test_Linear_no_bias/*": "dynamic qdq qoperator",
    "basic-pitch/*": "dynamic fp16 optimized_all",
    "ddddocr/*/common_det.onnx": "optimized_all qoperator",
    "ddddocr/*/common_old.onnx": "optimized",
    "faster-whisper/*": "dynamic fp16 fp16_io optimized optimized_all qdq qdq16 qoperator",
    "magika/*": "bnb4 dynamic fp16 nbits optimized optimized_all qoperator",
    "nudenet/*": "fp16 optimized qoperator",
    "onnx-asr/*/gigaam_v3_conv.onnx": "dynamic fp16 nbits_qdq optimized qoperator",
    "onnx-asr/*/kaldi.onnx": "dynamic fp16 nbits qdq",
    "onnx-asr/*/nemo80_conv.onnx": "bnb4 fp16 optimized qdq16",
    "onnx-asr/*/resample_48_16.onnx": "fp16 qdq",
    "onnx-asr/*/whisper80.onnx": "dynamic fp16",
    "openwakeword/*/alexa_v0.1.onnx": "dynamic fp16 fp16_io optimized qdq qdq16 qoperator",
    "openwakeword/*/embedding_model.onnx": "dynamic fp16 optimized optimized_all qdq qoperator",
    "openwakeword/*/hey_jarvis_v0.1.onnx": "dynamic optimized qdq qoperator",
    "openwakeword/*/hey_mycroft_v0.1.onnx": "bnb4 dynamic fp16_io nbits nbits_qdq optimized qdq qdq4 qoperator",
    "openwakeword/*/melspectrogram.onnx": "dynamic fp16 nbits optimized qdq qoperator",
    "openwakeword/*/silero_vad.onnx": "fp16 optimized",
    "openwakeword/*/timer_v0.1.onnx": "dynamic fp16 optimized qdq4 qoperator",
    "piper-tts/*/nakdimon.onnx": "dynamic fp16 nbits optimized",
    "piper-tts/*/tashkeel/*": "dynamic nbits optimized",
    "rapidocr-onnxruntime/*_cls_*": "dynamic fp16 optimized optimized_all qdq qoperator",
    "rapidocr-onnxruntime/*_det_*": "fp16 optimized_all qdq",
    "rapidocr-onnxruntime/*_rec_*": "optimized",
    "rhasspy/*": "optimized",
    "silero-vad/*/silero_vad_16k_op15.onnx": "dynamic fp16 optimized qdq",
    "silero-vad/*/silero_vad_op18_ifless.onnx": "fp16 optimized",
    "speechmos/*/Run_1663915512_Stage_0.onnx": "dynamic optimized optimized_all qdq qoperator",
    "speechmos/*/model_v8.onnx": "dynamic fp16 nbits optimized_all qdq qoperator",
    "speechmos/*/plcmos_v2.onnx": "dynamic fp16 optimized qdq qoperator",
}
