"""Published architectures, with random weights and as few layers as show each kind. Each has inputs of two sizes."""

import importlib
from collections.abc import Callable
from typing import NamedTuple

import torch


class Architecture(NamedTuple):
    library: str
    make: Callable
    """Takes the library."""
    inputs: Callable
    """Takes 0 or 1, for the size, and gives the positional and the keyword arguments."""

    def build(self):
        return self.make(importlib.import_module(self.library)).eval()


def images(*sides, keyword=None):
    """With one side, only the batch varies."""

    def inputs(size):
        x = torch.randn(2 + size, 3, *[sides[size % len(sides)]] * 2)
        return ((), {keyword: x}) if keyword else ((x,), {})

    return inputs


def tokens(size, **others):
    mask = torch.ones(2 + size, (12, 21)[size], dtype=torch.long)
    mask[0, -3:] = 0
    return (), {"input_ids": torch.randint(3, 99, mask.shape), "attention_mask": mask} | others


def decoding(size):
    """Dynamo cannot trace the making of an encoder-decoder's cache."""
    return {"decoder_input_ids": torch.randint(3, 99, (2 + size, 5 + 2 * size)), "use_cache": False}


def two_texts(size):
    return tokens(size, **decoding(size))


def torchvision(name, *sides, **options):
    return Architecture("torchvision", lambda m: m.models.get_model(name, **options), images(*sides or (64, 96)))


def timm(name, *sides, **options):
    return Architecture("timm", lambda m: m.create_model(name, **options), images(*sides or (64, 96)))


