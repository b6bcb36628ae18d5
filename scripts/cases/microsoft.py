"""The `com.microsoft` activations, normalisations and products."""

from collections.abc import Iterator
from dataclasses import replace

import ml_dtypes
import numpy as np

from .case import MICROSOFT, RANDOM, Attributes, Case, Operands, float32s, floats, int32s, ints, octets


def cases() -> Iterator[Case]:
    yield from activations()
    yield from normalisations()
    yield from embeddings()
    yield from fused_products()
    yield from block_quantised_products()
    yield from block_quantised_tables()
    yield from integer_products()
    yield from quantisers()


def activations() -> Iterator[Case]:
    x, bias = floats(2, 5, 24), floats(24)
    yield Case("gelu", f"{MICROSOFT}.Gelu", [x])
    yield Case("bias_gelu", f"{MICROSOFT}.BiasGelu", [x, bias])
    yield Case("fast_gelu", f"{MICROSOFT}.FastGelu", [x, bias])
    yield Case("quick_gelu", f"{MICROSOFT}.QuickGelu", [x])
    yield Case("quick_gelu_alpha", f"{MICROSOFT}.QuickGelu", [x], {"alpha": 0.5})


def normalisations() -> Iterator[Case]:
    x, (gain, shift, bias) = floats(2, 5, 24), floats(3, 24)
    simplified = "SimplifiedLayerNormalization"
    yield Case("simplified_layer_norm", simplified, [x, gain])
    over_two_axes = {"axis": 1, "epsilon": 0.1, "stash_type": 1}
    yield Case("simplified_layer_norm_statistics", simplified, [x, floats(5, 24)], over_two_axes, "y,inverse")

    centred, rms = f"{MICROSOFT}.SkipLayerNormalization", f"{MICROSOFT}.SkipSimplifiedLayerNormalization"
    yield Case("skip_layer_norm", centred, [x, floats(2, 5, 24), gain, shift, bias], outputs="y,,,sum")
    yield Case("skip_rms_norm", rms, [x, floats(1, 5, 24), gain, bias])
    everything = "y,mean,inverse,sum"
    yield Case(
        "skip_layer_norm_statistics", centred, [x, floats(5, 24), gain, None, bias], {"epsilon": 0.1}, everything
    )
    yield Case("skip_rms_norm_statistics", rms, [x[0], floats(5, 24), gain], {"epsilon": 0.1}, everything)
    yield Case("skip_rms_norm", rms, [x, floats(2, 5, 24), gain, bias], outputs="y,,,sum").in_half_precision()

    # The statistics are float32, and as exact as that, whatever the operands' type.
    halves: Operands = [value.astype(np.float16) for value in (x, floats(2, 5, 24), gain, shift, bias)]
    yield Case("skip_layer_norm_statistics_float16", centred, halves, outputs="_y,mean,inverse", relative_error=1e-6)


def embeddings() -> Iterator[Case]:
    embed = f"{MICROSOFT}.EmbedLayerNormalization"
    ids, flags = RANDOM.integers(0, 7, (2, 5), np.int32), int32s(1, 1, 1, 1, 1, 1, 1, 1, 0, 0).reshape(2, 5)
    words, places, segments, (gain, shift) = floats(9, 16), floats(7, 16), floats(2, 16), floats(2, 16)
    with_segments: Operands = [ids, flags, words, places, segments, gain, shift]
    yield Case("embed_layer_norm", embed, [*with_segments, flags], outputs="y,lengths,sum")
    # Only a one counts as a token.
    yield Case("embed_layer_norm_odd_mask", embed, [*with_segments, ids % 3], {"mask_index_type": 1}, "y,lengths")
    for name, positions in [("each", ids[::-1]), ("shared", ids[:1])]:
        operands: Operands = [ids, None, words, places, None, gain, shift, None, positions]
        yield Case(f"embed_layer_norm_positions_{name}", embed, operands, {"epsilon": 0.1}, "y,lengths")


def fused_products() -> Iterator[Case]:
    x, product = floats(2, 5, 24), f"{MICROSOFT}.FusedMatMul"
    yield Case("fused_matmul", product, [x, floats(2, 7, 5)], {"alpha": 0.5, "transA": 1, "transB": 1})
    yield Case("fused_matmul_batch", product, [x, floats(24, 5, 3)], {"transBatchA": 1, "transBatchB": 1})
    both = {"transBatchA": 1, "transA": 1, "transBatchB": 1, "transB": 1}
    yield Case("fused_matmul_batch_transposed", product, [floats(4, 2, 3, 5), floats(6, 2, 3, 4)], both)
    yield Case("fused_matmul_vector", product, [x, floats(24)], {"transB": 1})


