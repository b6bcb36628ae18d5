#!/usr/bin/env python3
"""Writes cases for what ONNX's own leave out, as DIR/<case>/, with ONNX Runtime's outputs as the expected ones.

They cover the `com.microsoft` operators, quantised models, recurrent layers, old opsets and awkward attributes.
"""

import argparse
import logging
import shutil
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnx_case
from numpy.typing import NDArray
from onnx import helper
from onnx_case import Feeds
from onnxruntime import quantization

DIGITS = Path(__file__).parent.parent / "configs/digits.onnx"
MICROSOFT = "com.microsoft"
INT64 = np.iinfo(np.int64)

Operands = list[NDArray[Any] | None]

RANDOM = np.random.default_rng(0)


def floats(*shape: int) -> NDArray[np.float32]:
    return RANDOM.standard_normal(shape, np.float32)


def octets(*shape: int) -> NDArray[np.uint8]:
    return RANDOM.integers(0, 256, shape, np.uint8)


def ints(*values: int) -> NDArray[np.int64]:
    return np.array(values, np.int64)


@dataclass
class Case:
    """One node. Its first operand is the model's input, the rest are initializers, and None leaves one out."""

    name: str
    op: str
    operands: Operands
    attributes: dict[str, Any] = field(default_factory=dict)
    outputs: str = "y"
    opset: int = 21

    def write(self, folder: Path) -> None:
        given = {f"x{index}": value for index, value in enumerate(self.operands) if value is not None}
        names = [f"x{index}" if value is not None else "" for index, value in enumerate(self.operands)]
        domain, _, op = self.op.rpartition(".")
        outputs = self.outputs.split(",")
        first = given.pop("x0")
        graph = helper.make_graph(
            [helper.make_node(op, names, outputs, domain=domain, **self.attributes)],
            self.name,
            [helper.make_tensor_value_info("x0", helper.np_dtype_to_tensor_dtype(first.dtype), first.shape)],
            [helper.make_empty_tensor_value_info(name) for name in outputs if name],
            [onnx.numpy_helper.from_array(value, name) for name, value in given.items()],
        )
        opsets = [helper.make_opsetid("", self.opset), helper.make_opsetid(MICROSOFT, 1)]
        onnx.save(helper.make_model(graph, opset_imports=opsets, ir_version=10), folder / "model.onnx")
        onnx_case.write(folder, [{"x0": first}])


def microsoft() -> Iterator[Case]:
    x, row = floats(2, 5, 24), [floats(24) for _ in range(3)]
    yield Case("bias_gelu", f"{MICROSOFT}.BiasGelu", [x, row[0]])
    yield Case("fast_gelu", f"{MICROSOFT}.FastGelu", [x, row[0]])
    yield Case("quick_gelu", f"{MICROSOFT}.QuickGelu", [x])
    yield Case("simplified_layer_norm", "SimplifiedLayerNormalization", [x, row[0]])
    yield Case("skip_layer_norm", f"{MICROSOFT}.SkipLayerNormalization", [x, floats(2, 5, 24), *row], outputs="y,,,sum")
    yield Case("skip_rms_norm", f"{MICROSOFT}.SkipSimplifiedLayerNormalization", [x, floats(1, 5, 24), *row[:2]])
    product = f"{MICROSOFT}.FusedMatMul"
    yield Case("fused_matmul", product, [x, floats(2, 7, 5)], {"alpha": 0.5, "transA": 1, "transB": 1})
    yield Case("fused_matmul_batch", product, [x, floats(24, 5, 3)], {"transBatchA": 1, "transBatchB": 1})
    zero_points: Operands = [None, octets(6, 2), floats(6, 3) + 8, octets(6, 3), None]
    for bits, zeros in zip([4, 4, 4, 8, 2], zero_points, strict=True):
        name = f"matmul_{bits}_bits_{'symmetric' if zeros is None else zeros.dtype}"
        operands: Operands = [floats(2, 5, 40), octets(6, 3, 2 * bits), floats(6, 3), zeros, None, floats(6)]
        yield Case(name, f"{MICROSOFT}.MatMulNBits", operands, {"K": 40, "N": 6, "bits": bits, "block_size": 16})


