"""Models for the tests."""

import os
from pathlib import Path

import numpy as np
import onnx

DIGITS = Path(__file__).parents[3] / "configs/digits.onnx"
COMMAND = os.environ.get("ABREAST_COMMAND", "abreast")


def model(signature, body, **fields):
    """The bytes of a model in ONNX's text syntax."""
    proto = onnx.parser.parse_model(f'<ir_version: 11, opset_import: ["": 23]> graph {signature} {{ {body} }}')
    proto.MergeFrom(onnx.ModelProto(**fields))
    return proto.SerializeToString()


def identity(declared):
    return model(f"({declared} x) => ({declared} y)", "y = Identity(x)")


def images(count):
    return np.random.default_rng(count).random((count, 1, 8, 8), np.float32)
