"""Models from timm, torchvision and transformers, each with one tensor as its result.

Each library is imported when it is needed, since that takes seconds in every worker.
"""

from typing import Any

import torch

DEBERTA_SMALL: dict[str, Any] = {
    "vocab_size": 32_000,
    "hidden_size": 768,
    "intermediate_size": 3072,
    "num_attention_heads": 12,
    "num_hidden_layers": 6,
    "relative_attention": True,
    "position_buckets": 256,
    "pos_att_type": ["p2c", "c2p"],
}


def from_timm(name: str) -> torch.nn.Module:
    import timm

    options: dict[str, Any] = {"zero_init_last": False} if name.startswith(("resne", "regnet")) else {}
    if name.startswith("mixer"):
        # Its classifier starts as zeros, which would leave nothing to compare.
        options["num_classes"] = 0
    return timm.create_model(name, **options)


def from_torchvision(name: str, **options: Any) -> torch.nn.Module:
    import torchvision

    return torchvision.models.get_model(name, **options)


class Segmenter(torch.nn.Module):
    def __init__(self, name: str) -> None:
        super().__init__()
        self.model = from_torchvision(name, weights_backbone=None)

    def forward(self, image: torch.Tensor) -> Any:
        return self.model(image)["out"]


class Keywords(torch.nn.Module):
    """Calls a Hugging Face model by keyword and returns its first output."""

    def __init__(self, model: torch.nn.Module, names: list[str], **fixed: Any) -> None:
        super().__init__()
        self.model, self.names, self.fixed = model, names, fixed

    def forward(self, *inputs: torch.Tensor) -> Any:
        return self.model(**dict(zip(self.names, inputs, strict=True)), **self.fixed)[0]


def from_transformers(kind: str, names: list[str], config: dict[str, Any]) -> Keywords:
    import transformers

    model = getattr(transformers, kind)
    options = {"add_pooling_layer": False} if kind == "BertModel" else {}
    return Keywords(model(model.config_class(**config), **options), names)


def whisper_encoder() -> torch.nn.Module:
    """Of the size that is called base."""
    config = {"d_model": 512, "encoder_layers": 6, "encoder_attention_heads": 8, "encoder_ffn_dim": 2048}
    whole = from_transformers("WhisperModel", ["input_features"], config | {"decoder_layers": 0})
    whole.model = whole.model.encoder
    return whole