def transformers() -> Iterator[Case]:
    x, lengths = floats(2, 5, 16), np.array([5, 3], np.int32)
    flags = (np.arange(5) < lengths[:, None]).astype(np.int32)
    fused, heads = f"{MICROSOFT}.Attention", {"num_heads": 2}
    projection: Operands = [floats(16, 48) / 4, floats(48)]
    yield Case("attention_lengths", fused, [x, *projection, lengths], heads)
    yield Case("attention_flags_and_bias", fused, [x, *projection, flags, None, floats(1, 2, 5, 5)], heads)
    past = floats(2, 2, 2, 3, 8)
    yield Case("attention_past", fused, [x, *projection, None, past], {**heads, "unidirectional": 1}, "y,present")
    multi = f"{MICROSOFT}.MultiHeadAttention"
    yield Case("multi_head", multi, [x, floats(2, 5, 16), floats(2, 5, 16), floats(48), flags], heads)
    cached: Operands = [x, floats(2, 5, 16), floats(2, 5, 16), None, None, None, past[0], past[1]]
    yield Case("multi_head_past", multi, cached, {**heads, "unidirectional": 1, "scale": 0.2}, "y,k,v")

    ids, tables = RANDOM.integers(0, 9, (2, 5), np.int32), [floats(9, 16), floats(7, 16), floats(2, 16)]
    embed: Operands = [ids, flags, *tables, floats(16), floats(16), flags]
    yield Case("embed_layer_norm", f"{MICROSOFT}.EmbedLayerNormalization", embed, outputs="y,lengths,sum")
    angles = floats(12, 8)
    turns: Operands = [np.cos(angles), np.sin(angles)]
    for name, positions in [("each", ids.astype(np.int64)), ("first", ints(4))]:
        yield Case(f"rotary_{name}", f"{MICROSOFT}.RotaryEmbedding", [floats(2, 5, 32), positions, *turns])

    def decoder(batch: int, tokens: int, seen: int, room: int, packed: bool = False) -> Operands:
        new = [floats(batch, tokens, width) for width in (64, 32, 32)]
        qkv: Operands = [np.concatenate(new, axis=2), None, None] if packed else [*new]
        cache = [floats(batch, 2, room, 16) * (np.arange(room) < seen)[:, None] for _ in range(2)]
        return [*qkv, *cache, np.full(batch, seen + tokens - 1, np.int32), np.array(seen + tokens, np.int32), *turns]

    grouped = {"num_heads": 4, "kv_num_heads": 2, "do_rotary": 1}
    variants: list[tuple[str, Operands, dict[str, Any]]] = [
        ("prompt", decoder(2, 5, 0, 0), {}),
        ("next_token", decoder(2, 1, 4, 4, packed=True), {"rotary_interleaved": 1}),
        ("window", decoder(1, 3, 4, 9), {"local_window_size": 3, "softcap": 2.0}),
    ]
    for name, operands, more in variants:
        yield Case(f"group_query_{name}", f"{MICROSOFT}.GroupQueryAttention", operands, grouped | more, "y,k,v")

    codes, scales = octets(16, 6), np.abs(floats(6))
    yield Case("dynamic_quantize_matmul", f"{MICROSOFT}.DynamicQuantizeMatMul", [x, codes, scales, octets(6), scales])
    operands = [octets(2, 5, 16), codes, scales[:1], scales, octets(1), octets(6), scales]
    yield Case("matmul_integer_to_float", f"{MICROSOFT}.MatMulIntegerToFloat", operands)


