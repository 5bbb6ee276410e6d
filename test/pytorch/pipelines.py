"""Small pipelines of diffusers with random weights, and what diffusers itself makes of a sampler's noise."""

import copy
import itertools

import diffusers
import numpy as np
import torch
import transformers
from tokenizers.pre_tokenizers import ByteLevel

LATENT_SCHEDULE = {"beta_start": 0.00085, "beta_end": 0.012, "beta_schedule": "scaled_linear", "steps_offset": 1}
PROMPT_LENGTH = 16


def randomized(network):
    """Fresh norms and biases are ones and zeros, which would hide a mistake."""
    with torch.no_grad():
        for weight in network.parameters():
            if weight.ndim == 1:
                weight += 0.1 * torch.randn_like(weight)
    return network.eval()


def make_tokenizer(**options):
    letters = sorted(ByteLevel.alphabet())
    words = [*letters, *(f"{letter}</w>" for letter in letters), "ca", "cat</w>", "<|startoftext|>", "<|endoftext|>"]
    vocabulary, merges = {word: number for number, word in enumerate(words)}, [("c", "a"), ("ca", "t</w>")]
    return transformers.CLIPTokenizer(vocab=vocabulary, merges=merges, **{"model_max_length": PROMPT_LENGTH} | options)


def make_text_encoder(kind=transformers.CLIPTextModel, layers=1):
    sizes = {"hidden_size": 16, "intermediate_size": 32, "num_attention_heads": 2, "projection_dim": 8}
    tokens = {"vocab_size": 516, "bos_token_id": 514, "eos_token_id": 515, "max_position_embeddings": PROMPT_LENGTH}
    return randomized(kind(transformers.CLIPTextConfig(num_hidden_layers=layers, **sizes, **tokens)))


def make_vae(**options):
    blocks = {"down_block_types": ["DownEncoderBlock2D"] * 2, "up_block_types": ["UpDecoderBlock2D"] * 2}
    return randomized(
        diffusers.AutoencoderKL(**blocks | {"block_out_channels": [8, 16], "norm_num_groups": 4} | options)
    )


def make_unet(**options):
    settings = {
        "sample_size": 8,
        "block_out_channels": [16, 32],
        "layers_per_block": 1,
        "down_block_types": ["DownBlock2D", "CrossAttnDownBlock2D"],
        "up_block_types": ["UpBlock2D", "UpBlock2D"],
        "cross_attention_dim": 16,
        "attention_head_dim": 2,
        "norm_num_groups": 4,
    }
    return randomized(diffusers.UNet2DConditionModel(**settings | options))


def make_safety_checker():
    from diffusers.pipelines.stable_diffusion import StableDiffusionSafetyChecker

    vision = {"hidden_size": 16, "intermediate_size": 32, "num_attention_heads": 2, "num_hidden_layers": 1}
    config = transformers.CLIPConfig(vision_config=vision | {"image_size": 12, "patch_size": 4}, projection_dim=8)
    checker = StableDiffusionSafetyChecker(config).eval()
    for concepts in (checker.concept_embeds, checker.special_care_embeds):
        concepts.data.normal_()
    return {
        "safety_checker": checker,
        "feature_extractor": transformers.CLIPImageProcessor(size={"shortest_edge": 12}, crop_size=12),
    }


def stable_diffusion(**components):
    torch.manual_seed(0)
    usual = {
        "unet": make_unet(),
        "vae": make_vae(),
        "text_encoder": make_text_encoder(),
        "tokenizer": make_tokenizer(),
        "scheduler": diffusers.PNDMScheduler(skip_prk_steps=True, **LATENT_SCHEDULE),
        "safety_checker": None,
        "feature_extractor": None,
    }
    return diffusers.StableDiffusionPipeline(**usual | components, requires_safety_checker=False)


def least_stable_diffusion():
    torch.manual_seed(0)
    blocks = {"block_out_channels": [8], "down_block_types": ["DownBlock2D"], "up_block_types": ["UpBlock2D"]}
    vae = make_vae(block_out_channels=[4, 4], norm_num_groups=2)
    return stable_diffusion(unet=make_unet(sample_size=4, **blocks), vae=vae)


def stable_diffusion_xl():
    torch.manual_seed(0)
    added = {
        "addition_embed_type": "text_time",
        "addition_time_embed_dim": 4,
        "projection_class_embeddings_input_dim": 32,
    }
    return diffusers.StableDiffusionXLPipeline(
        unet=make_unet(cross_attention_dim=32, use_linear_projection=True, transformer_layers_per_block=2, **added),
        vae=make_vae(latents_mean=[0.1, -0.2, 0.3, 0.0], latents_std=[1.0, 0.5, 2.0, 1.5]),
        text_encoder=make_text_encoder(layers=2),
        text_encoder_2=make_text_encoder(transformers.CLIPTextModelWithProjection, layers=2),
        tokenizer=make_tokenizer(),
        tokenizer_2=make_tokenizer(pad_token="!"),
        scheduler=diffusers.EulerDiscreteScheduler(timestep_spacing="leading", **LATENT_SCHEDULE),
        add_watermarker=False,
    )


