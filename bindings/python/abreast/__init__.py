"""Runs one ONNX model across every accelerator in a machine, through ONNX Runtime's interface.

import abreast as ort

session = ort.InferenceSession("model.onnx")
(probabilities,) = session.run(None, {"image": image})
"""

from . import io
from ._devices import Device, devices, unavailable
from ._errors import Error, Fail, InvalidArgument, InvalidGraph, NoDevice, NoSuchFile
from ._generate import Completion, Decoding, Generator, Stream
from ._model import ModelMetadata, NodeArg
from ._native import VERSION
from ._options import (
    ExecutionMode,
    GraphOptimizationLevel,
    SessionOptions,
    disable_telemetry_events,
    set_default_logger_severity,
)
from ._providers import get_available_providers, get_device
from ._session import InferenceSession
from ._settings import Settings
from ._state import State

__version__ = VERSION

__all__ = [
    "Completion",
    "Decoding",
    "Device",
    "Error",
    "ExecutionMode",
    "Fail",
    "Generator",
    "GraphOptimizationLevel",
    "InferenceSession",
    "InvalidArgument",
    "InvalidGraph",
    "ModelMetadata",
    "NoDevice",
    "NoSuchFile",
    "NodeArg",
    "SessionOptions",
    "Settings",
    "State",
    "Stream",
    "devices",
    "disable_telemetry_events",
    "get_available_providers",
    "get_device",
    "io",
    "set_default_logger_severity",
    "unavailable",
]
