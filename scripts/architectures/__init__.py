"""The architectures that `bench_gpu.py` times, with seeded weights. A case is named MODEL-bBATCH."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch

from . import diffusion, handwritten, libraries

Inputs = dict[str, torch.Tensor]


@dataclass
class Architecture:
    build: Callable[[], torch.nn.Module]
    inputs: Callable[[int], Inputs]
    """For a batch of this size."""


def floats(**shapes: tuple[int, ...]) -> Callable[[int], Inputs]:
    return lambda batch: {name: torch.randn(batch, *shape) for name, shape in shapes.items()}


def tokens(length: int, batch: int) -> Inputs:
    """The last sixteenth of each row is padding."""
    ids = torch.randint(1000, 30000, (batch, length))
    mask = torch.ones_like(ids)
    mask[:, length - length // 16 :] = 0
    return {"input_ids": ids, "attention_mask": mask}


def transformer(kind: str, inputs: Callable[[int], Inputs], **config: Any) -> Architecture:
    return Architecture(lambda: libraries.from_transformers(kind, list(inputs(1)), config), inputs)


def text(kind: str, length: int, **config: Any) -> Architecture:
    return transformer(kind, partial(tokens, length), **config)


IMAGE, CLIP, SCENE = floats(image=(3, 224, 224)), floats(clip=(3, 16, 112, 112)), floats(image=(3, 520, 520))
SMALL_LLAMA: dict[str, Any] = {
    "hidden_size": 960,
    "intermediate_size": 2560,
    "num_attention_heads": 15,
    "num_key_value_heads": 5,
    "num_hidden_layers": 8,
    "use_cache": False,
}
# Any other name is one of timm's.
ARCHITECTURES = {
    "vit": Architecture(partial(libraries.from_timm, "vit_base_patch16_224"), IMAGE),
    "bert": text("BertModel", 128),
    "minilm": text("BertModel", 128, hidden_size=384, num_hidden_layers=6, intermediate_size=1536),
    "t5_encoder": text("T5EncoderModel", 512),
    "deberta": text("DebertaV2Model", 384, **libraries.DEBERTA_SMALL),
    "modernbert": text("ModernBertModel", 2048, num_hidden_layers=9),
    "llama_prompt": text("LlamaModel", 1024, **SMALL_LLAMA),
    "whisper_encoder": Architecture(libraries.whisper_encoder, floats(input_features=(80, 3000))),
    "wav2vec2": transformer("Wav2Vec2Model", floats(input_values=(80_000,))),
    "segformer": transformer("SegformerForSemanticSegmentation", floats(pixel_values=(3, 512, 512)), num_labels=150),
    "videomae": transformer("VideoMAEModel", floats(pixel_values=(16, 3, 224, 224)), num_hidden_layers=6),
    "r3d_18": Architecture(partial(libraries.from_torchvision, "r3d_18"), CLIP),
    "r2plus1d_18": Architecture(partial(libraries.from_torchvision, "r2plus1d_18"), CLIP),
    "deeplabv3": Architecture(partial(libraries.Segmenter, "deeplabv3_resnet50"), SCENE),
    "lraspp": Architecture(partial(libraries.Segmenter, "lraspp_mobilenet_v3_large"), SCENE),
    "image_decoder": Architecture(diffusion.image_decoder, floats(latents=(4, 32, 32))),
    "denoiser": Architecture(diffusion.Denoiser, floats(latents=(4, 64, 64), time=(320,), text=(77, 768))),
    "unet3d": Architecture(handwritten.UNet3d, floats(volume=(1, 64, 64, 64))),
    "upscaler": Architecture(handwritten.upscaler, floats(image=(3, 128, 128))),
    "vocoder": Architecture(handwritten.vocoder, floats(spectrum=(80, 200))),
    "bilstm": Architecture(handwritten.Tagger, floats(features=(200, 256))),
}

STANDING = [f"{model}-b{batch}" for model in ["resnet50", "vit", "bert", "minilm"] for batch in (1, 32)]
VARIED = [
    *["regnety_032-b13", "mobilenetv3_large_100-b27", "densenet121-b7", "resnext50_32x4d-b11", "inception_v3-b9"],
    *["convnextv2_tiny-b5", "maxvit_tiny_rw_224-b7", "beit_base_patch16_224-b9", "levit_256-b21"],
    *["mixer_b16_224-b11", "poolformer_s24-b15", "xcit_small_12_p16_224-b19"],
    *["t5_encoder-b7", "deberta-b5", "modernbert-b3", "llama_prompt-b3", "whisper_encoder-b3", "wav2vec2-b5"],
    *["segformer-b3", "deeplabv3-b3", "lraspp-b5", "videomae-b3", "r3d_18-b5", "r2plus1d_18-b3", "unet3d-b1"],
    *["image_decoder-b3", "denoiser-b3", "upscaler-b1", "vocoder-b3", "bilstm-b17"],
]


def free_axes(model: torch.nn.Module, inputs: Inputs, axes: dict[int, Any]) -> Any:
    """The exporter's `dynamic_shapes`, with the same axes free in every input."""
    collection: Any = torch.export.ShapesCollection
    shapes = collection()
    for tensor in inputs.values():
        shapes[tensor] = axes
    return shapes.dynamic_shapes(model, tuple(inputs.values()))


@torch.no_grad()
def build(case: str) -> tuple[torch.nn.Module, Inputs]:
    name, batch = case.split("-b")
    architecture = ARCHITECTURES.get(name) or Architecture(partial(libraries.from_timm, name), IMAGE)
    torch.manual_seed(0)
    model = architecture.build().eval()
    # One training step settles the batch statistics, so activations keep a trained model's range.
    norms = [layer for layer in model.modules() if isinstance(layer, torch.nn.modules.batchnorm._BatchNorm)]
    for norm in norms:
        norm.train().momentum = 1.0
    if norms:
        model(*architecture.inputs(4).values())
    return model.eval(), architecture.inputs(int(batch))
