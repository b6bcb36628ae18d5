#!/usr/bin/env python3
"""Writes what configs/imagenet.yaml runs: timm's ResNet-18 as ONNX, ImageNet's labels and a photograph."""

import argparse
from importlib.resources import files
from pathlib import Path

import timm
import torch
from timm.data.imagenet_info import ImageNetInfo


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dir", type=Path, nargs="?", default=Path(__file__).parent.parent / "configs/resnet18")
    folder = parser.parse_args().dir
    folder.mkdir(parents=True, exist_ok=True)

    model = torch.nn.Sequential(timm.create_model("resnet18.a1_in1k", pretrained=True), torch.nn.Softmax(dim=1))
    torch.onnx.export(
        model.eval(),
        (torch.zeros(1, 3, 224, 224),),
        str(folder / "model.onnx"),
        input_names=["image"],
        output_names=["probabilities"],
        dynamic_axes={"image": {0: "batch"}, "probabilities": {0: "batch"}},
        opset_version=17,
        dynamo=False,
    )
    classes = ImageNetInfo("imagenet-1k")
    labels = (classes.index_to_description(index).split(",")[0] for index in range(1000))
    (folder / "labels.txt").write_text("".join(f"{label}\n" for label in labels), encoding="utf-8")
    (folder / "coffee.png").write_bytes(files("skimage").joinpath("data/coffee.png").read_bytes())


if __name__ == "__main__":
    main()