def block_quantised_products() -> Iterator[Case]:
    def product(name: str, bits: int, operands: Operands, more: Attributes) -> Case:
        attributes = {"K": 40, "N": 6, "bits": bits, "block_size": 16, **more}
        weights: Operands = [octets(6, 3, 2 * bits), floats(6, 3)]
        return Case(f"matmul_{bits}_bits_{name}", f"{MICROSOFT}.MatMulNBits", [x, *weights, *operands], attributes)

    x, bias = floats(2, 5, 40), floats(6)
    yield product("symmetric", 4, [None, None, bias], {})
    yield product("symmetric", 2, [None, None, bias], {})
    yield product("symmetric", 8, [], {"accuracy_level": 1, "weight_prepacked": 0})
    yield product("uint8", 2, [octets(6, 1)], {})
    yield product("uint8", 4, [octets(6, 2), None, bias], {})
    yield product("uint8", 8, [octets(6, 3), None, bias], {})
    yield product("float32", 4, [floats(6, 3) + 8, None, bias], {})
    yield product("uint8", 4, [octets(12), None, bias], {}).in_half_precision()
    whole_groups = RANDOM.permutation(np.arange(40, dtype=np.int32) // 16)
    zeros = octets(6, 2)
    as_floats = np.stack([zeros % 16, zeros // 16], axis=2).reshape(6, 4)[:, :3].astype(np.float32)
    shuffled = product("shuffled_groups", 4, [as_floats, whole_groups, bias], {})
    yield shuffled
    # With a group index, ONNX Runtime ignores zero points that are packed.
    operands = [*shuffled.operands[:3], zeros, whole_groups, bias]
    yield replace(shuffled, name=f"{shuffled.name}_uint8", operands=operands, equivalent=shuffled.run)
    yield product("groups_in_order", 4, [None, np.sort(whole_groups)], {})
    yield product("uneven_groups", 4, [as_floats, RANDOM.integers(0, 3, 40, np.int32)], {})
    left_out = product("empty", 4, [None, None, bias], {})
    left_out.operands[1:3] = [octets(0, 3, 8), floats(0, 3)]
    yield replace(left_out, fed=5)


def block_quantised_tables() -> Iterator[Case]:
    def case(name: str, table: Operands, indices: Operands, attributes: Attributes) -> Case:
        operands = [table[0], *indices, *table[1:]]
        op = f"{MICROSOFT}.GatherBlockQuantized"
        return Case(f"gather_quantized_{name}", op, operands, {"block_size": 16, **attributes}, fed=1)

    # Those out of range give zeros.
    ids: Operands = [ints(4, -1, 0, 5, 2, -6).reshape(2, 3)]
    for bits in [2, 4, 8]:
        codes, zeros = octets(5, 6 * bits), octets(5, -(-3 * bits // 8))
        yield case(f"{bits}_bits", [codes, floats(5, 3), zeros], ids, {"bits": bits})
    symmetric = case("symmetric", [octets(5, 16), floats(5, 2)], ids, {})
    yield from [symmetric, symmetric.in_half_precision()]

    signed, zeros = (RANDOM.integers(-8, 8, (rows, 5, 3)).astype(ml_dtypes.int4) for rows in (40, 3))
    yield case("int4", [signed, floats(3, 5, 3), zeros], ids, {"gather_axis": -2, "quantize_axis": 0})
    yield case("along_blocks", [signed, floats(3, 5, 3), zeros], [int32s(17, -1, 3, 40)], {"quantize_axis": 0})
    yield case("uint4", [(octets(5, 32) // 16).astype(ml_dtypes.uint4), floats(5, 2)], [np.array(3)], {})
    # So large that it stays in its file.
    large = (np.arange(2100 * 32).reshape(2100, 32) % 13 - 8).astype(ml_dtypes.int4)
    yield case("large_int4", [large, np.linspace(1, 2, 4200, dtype=np.float32).reshape(2100, 2)], [ints(2099, 7)], {})
    yield case("float8", [floats(5, 7).astype(ml_dtypes.float8_e4m3fn), floats(1, 1)], ids, {"block_size": 0})


def integer_products() -> Iterator[Case]:
    # ONNX Runtime's own 8-bit products saturate on processors without VNNI, unless weights have 7 bits.
    x, codes, signed = floats(2, 5, 16), octets(16, 6), (octets(16, 6) // 2).astype(np.int8) - 64
    scales, bias = np.abs(floats(6)), floats(6)
    dynamic = f"{MICROSOFT}.DynamicQuantizeMatMul"
    yield Case("dynamic_quantize_matmul", dynamic, [x, codes, scales, octets(6), bias])
    yield Case("dynamic_quantize_matmul_signed", dynamic, [x, signed, scales[0].reshape(())])

    to_float, rows = f"{MICROSOFT}.MatMulIntegerToFloat", octets(2, 6, 16)
    yield Case("matmul_integer_to_float", to_float, [rows, codes, scales[:1], scales, octets(1), octets(6), bias])
    yield Case("matmul_integer_to_float_signed", to_float, [rows.view(np.int8), signed, scales[:1], scales[1:2]])
    yield Case("matmul_integer_to_float_by_row", to_float, [rows, signed, scales.reshape(6, 1), scales[:1]])
    yield Case("matmul_integer_to_float_by_column", to_float, [rows, signed, scales, scales[:1]])


def quantisers() -> Iterator[Case]:
    quantise, dequantise = f"{MICROSOFT}.QuantizeLinear", f"{MICROSOFT}.DequantizeLinear"
    x, scales = floats(2, 3, 3), float32s(1 / 64, 1 / 32, 1 / 128)
    yield Case("quantize", quantise, [x, scales[0].reshape(())])
    yield Case("quantize_unused_axis", quantise, [x, scales[:1], octets(1)], {"axis": 1})
    yield Case("quantize_along_axis", quantise, [x, scales, np.array([0, -9, 300], np.int16)], {"axis": -1})
    yield Case("dequantize", dequantise, [octets(2, 3, 3), scales, octets(3)])
    yield Case("dequantize_along_axis", dequantise, [octets(2, 3, 3).astype(np.int32), scales], {"axis": 2})
