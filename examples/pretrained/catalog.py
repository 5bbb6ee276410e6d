"""The pretrained models that ATLAS is tried on: where each comes from, and what it takes."""

from dataclasses import dataclass

Extents = tuple[int | str, ...]


@dataclass(frozen=True)
class Model:
    repository: str
    inputs: dict[str, Extents]
    """The shapes, less those of a key-value cache, which are `past.N.key` and `past.N.value`."""
    outputs: tuple[str, ...]
    """Less `present.N.key` and `present.N.value`."""


TEXT: dict[str, Extents] = {"input_ids": ("batch", "seq"), "attention_mask": ("batch", "seq")}
ENCODER = {**TEXT, "token_type_ids": ("batch", "seq")}
DECODER = {**TEXT, "attention_mask": ("batch", "total"), "position_ids": ("batch", "seq")}
IMAGE: dict[str, Extents] = {"pixel_values": ("batch", 3, "height", "width")}

MODELS = {
    "minilm": Model("sentence-transformers/all-MiniLM-L6-v2", ENCODER, ("last_hidden_state",)),
    "bert": Model("google-bert/bert-base-uncased", ENCODER, ("last_hidden_state", "pooler_output")),
    "gpt2": Model("openai-community/gpt2", DECODER, ("logits",)),
    "distilgpt2": Model("distilbert/distilgpt2", DECODER, ("logits",)),
    "smollm2": Model("HuggingFaceTB/SmolLM2-135M-Instruct", DECODER, ("logits",)),
    "t5": Model("google-t5/t5-small", {**TEXT, "decoder_input_ids": ("batch", "target")}, ("logits",)),
    "whisper": Model(
        "openai/whisper-tiny",
        {"input_features": ("batch", 80, 3000), "decoder_input_ids": ("batch", "target")},
        ("logits",),
    ),
    "vit": Model("google/vit-base-patch16-224", {"pixel_values": ("batch", 3, 224, 224)}, ("logits",)),
    "resnet50": Model("microsoft/resnet-50", IMAGE, ("logits",)),
    "detr": Model(
        "facebook/detr-resnet-50", {**IMAGE, "pixel_mask": ("batch", "height", "width")}, ("logits", "pred_boxes")
    ),
}
