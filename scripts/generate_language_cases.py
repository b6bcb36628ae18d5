#!/usr/bin/env python3
"""Makes cases of exported decoders, as DIR/<model>/: a prompt and then tokens, with ONNX Runtime's outputs.

Each step is fed the KV cache that the one before it gave.
"""

import argparse
import shutil
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnx_case
from numpy.typing import NDArray
from onnx_case import Feeds

BATCH, CAPACITY, ENCODED = 2, 48, 7
# Enough to pass a window of 8 tokens, and for a family of shapes to be planned.
STEPS = [11, 1, 1, 1]
# Activations are rounded to 8 bits for 4-bit weights, and each engine rounds them in its own way.
ERROR_OF_8_BITS = 5e-2
RANDOM = np.random.default_rng(0)


def outputs(path: Path, feeds: Feeds) -> list[NDArray[Any]]:
    """ONNX Runtime leaves any values in the empty slots of a windowed cache. Abreast leaves them as they were."""
    results = onnx_case.run(path, feeds)
    for cache in results[1:] if "attention_mask" in feeds else []:
        cache[:, :, feeds["attention_mask"].shape[1] :] = 0
    return results


def steps(path: Path) -> Iterator[Feeds]:
    graph = onnx.load(path, load_external_data=False).graph
    shapes = {value.name: [dim.dim_value for dim in value.type.tensor_type.shape.dim] for value in graph.input}
    operators = {node.op_type for node in graph.node}
    has_capacity = bool(operators & {"GroupQueryAttention", "TensorScatter"})
    depths = [shape[3] for shape in shapes.values() if len(shape) == 4 and shape[3]] or [32]
    caches: Feeds = {
        name: np.zeros((BATCH, shape[1], CAPACITY if has_capacity else 0, depths[0]), np.float32)
        for name, shape in shapes.items()
        if len(shape) == 4
    }
    encoded = RANDOM.standard_normal((BATCH, ENCODED, shapes.get("encoder_hidden_states", [1])[-1]), np.float32)
    past = 0
    for tokens in STEPS:
        mask = np.ones((BATCH, past + tokens), np.int64)
        # A decoder whose cache has no capacity is padded on the left.
        mask[1, : 0 if has_capacity else 3] = 0
        known: dict[str, NDArray[Any]] = {
            "input_ids": RANDOM.integers(5, 300, (BATCH, tokens)),
            "attention_mask": mask,
            "position_ids": np.tile(np.arange(past, past + tokens), (BATCH, 1)),
            "write_indices": np.full(BATCH, past),
            "nonpad_kv_seqlen": np.full(BATCH, past + tokens),
            "encoder_hidden_states": encoded,
            "encoder_attention_mask": np.tri(BATCH, ENCODED, ENCODED - BATCH, np.int64),
            "use_cache_branch": np.array([past > 0]),
        }
        feeds = {name: (known | caches)[name] for name in shapes}
        yield feeds
        for output, value in zip(graph.output, outputs(path, feeds), strict=True):
            name = output.name.replace("present", "past_key_values").removeprefix("updated_")
            # After the first step, a merged decoder gives empty tensors for the encoder's keys and values.
            if name in caches and value.size:
                caches[name] = value
        past += tokens


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("exports", type=Path, help="what export_seeded_language_models.py wrote")
    parser.add_argument("dir", type=Path)
    arguments = parser.parse_args()
    # ONNX Runtime's CPU kernels don't run the 16-bit exports, which are for CUDA.
    for export in sorted(folder for folder in arguments.exports.glob("*/") if not folder.name.endswith("f16")):
        folder = arguments.dir / export.name
        folder.mkdir(parents=True, exist_ok=True)
        (decoder,) = (path for path in export.glob("*.onnx") if not path.name.startswith("encoder"))
        shutil.copy(decoder, folder / "model.onnx")
        for data in export.glob("*.onnx.data"):
            shutil.copy(data, folder)
        error = ERROR_OF_8_BITS if export.name.endswith("int4") else onnx_case.RELATIVE_ERROR
        onnx_case.write(folder, steps(decoder), error, partial(outputs, decoder))


if __name__ == "__main__":
    main()