SMALL = {"hidden_size": 64, "intermediate_size": 96, "num_hidden_layers": 2, "num_attention_heads": 4}
TEXT = SMALL | {"vocab_size": 100, "pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}
DECODER = TEXT | {"num_key_value_heads": 2, "head_dim": 16}
PAIR = {
    "d_model": 64,
    "encoder_layers": 1,
    "decoder_layers": 1,
    "encoder_attention_heads": 4,
    "decoder_attention_heads": 4,
}


def transformers(model, inputs=tokens, **options):
    def make(library):
        kind = getattr(library, model)
        return kind(kind.config_class(**options))

    return Architecture("transformers", make, inputs)


def diffusers(model, inputs, **options):
    return Architecture("diffusers", lambda m: getattr(m, model)(**options), lambda size: (inputs(2 + size), {}))


def latents(n, channels=4):
    return torch.randn(n, channels, 8 * n, 8 * n)


def steps(n):
    return torch.randint(1000, (n,))


def speech(size):
    features = torch.randn(2 + size, 80, 100)
    return (features,), decoding(size)


# fmt: off
ARCHITECTURES = {
    "resnet18": torchvision("resnet18"),
    "resnext50": torchvision("resnext50_32x4d"),
    "vgg11": torchvision("vgg11_bn"),
    "squeezenet": torchvision("squeezenet1_1"),
    "googlenet": torchvision("googlenet", init_weights=False),
    "densenet121": torchvision("densenet121"),
    "shufflenet_v2": torchvision("shufflenet_v2_x0_5"),
    "mobilenet_v3": torchvision("mobilenet_v3_small"),
    "efficientnet_b0": torchvision("efficientnet_b0"),
    "regnet_y": torchvision("regnet_y_400mf"),
    "convnext": torchvision("convnext_tiny"),
    "swin_v2": torchvision("swin_v2_t", 64),
    "lraspp": torchvision("lraspp_mobilenet_v3_large", weights_backbone=None),
    "r2plus1d": Architecture("torchvision", lambda m: m.models.video.r2plus1d_18(), lambda size: ((torch.randn(2, 3, 4 + 4 * size, 32, 32),), {})),
    "vit": timm("vit_tiny_patch16_224", 64, img_size=64, depth=2),
    "beit": timm("beit_base_patch16_224", 64, img_size=64, depth=2),
    "eva02": timm("eva02_tiny_patch14_224", 56, img_size=56, depth=2),
    "mlp_mixer": timm("mixer_s16_224", 64, img_size=64),
    "convnext_v2": timm("convnextv2_atto"),
    "ghostnet": timm("ghostnet_050"),
    "resnest": timm("resnest14d"),
    "nfnet": timm("nf_regnet_b0"),
    "levit": timm("levit_128s", 224),
    "mobilevit": timm("mobilevit_xxs", 64, 128),
    "poolformer": timm("poolformer_s12"),
    "pvt_v2": timm("pvt_v2_b0"),
    "bert": transformers("BertForMaskedLM", **TEXT),
    "roberta": transformers("RobertaModel", **TEXT),
    "deberta_v2": transformers("DebertaV2Model", **TEXT, relative_attention=True, position_buckets=8, pos_att_type=["p2c", "c2p"]),
    "modernbert": transformers("ModernBertModel", **TEXT, cls_token_id=1, sep_token_id=2, local_attention=8),
    "gpt2": transformers("GPT2LMHeadModel", n_embd=64, n_layer=2, n_head=4, vocab_size=100, bos_token_id=1, eos_token_id=2),
    "gpt_neox": transformers("GPTNeoXForCausalLM", **TEXT),
    "bloom": transformers("BloomForCausalLM", hidden_size=64, n_layer=2, n_head=4, vocab_size=100),
    "llama": transformers("LlamaForCausalLM", **DECODER),
    "qwen3": transformers("Qwen3ForCausalLM", **DECODER),
    "gemma2": transformers("Gemma2ForCausalLM", **DECODER, sliding_window=8),
    "phi3": transformers("Phi3ForCausalLM", **TEXT),
    "t5": transformers("T5ForConditionalGeneration", two_texts, d_model=64, d_ff=96, d_kv=16, num_layers=1, num_heads=4, vocab_size=100),
    "bart": transformers("BartModel", two_texts, **PAIR, vocab_size=100),
    "whisper": transformers("WhisperModel", speech, **PAIR, max_source_positions=50),
    "wav2vec2": transformers("Wav2Vec2Model", lambda size: ((torch.randn(2, 2000 + 700 * size),), {}), **SMALL, conv_dim=(32,) * 7),
    "clip_vision": transformers("CLIPVisionModel", images(64), **SMALL, image_size=64, patch_size=16),
    "dinov2": transformers("Dinov2Model", images(56, 84), **SMALL, image_size=70),
    "segformer": transformers("SegformerForSemanticSegmentation", images(64, 96), depths=[1] * 4),
    "unet": diffusers("UNet2DModel", lambda n: (latents(n, 3), steps(n)), block_out_channels=(32, 64), layers_per_block=1,
                      down_block_types=("DownBlock2D", "AttnDownBlock2D"), up_block_types=("AttnUpBlock2D", "UpBlock2D")),
    "conditional_unet": diffusers("UNet2DConditionModel", lambda n: (latents(n), steps(n), torch.randn(n, 7, 32)), block_out_channels=(32, 64),
                                  layers_per_block=1, cross_attention_dim=32, down_block_types=("CrossAttnDownBlock2D", "DownBlock2D"),
                                  up_block_types=("UpBlock2D", "CrossAttnUpBlock2D")),
    "vae": diffusers("AutoencoderKL", lambda n: (latents(n, 3),), block_out_channels=(32, 64),
                     down_block_types=("DownEncoderBlock2D",) * 2, up_block_types=("UpDecoderBlock2D",) * 2),
    "dit": diffusers("DiTTransformer2DModel", lambda n: (torch.randn(n, 4, 16, 16), steps(n), steps(n)), num_layers=2,
                     num_attention_heads=2, attention_head_dim=32, sample_size=16),
    "sd3": diffusers("SD3Transformer2DModel", lambda n: (latents(n), torch.randn(n, 7, 32), torch.randn(n, 16), steps(n)), sample_size=32,
                     in_channels=4, out_channels=4, num_layers=2, num_attention_heads=2, attention_head_dim=16, joint_attention_dim=32,
                     caption_projection_dim=32, pooled_projection_dim=16, pos_embed_max_size=32),
    "flux": diffusers("FluxTransformer2DModel", lambda n: (torch.randn(n, 8 * n, 16), torch.randn(n, 7, 32), torch.randn(n, 16), torch.rand(n),
                                                           torch.rand(8 * n, 3), torch.zeros(7, 3)),
                      in_channels=16, num_layers=1, num_single_layers=1, num_attention_heads=2, attention_head_dim=16,
                      joint_attention_dim=32, pooled_projection_dim=16, axes_dims_rope=(4, 4, 8)),
}
# fmt: on
