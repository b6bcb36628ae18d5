#!/usr/bin/env python3
"""Exports the large test models with both of PyTorch's exporters, as DIR/<model>-<exporter>/ in ONNX's test layout."""

import argparse
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import onnx_case
import timm
import torch
import transformers
from architectures.libraries import Keywords

EXPORTERS = {"torchscript": 17, "dynamo": 20}


def resnet18(seeded: bool) -> torch.nn.Module:
    return timm.create_model("resnet18.a1_in1k", pretrained=not seeded)


def resnet50(seeded: bool) -> torch.nn.Module:
    if not seeded:
        return timm.create_model("resnet50.a1_in1k", pretrained=True)
    model = timm.create_model("resnet50", zero_init_last=False, norm_layer=partial(torch.nn.BatchNorm2d, momentum=1))
    # One training step settles the batch statistics, so activations keep a trained model's range.
    model.train()(torch.randn(4, 3, 224, 224))
    return model


def bert(seeded: bool) -> torch.nn.Module:
    kind: Any = transformers.BertModel
    if seeded:
        model = kind(transformers.BertConfig(), add_pooling_layer=False)
    else:
        model = kind.from_pretrained("google-bert/bert-base-uncased", add_pooling_layer=False)
    return Keywords(model, ["input_ids", "attention_mask"])


def vit(seeded: bool) -> torch.nn.Module:
    kind: Any = transformers.ViTForImageClassification
    if seeded:
        model = kind(transformers.ViTConfig(num_labels=1000))
    else:
        model = kind.from_pretrained("google/vit-base-patch16-224")
    return Keywords(model, ["pixel_values"])


def distilgpt2(seeded: bool) -> torch.nn.Module:
    kind: Any = transformers.GPT2LMHeadModel
    model = kind(transformers.GPT2Config(n_layer=6)) if seeded else kind.from_pretrained("distilbert/distilgpt2")
    return Keywords(model, ["input_ids", "attention_mask"], use_cache=False)


def images(*shapes: tuple[int, ...]) -> list[onnx_case.Feeds]:
    return [{"image": onnx_case.normal(*shape)} for shape in shapes]


TEXT = [onnx_case.tokens(1, 128), onnx_case.tokens(2, 37)]
TEXT_AXES = {0: "batch", 1: "length"}

# How to build each model, its data sets, and the axes that vary.
MODELS: dict[str, tuple[Callable[[bool], torch.nn.Module], list[onnx_case.Feeds], dict[int, str]]] = {
    "resnet18": (resnet18, images((1, 3, 64, 64)), {0: "batch", 2: "height", 3: "width"}),
    "resnet50": (resnet50, images((1, 3, 224, 224), (2, 3, 160, 192)), {0: "batch", 2: "height", 3: "width"}),
    "bert": (bert, TEXT, TEXT_AXES),
    "vit": (vit, images((1, 3, 224, 224), (2, 3, 224, 224)), {0: "batch"}),
    "distilgpt2": (distilgpt2, TEXT, TEXT_AXES),
}


@torch.no_grad()
def export(name: str, exporter: str, seeded: bool, folder: Path) -> None:
    build, input_sets, axes = MODELS[name]
    torch.manual_seed(0)
    model = build(seeded).eval()
    example = input_sets[-1]
    arguments = tuple(torch.from_numpy(value) for value in example.values())
    options: dict[str, Any] = {"dynamic_axes": dict.fromkeys(example, axes)}
    if exporter == "dynamo":
        each = tuple(axes for _ in arguments)
        options = {"dynamic_shapes": (each,) if isinstance(model, Keywords) else each, "verbose": False}
    folder.mkdir(parents=True, exist_ok=True)
    torch.onnx.export(
        model,
        arguments,
        str(folder / "model.onnx"),
        input_names=list(example),
        output_names=["output"],
        opset_version=EXPORTERS[exporter],
        dynamo=exporter == "dynamo",
        **options,
    )
    onnx_case.write(folder, input_sets)


def main() -> None:
    cases = [f"{name}-{exporter}" for name in MODELS for exporter in EXPORTERS]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dir", type=Path)
    parser.add_argument("cases", nargs="*", default=cases, help=f"any of {', '.join(cases)}")
    parser.add_argument(
        "--seeded", action="store_true", help="seeded weights instead of trained ones: needs no network"
    )
    arguments = parser.parse_args()
    for case in arguments.cases:
        if case not in cases:
            parser.error(f"unknown case {case}")
        if not onnx_case.is_complete(arguments.dir / case):
            name, exporter = case.split("-")
            export(name, exporter, arguments.seeded, arguments.dir / case)
            print(f"exported {case}", flush=True)


if __name__ == "__main__":
    main()
