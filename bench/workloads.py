"""The benchmark workloads as PyTorch modules: the one definition behind the ONNX graphs and the peers' times."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor, nn


@dataclass(frozen=True)
class Workload:
    group: str  # "core", "model", "kernel" or "wide"
    make: Callable[[], nn.Module]
    inputs: Callable[[], dict[str, Tensor]]
    dtype: torch.dtype = torch.float16

    def build(self) -> tuple[nn.Module, dict[str, Tensor]]:
        torch.manual_seed(0)
        inputs = {k: v.to(self.dtype) if v.is_floating_point() else v for k, v in self.inputs().items()}
        module = self.make().eval()
        for parameter in module.parameters():
            if parameter.ndim == 1:  # fresh biases are 0 and scales 1, which a compiler could fold away
                parameter.data += 0.05 * torch.randn_like(parameter)
        return module.to(self.dtype), inputs


class Function(nn.Module):
    """A plain function of the inputs and of `parts` (weights or sub-modules)."""

    def __init__(self, body: Callable[..., Tensor], **parts: Tensor | nn.Module) -> None:
        super().__init__()
        self.body = body
        for name, part in parts.items():
            setattr(self, name, part if isinstance(part, nn.Module) else nn.Parameter(part, requires_grad=False))

    def forward(self, *inputs: Tensor) -> Tensor:
        return self.body(self, *inputs)


def mlp() -> nn.Module:
    layers = [nn.Linear(784, 256), nn.ReLU(), nn.Linear(256, 128), nn.ReLU(), nn.Linear(128, 10), nn.Softmax(-1)]
    return nn.Sequential(*layers)


class PostNormBlock(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.q, self.k, self.v, self.o = (nn.Linear(128, 128) for _ in range(4))
        self.ffn = nn.Sequential(nn.Linear(128, 512), nn.ReLU(), nn.Linear(512, 128))
        self.norm1, self.norm2 = nn.LayerNorm(128), nn.LayerNorm(128)

    def forward(self, x: Tensor) -> Tensor:
        q, k, v = (p(x).unflatten(-1, (4, 32)).transpose(1, 2) for p in (self.q, self.k, self.v))
        x = self.norm1(x + self.o(F.scaled_dot_product_attention(q, k, v).transpose(1, 2).flatten(2)))
        return self.norm2(x + self.ffn(x))


def small_transformer() -> nn.Module:
    angle = torch.arange(256.0)[:, None] / 10000 ** (torch.arange(0, 128, 2) / 128)
    return Function(
        lambda m, ids: m.head(m.blocks(m.embed(ids) + m.position)).softmax(-1),
        embed=nn.Embedding(1000, 128),
        position=torch.stack([angle.sin(), angle.cos()], -1).flatten(1),
        blocks=nn.Sequential(PostNormBlock(), PostNormBlock()),
        head=nn.Linear(128, 1000),
    )


PYRAMID = {"c2": (256, 200, 304), "c3": (512, 100, 152), "c4": (1024, 50, 76), "c5": (2048, 25, 38)}


class FeaturePyramid(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.lateral = nn.ModuleList(
            nn.Sequential(nn.Conv2d(c, 256, 1), nn.BatchNorm2d(256), nn.ReLU()) for c, _, _ in PYRAMID.values()
        )
        self.output = nn.ModuleList(nn.Conv2d(256, 256, 3, padding=1) for _ in PYRAMID)

    def forward(self, *levels: Tensor) -> tuple[Tensor, ...]:
        merged = [lateral(level) for lateral, level in zip(self.lateral, levels)]
        for i in (2, 1, 0):
            merged[i] = merged[i] + F.interpolate(merged[i + 1], scale_factor=2.0, mode="bilinear")
        return tuple(output(level) for output, level in zip(self.output, merged))


def memory_forward() -> nn.Module:
    def body(m: nn.Module, x: Tensor) -> Tensor:
        features = x + x * x + x * x * x
        return m.down(F.gelu(m.up(features), approximate="tanh")) + m.residual(features)

    return Function(body, up=nn.Linear(4096, 1024), down=nn.Linear(1024, 4096), residual=nn.Linear(4096, 4096, False))


def orthogonalize(_: nn.Module, g: Tensor) -> Tensor:
    x = (g.float() / (g.float().square().sum().sqrt() + 1e-7)).to(g.dtype)
    for _step in range(5):
        a = x @ x.T
        x = 3.4445 * x + (-4.7750 * a + 2.0315 * (a @ a)) @ x
    return x


def rff_operator() -> nn.Module:
    def body(m: nn.Module, x: Tensor, v: Tensor) -> Tensor:
        features = (x @ m.w + m.b).cos() * (2 / 2048) ** 0.5
        return features @ (features.T @ v)

    return Function(body, w=torch.randn(64, 2048) / 8, b=torch.rand(2048) * 2 * torch.pi)


def direct_operator(_: nn.Module, x: Tensor, v: Tensor) -> Tensor:
    norm = (x * x).sum(-1)
    return ((norm[:, None] + norm[None, :] - 2 * (x @ x.T)).clamp(min=0) * (-0.5 / 64)).exp() @ v


def resnet50() -> nn.Module:
    import torchvision

    return torchvision.models.resnet50(zero_init_residual=False, norm_layer=damped_batch_norm)


def damped_batch_norm(channels: int) -> nn.Module:
    norm = nn.BatchNorm2d(channels)
    norm.running_var.uniform_(1.0, 2.0)  # keeps random-weight activations inside fp16's range
    norm.running_mean.normal_(0, 0.1)
    return norm


def bert() -> nn.Module:
    from transformers import BertConfig, BertModel

    return Function(lambda m, ids: m.net(input_ids=ids).last_hidden_state, net=BertModel(BertConfig(), False))


def gpt2() -> nn.Module:
    from transformers import GPT2Config, GPT2LMHeadModel

    net = GPT2LMHeadModel(GPT2Config(use_cache=False))
    return Function(lambda m, ids: m.net(input_ids=ids, logits_to_keep=1).logits, net=net)


def vit() -> nn.Module:
    from transformers import ViTConfig, ViTModel

    return Function(lambda m, x: m.net(x).last_hidden_state, net=ViTModel(ViTConfig(), add_pooling_layer=False))


class DecoderBlock(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.q, self.k, self.v, self.o = (nn.Linear(2048, n, False) for n in (2048, 512, 512, 2048))
        self.gate, self.up, self.down = (
            nn.Linear(2048, 8192, False),
            nn.Linear(2048, 8192, False),
            nn.Linear(8192, 2048, False),
        )
        self.norm1, self.norm2 = nn.RMSNorm(2048, 1e-5), nn.RMSNorm(2048, 1e-5)

    def forward(self, x: Tensor, cos: Tensor, sin: Tensor, past: Tensor) -> tuple[Tensor, Tensor]:
        h = self.norm1(x)
        q, k, v = (p(h).unflatten(-1, (-1, 64)).transpose(1, 2) for p in (self.q, self.k, self.v))
        q, k = (t * cos + torch.cat([-t[..., 32:], t[..., :32]], -1) * sin for t in (q, k))
        keys, values = torch.cat([past[0], k], 2), torch.cat([past[1], v], 2)
        attended = F.scaled_dot_product_attention(q.reshape(1, 8, 4, 64), keys, values)
        x = x + self.o(attended.reshape(1, 1, 2048))
        h = self.norm2(x)
        return x + self.down(F.silu(self.gate(h)) * self.up(h)), torch.stack([k, v])


class DecodeStep(nn.Module):
    """One token of a decoder with the dimensions of Llama 3.2 1B, after 511 cached positions."""

    def __init__(self) -> None:
        super().__init__()
        self.embed = nn.Embedding(128256, 2048)
        nn.init.normal_(self.embed.weight, std=0.02)
        self.blocks = nn.ModuleList(DecoderBlock() for _ in range(16))
        self.norm = nn.RMSNorm(2048, 1e-5)
        angle = (511 / 500000 ** (torch.arange(0, 64, 2) / 64)).repeat(2)
        self.register_buffer("cos", angle.cos())
        self.register_buffer("sin", angle.sin())

    def forward(self, ids: Tensor, past: Tensor) -> tuple[Tensor, Tensor]:
        x, fresh = self.embed(ids), []
        for i, block in enumerate(self.blocks):
            x, entry = block(x, self.cos, self.sin, past[i])
            fresh.append(entry)
        return F.linear(self.norm(x), self.embed.weight), torch.stack(fresh)


def normal(**shapes: tuple[int, ...]) -> Callable[[], dict[str, Tensor]]:
    return lambda: {name: torch.randn(shape) for name, shape in shapes.items()}


def tokens(*shape: int) -> Callable[[], dict[str, Tensor]]:
    return lambda: {"ids": torch.randint(1000, shape)}


def pyramid(batch: int) -> Callable[[], dict[str, Tensor]]:
    return normal(**{name: (batch, *shape) for name, shape in PYRAMID.items()})


HEADS = (4, 16, 4096, 128)
ROWS = (16384, 4096)

WORKLOADS: dict[str, Workload] = {
    "mlp_b1": Workload("core", mlp, normal(x=(1, 784)), torch.float32),
    "mlp_b1024": Workload("core", mlp, normal(x=(1024, 784)), torch.float32),
    "small_transformer": Workload("core", small_transformer, tokens(1, 256)),
    "fpn_b1": Workload("core", FeaturePyramid, pyramid(1)),
    "fpn_b4": Workload("core", FeaturePyramid, pyramid(4)),
    "memory_forward": Workload("core", memory_forward, normal(x=(8, 2048, 4096))),
    "newton_schulz": Workload("core", lambda: Function(orthogonalize), normal(g=(1024, 1024))),
    "rff_operator": Workload("core", rff_operator, normal(x=(65536, 64), v=(65536, 64))),
    "direct_operator": Workload("core", lambda: Function(direct_operator), normal(x=(16384, 64), v=(16384, 64))),
    "resnet50_b1": Workload("model", resnet50, normal(x=(1, 3, 224, 224))),
    "resnet50_b32": Workload("model", resnet50, normal(x=(32, 3, 224, 224))),
    "bert_b1": Workload("model", bert, tokens(1, 128)),
    "bert_b32": Workload("model", bert, tokens(32, 128)),
    "gpt2_prefill": Workload("model", gpt2, tokens(4, 1024)),
    "vit_b8": Workload("model", vit, normal(x=(8, 3, 224, 224))),
    "llama_decode": Workload("model", DecodeStep, lambda: tokens(1, 1)() | normal(past=(16, 2, 1, 8, 511, 64))()),
    "gemm_4096": Workload("kernel", lambda: nn.Linear(4096, 4096, False), normal(x=(4096, 4096))),
    "gemm_gelu": Workload("kernel", lambda: nn.Sequential(nn.Linear(768, 3072), nn.GELU()), normal(x=(4096, 768))),
    "gemm_skinny": Workload("kernel", lambda: nn.Linear(8192, 8192, False), normal(x=(16, 8192))),
    "attention_causal": Workload(
        "kernel",
        lambda: Function(lambda _, q, k, v: F.scaled_dot_product_attention(q, k, v, is_causal=True)),
        normal(q=HEADS, k=HEADS, v=HEADS),
    ),
    "add_layernorm": Workload(
        "kernel", lambda: Function(lambda m, x, r: m.norm(x + r), norm=nn.LayerNorm(4096)), normal(x=ROWS, r=ROWS)
    ),
    "scale_softmax": Workload("kernel", lambda: Function(lambda _, x: (x * 0.125).softmax(-1)), normal(x=ROWS)),
}
