#!/usr/bin/env python3
"""Trains the quick start's digit classifier, and writes it, its labels and some held-out images to configs/.

The data are scikit-learn's copy of "Optical Recognition of Handwritten Digits", by E. Alpaydin and
C. Kaynak (UCI Machine Learning Repository, CC BY 4.0).
"""

from pathlib import Path

import numpy as np
import torch
from PIL import Image
from sklearn.datasets import load_digits
from torch import nn

CONFIGS = Path(__file__).parent.parent / "configs"
LABELS = ["zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine"]
HELD_OUT = 360
EPOCHS = 30
BATCH = 32


def network() -> nn.Sequential:
    def block(inputs: int, outputs: int) -> list[nn.Module]:
        return [nn.Conv2d(inputs, outputs, 3, padding=1), nn.BatchNorm2d(outputs), nn.ReLU(), nn.MaxPool2d(2)]

    return nn.Sequential(*block(1, 16), *block(16, 32), nn.Flatten(), nn.Dropout(0.2), nn.Linear(128, len(LABELS)))


def train(model: nn.Module, images: torch.Tensor, digits: torch.Tensor) -> None:
    optimizer = torch.optim.AdamW(model.parameters(), lr=3e-3)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, EPOCHS)
    for _ in range(EPOCHS):
        for batch in torch.randperm(len(images)).split(BATCH):
            optimizer.zero_grad()
            nn.functional.cross_entropy(model(images[batch]), digits[batch]).backward()
            optimizer.step()
        schedule.step()


def write_images(images: torch.Tensor, digits: torch.Tensor) -> None:
    """The first of each digit, enlarged."""
    (CONFIGS / "digits").mkdir(exist_ok=True)
    for digit, label in enumerate(LABELS):
        levels = (images[digits == digit][0, 0].numpy() * 255).round().astype(np.uint8)
        image = Image.fromarray(levels).resize((64, 64), Image.Resampling.NEAREST)
        image.save(CONFIGS / "digits" / f"{label}.png")
        if label == "seven":
            image.save(CONFIGS / "seven.png")


def main() -> None:
    torch.manual_seed(0)
    torch.set_num_threads(1)
    data = load_digits()
    # Dark ink on white, from 0 to 1, as a scan would be.
    images = 1 - torch.tensor(data.images, dtype=torch.float32)[:, None] / 16
    digits = torch.tensor(data.target)

    model = network()
    train(model, images[:-HELD_OUT], digits[:-HELD_OUT])
    model = nn.Sequential(model, nn.Softmax(dim=1)).eval()
    images, digits = images[-HELD_OUT:], digits[-HELD_OUT:]
    print(f"{int((model(images).argmax(1) == digits).sum())} of {HELD_OUT} held-out images right")

    torch.onnx.export(
        model,
        (images[:1],),
        str(CONFIGS / "digits.onnx"),
        input_names=["image"],
        output_names=["probabilities"],
        dynamic_axes={"image": {0: "batch"}, "probabilities": {0: "batch"}},
        opset_version=17,
        dynamo=False,
    )
    (CONFIGS / "digits.txt").write_text("".join(f"{label}\n" for label in LABELS))
    write_images(images, digits)


if __name__ == "__main__":
    main()
