"""Serves requests for several LoRA adapters from one compiled model. It needs PyTorch.

An adapter is merged into the weights, so a request costs what it does with none, and a switch compiles nothing.
"""

import time

import torch
from torch import Tensor, nn

import atlas

WIDTH, RANK, CLASSES = 256, 8, 4
Adapter = dict[str, tuple[Tensor, Tensor]]
"""Two thin matrices for each weight that it adapts. Their product is added to that weight."""


def make_model() -> nn.Module:
    layer = nn.TransformerEncoderLayer(WIDTH, 4, 4 * WIDTH, batch_first=True)
    return nn.Sequential(nn.TransformerEncoder(layer, 2), nn.Linear(WIDTH, CLASSES)).eval()


def make_adapter(base: dict[str, Tensor]) -> Adapter:
    """A random one stands in for the result of fine-tuning. It adapts attention's projections."""
    shapes = {name: weight.shape for name, weight in base.items() if "self_attn" in name and weight.ndim == 2}
    return {name: (torch.randn(m, RANK) / RANK, torch.randn(RANK, n) / RANK) for name, (m, n) in shapes.items()}


def merged(base: dict[str, Tensor], adapter: Adapter) -> dict[str, Tensor]:
    return {name: base[name] + up @ down for name, (up, down) in adapter.items()}


def main() -> None:
    torch.manual_seed(0)
    torch.set_grad_enabled(False)
    model = make_model()
    base = {name: weight.clone() for name, weight in model.state_dict().items()}
    adapters = {name: make_adapter(base) for name in ("legal", "medical")}

    program = torch.export.export(model, (torch.zeros(1, 16, WIDTH),), dynamic_shapes=[{1: torch.export.Dim.AUTO}])
    session = atlas.Session(program, parameters="*self_attn*weight", precision="fp32")

    loaded = None
    for name, tokens in (("legal", 12), ("legal", 40), ("medical", 25), ("legal", 7)):
        if name != loaded:
            started = time.perf_counter()
            session.set_weights(merged(base, adapters[loaded := name]))
            print(f"switched to '{name}' in {1e3 * (time.perf_counter() - started):.1f} ms")
        request = torch.randn(1, tokens, WIDTH)
        (scores,) = session.run(None, {"input": request})

        model.load_state_dict(base | merged(base, adapters[name]))
        expected = model(request)
        print(f"  {tokens} tokens: {(scores.cpu() - expected).norm() / expected.norm():.0e} from PyTorch's result")


if __name__ == "__main__":
    main()
