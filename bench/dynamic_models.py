"""Writes the models that dynamic.py's figures are of: `dynamic_models.py FOLDER [NAME...]`. Needs PyTorch, no GPU.

They are the workloads' BERT and GPT-2 in fp32, with an attention mask, and with a batch and a length that vary; and
ResNet-50, with a batch, a height and a width that vary.
"""

import sys
from pathlib import Path

import torch

from workloads import Function, bert, gpt2, resnet50

MODELS = {
    "bert": lambda: Function(lambda m, ids, mask: m.net(ids, attention_mask=mask)[0], net=bert().net),
    "gpt2": lambda: Function(lambda m, ids, mask: m.net(ids, attention_mask=mask, logits_to_keep=1)[0], net=gpt2().net),
    "resnet50": lambda: Function(lambda m, image: m.net(image), net=resnet50()),
}


def export(name: str, path: Path) -> None:
    torch.manual_seed(0)
    model = MODELS[name]().eval()
    for parameter in model.parameters():
        if parameter.ndim == 1:  # Fresh biases are 0 and scales 1, which a compiler could fold away.
            parameter.data += 0.05 * torch.randn_like(parameter)
    if name == "resnet50":
        inputs, axes = {"image": torch.randn(2, 3, 224, 256)}, {0: "batch", 2: "height", 3: "width"}
    else:
        ids = torch.arange(10).reshape(2, 5)
        inputs, axes = {"input_ids": ids, "attention_mask": (ids < 9).long()}, {0: "batch", 1: "seq"}
    torch.onnx.export(
        model,
        tuple(inputs.values()),
        path,
        input_names=list(inputs),
        dynamic_shapes=((axes,) * len(inputs),),
        verbose=False,
    )


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    folder.mkdir(parents=True, exist_ok=True)
    for name in sys.argv[2:] or MODELS:
        export(name, folder / f"{name}.onnx")