def dit():
    torch.manual_seed(0)
    sizes = {"num_attention_heads": 2, "attention_head_dim": 8, "num_layers": 2, "sample_size": 8, "out_channels": 8}
    transformer = randomized(diffusers.DiTTransformer2DModel(**sizes))
    labels = {1: "goldfish, Carassius auratus", 207: "golden retriever"}
    return diffusers.DiTPipeline(transformer, make_vae(), diffusers.DDIMScheduler(clip_sample=False), labels)


def unconditional(**options):
    torch.manual_seed(0)
    settings = {
        "sample_size": 8,
        "block_out_channels": [8, 8],
        "layers_per_block": 1,
        "down_block_types": ["DownBlock2D", "DownBlock2D"],
        "up_block_types": ["UpBlock2D", "UpBlock2D"],
        "norm_num_groups": 4,
    }
    return diffusers.DDPMPipeline(randomized(diffusers.UNet2DModel(**settings | options)), diffusers.DDPMScheduler())


class GivenNoise(torch.overrides.TorchFunctionMode):
    """Has `torch.randn` return `draw(0)`, `draw(1)`..."""

    def __init__(self, draw):
        super().__init__()
        self.draws = map(draw, itertools.count())

    def __torch_function__(self, function, types, arguments=(), options=None):
        result = function(*arguments, **options or {})
        if function is not torch.randn:
            return result
        noise = torch.as_tensor(next(self.draws)).to(result)
        return torch.cat([noise] * (len(result) // len(noise)))  # DiT's pipeline steps both halves of its batch.


class ScaledEuler(diffusers.EulerDiscreteScheduler):
    """For DDPMPipeline and DiTPipeline, which don't scale the first noise, and take the network's input for the sample.

    Its samples are the network's inputs, so those pipelines then compute what Stable Diffusion's does with Euler.
    """

    def scale_model_input(self, sample, timestep):
        return sample

    def step(self, prediction, timestep, sample, **options):
        self.is_scale_input_called, position = True, self.index_for_timestep(timestep)
        before, after = (self.sigmas[position : position + 2] ** 2 + 1) ** 0.5
        first_scale = self.init_noise_sigma.to(before) if position == 0 else before
        result = super().step(prediction, timestep, sample * first_scale, **options)
        result.prev_sample = result.prev_sample / after
        return result


def scheduler_for(pipeline, name):
    config = pipeline.scheduler.config
    if name == "euler" and not hasattr(pipeline, "tokenizer"):
        return ScaledEuler.from_config(config)
    if name in ("ddpm", "ddim"):
        kind = diffusers.DDPMScheduler if name == "ddpm" else diffusers.DDIMScheduler
        return kind.from_config(config, **{"clip_sample": False} if hasattr(pipeline, "vae") else {})
    kinds = {"euler": diffusers.EulerDiscreteScheduler, "dpmsolver++": diffusers.DPMSolverMultistepScheduler}
    return kinds[name].from_config(config)


def reference(pipeline, sampler, count, *, steps, seed, scheduler=None, **arguments):
    """The pictures of diffusers' own pipeline, from the sampler's noise."""
    pipeline = copy.copy(pipeline)
    if scheduler:
        pipeline.scheduler = scheduler_for(pipeline, scheduler) if isinstance(scheduler, str) else scheduler
    pipeline.set_progress_bar_config(disable=True)
    if isinstance(pipeline, diffusers.DDPMPipeline | diffusers.DDIMPipeline):
        arguments["batch_size"] = count
    size = {name: arguments[name] for name in ("height", "width") if name in arguments}
    with GivenNoise(lambda draw: sampler.noise(count, seed=seed, draw=draw, **size)):
        images = pipeline(num_inference_steps=steps, output_type="pt", **arguments).images
    return (images.float() * 255).round().to(torch.uint8).permute(0, 2, 3, 1).cpu().numpy()


def psnr(pictures, wanted):
    """Of the worst picture."""
    assert pictures.shape == wanted.shape and pictures.dtype == wanted.dtype == np.uint8
    assert min(picture.std() for picture in wanted) > 5, "flat pictures would agree too easily"
    error = ((pictures.astype(np.float64) - wanted) ** 2).mean((1, 2, 3)).max()
    return 10 * np.log10(255**2 / error) if error else np.inf
