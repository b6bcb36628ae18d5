"""Models from the Hugging Face Hub, images, sound and tensor files, read just as the command reads them."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from . import _native
from ._arrays import CODES_BY_NAME, from_tensor, to_tensor
from ._errors import InvalidArgument

__all__ = ["Audio", "fetch", "read_audio", "read_image", "read_tensor", "read_tensors", "write_tensor", "write_tensors"]

_Path: TypeAlias = str | os.PathLike[str]


def fetch(address: str) -> Path:
    """The local path of the model at ``hf://OWNER/REPO[@REVISION]/PATH``, with its data files beside it.

    It uses the cache and the environment variables of Hugging Face's own clients, and downloads only what is missing.
    If the hub can't be reached, it gives the cached copy, with a warning.

    A compiled file that is loaded from this path runs its native code. Given the address, a session leaves that out.
    """
    return _native.fetch(address)


def read_image(
    path: _Path,
    *,
    resize: Sequence[int] | None = None,
    color: Literal["rgb", "bgr", "gray"] = "rgb",
    layout: Literal["nchw", "nhwc"] = "nchw",
    scale: float | None = None,
    mean: float | Sequence[float] = 0.0,
    std: float | Sequence[float] = 1.0,
    dtype: DTypeLike = np.float32,
) -> NDArray[Any]:
    """A PNG or JPEG file as a batch of one image: upright, and over white where it is transparent.

    Each element is ``(level * scale - mean) / std``, with levels from 0 to 255. By default ``scale`` is 1/255 for a
    float ``dtype``, and else 1. ``mean`` and ``std`` are one number, or one for each channel. ``resize`` is the height
    and the width; resizing is bilinear and antialiased, with no crop.
    """
    code = CODES_BY_NAME.get(np.dtype(dtype).name)
    if code is None:
        raise InvalidArgument(f"an image can't be read as {np.dtype(dtype)}")
    if resize is not None and (np.shape(resize) != (2,) or not all(0 < side < 1 << 32 for side in resize)):
        raise InvalidArgument(f"resize is a height and a width, not {resize!r}")
    keywords = {
        "resize": resize,
        "color": color,
        "layout": layout,
        "scale": scale,
        "mean": np.ravel(mean).tolist(),
        "std": np.ravel(std).tolist(),
    }
    return from_tensor(_native.read_image(path, keywords, code))


@dataclass(frozen=True, eq=False)
class Audio:
    """One channel of sound, as floats that are at full scale at ±1, and how many of them make a second."""

    samples: NDArray[np.floating[Any]]
    rate: int


def read_audio(path: _Path) -> Audio:
    """The sound in a WAV file, with its channels averaged."""
    samples, rate = _native.read_audio(path)
    return Audio(from_tensor(samples), rate)


def read_tensor(path: _Path) -> NDArray[Any]:
    """The array in an ``.npy`` file, an ONNX ``.pb`` file, or an ``.npz`` file that has only one."""
    return from_tensor(_native.read_tensor(path))


def read_tensors(path: _Path) -> dict[str, NDArray[Any]]:
    """The arrays in an ``.npz`` file, by name, ready for ``InferenceSession.run``."""
    return {name: from_tensor(tensor) for name, tensor in _native.read_tensors(path)}


def write_tensor(path: _Path, array: ArrayLike) -> None:
    """Writes one array as ``.npy``, ``.pb`` or ``.npz``, whichever the path names, whole or not at all."""
    write_tensors(path, {"arr_0": array})


def write_tensors(path: _Path, arrays: Mapping[str, ArrayLike]) -> None:
    """Writes arrays under their names as ``.npz``, or a single one as ``.npy`` or ``.pb``, whole or not at all.

    In NumPy's formats, the types of ``ml_dtypes`` are widened to ``float32`` or ``int8``.
    """
    _native.write_tensors(path, [(name, to_tensor(array, name, None)) for name, array in arrays.items()])