def recurrent() -> Iterator[Case]:
    def layer(gates: int) -> Operands:
        weights: Operands = [floats(2, gates * 4, 6) / 2, floats(2, gates * 4, 4) / 2, floats(2, gates * 8)]
        return [floats(5, 3, 6), *weights, np.array([5, 2, 4], np.int32), floats(2, 3, 4)]

    both = {"direction": "bidirectional", "hidden_size": 4}
    yield Case("lstm", "LSTM", [*layer(4), floats(2, 3, 4), floats(2, 12)], both, "y,h,c")
    yield Case("gru", "GRU", layer(3), both, "y,h")
    yield Case("gru_linear_before_reset", "GRU", layer(3), {**both, "linear_before_reset": 1}, "y,h")
    yield Case("rnn", "RNN", layer(1), {**both, "activations": ["Relu", "Tanh"], "clip": 1.5}, "y,h")


def attributes() -> Iterator[Case]:
    image = floats(1, 2, 7, 6)
    yield Case("softmax_11_flattens", "Softmax", [image], opset=11)
    yield Case("clip_6", "Clip", [image], {"min": -0.5}, opset=9)
    yield Case("pad_2", "Pad", [image], {"pads": [0, 0, 1, -2, 0, 0, 2, 1], "value": 3.0}, opset=9)
    yield Case("slice_1", "Slice", [image], {"starts": [-3], "ends": [100], "axes": [2]}, opset=9)
    yield Case("upsample_9", "Upsample", [image, np.array([1, 1, 2, 1.5], np.float32)], {"mode": "linear"}, opset=9)
    yield Case(
        "slice_extremes", "Slice", [image, ints(-1, INT64.min), ints(INT64.min, INT64.max), ints(2, 3), ints(-2, 4)]
    )
    yield Case("conv_same_lower", "Conv", [image, floats(3, 2, 2, 4)], {"auto_pad": "SAME_LOWER", "strides": [2, 1]})
    yield Case("pool_same_lower", "AveragePool", [image], {"auto_pad": "SAME_LOWER", "kernel_shape": [2, 2]})
    yield Case("global_lp_pool", "GlobalLpPool", [image], {"p": 3})
    for mode in ["round_prefer_floor", "round_prefer_ceil"]:
        yield Case(f"resize_tie_{mode}", "Resize", [image, None, None, ints(1, 2, 14, 3)], {"nearest_mode": mode})
    yield Case("einsum_of_three", "Einsum", [image, floats(6, 4), floats(1, 4, 7)], {"equation": "...ij,jk,aki->a...k"})


class Calibration(quantization.CalibrationDataReader):
    def __init__(self, feeds: Feeds) -> None:
        self.batches = iter([feeds])

    def get_next(self) -> Feeds | None:
        return next(self.batches, None)


def quantised_digits(folder: Path, form: str) -> None:
    """The quick start's model in one of ONNX Runtime's quantised forms. A step of 8 bits may round either way."""
    feeds = {"image": np.abs(np.sin(floats(16, 1, 8, 8)))}
    if form == "dynamic":
        quantization.quantize_dynamic(DIGITS, folder / "model.onnx", weight_type=quantization.QuantType.QUInt8)
    else:
        quantization.quantize_static(
            DIGITS,
            folder / "model.onnx",
            Calibration(feeds),
            quant_format=quantization.QuantFormat[form],
            op_types_to_quantize=["Conv", "Gemm"] if form == "QDQ" else ["Conv"],
            per_channel=True,
            # ONNX Runtime's own 8-bit products saturate on processors without VNNI, unless weights have 7 bits.
            reduce_range=True,
            activation_type=quantization.QuantType.QUInt8,
        )
    onnx_case.write(folder, [feeds], relative_error=1 / 255)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dir", type=Path)
    root = parser.parse_args().dir
    logging.disable(logging.WARNING)

    def fresh(name: str) -> Path:
        folder: Path = root / name
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(parents=True)
        return folder

    for case in [*microsoft(), *transformers(), *recurrent(), *attributes()]:
        case.write(fresh(case.name))
    for form in ["QDQ", "QOperator", "dynamic"]:
        quantised_digits(fresh(f"digits_{form.lower()}"), form)


if __name__ == "__main__":
    main()
