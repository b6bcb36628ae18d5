"""KV caches that are quantised, windowed, filled in padded chunks, or in a buffer that past and present share."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .attention import CAUSAL, angle_tables, group_query_case, random_flags, step
from .case import MICROSOFT, RANDOM, Attributes, Case, Operands, float32s, floats, int32s

ROTATING = {"do_rotary": 1}


def cases() -> Iterator[Case]:
    yield from quantised()
    yield from windowed()
    yield from padded_chunks()
    yield from shared_buffers()


def quantised() -> Iterator[Case]:
    for bits, dtype in [(8, np.int8), (4, np.uint8)]:
        scale = np.float32(4 / 2**bits)
        for kind, tokens, seen in [("PER_TENSOR", 3, 0), ("PER_CHANNEL", 1, 4)]:
            operands = step(tokens, [seen] * 2, seen)
            operands[3:5] = RANDOM.integers(0, 256, (2, 2, 2, seen, 2 * bits)).astype(dtype)
            scales = [float32s(1), float32s(2)] if kind == "PER_TENSOR" else 1 + np.abs(floats(2, 1, 2, 1, 16))
            operands += [*angle_tables(8), None, None, None, *(scale * each for each in scales)]
            attributes = {"k_quant_type": kind, "v_quant_type": kind, "kv_cache_bit_width": bits}
            yield group_query_case(f"cache_{bits}_bits_{kind.lower()}", operands, ROTATING | attributes)


def zeroing_the_unspecified(case: Case) -> Case:
    """ONNX Runtime leaves any values in the results for padding and in a cache's empty slots. Abreast gives zeros."""

    def outputs() -> list[NDArray[Any]]:
        result, *caches = case.run()
        filled, capacity = np.add(case.operands[5], 1), caches[0].shape[2]  # type: ignore[arg-type]
        if case.attributes.get("sliding_window_cache"):
            spare = capacity - case.attributes["local_window_size"] + 1
            filled -= spare * -(-np.maximum(filled - capacity, 0) // spare)
        for counts in case.operands[16:]:
            result[np.arange(result.shape[1]) >= np.c_[counts]] = 0
        is_filled = np.arange(capacity)[:, None] < filled.reshape(-1, 1, 1, 1)
        return [result, *(np.where(is_filled, cache, 0) for cache in caches)]

    return replace(case, equivalent=outputs)


def windowed() -> Iterator[Case]:
    def case(name: str, tokens: int, seen: list[int], capacity: int, more: Operands) -> Case:
        operands = [*step(tokens, seen, capacity), *angle_tables(8), *more]
        attributes = ROTATING | {"sliding_window_cache": 1, "local_window_size": 3}
        return zeroing_the_unspecified(group_query_case(f"windowed_cache_{name}", operands, attributes))

    yield case("with_room", 2, [3], 7, [])
    yield case("long_prompt", 9, [0], 5, [])
    yield case("next_token", 1, [1, 3, 8], 3, [])
    yield case("evicting_several", 1, [4, 5, 7], 5, [None, floats(3, 1, 1, 8)])
    yield case("later_prompt", 3, [7], 5, [None, floats(1, 4, 3, 10)])


def padded_chunks() -> Iterator[Case]:
    for name, seen, counts, attributes in [
        ("", [4, 2, 0], [3, 1, 2], {}),
        ("_idle_item", [4, 2], [0, 3], {}),
        ("_windowed_cache", [8, 2], [2, 3], {"sliding_window_cache": 1, "local_window_size": 3}),
    ]:
        operands = step(3, seen, 4 if attributes else 9)
        is_token = (np.arange(3) < int32s(*counts)[:, None])[..., None]
        operands[:3] = [floats(len(seen), 3, width) * is_token for width in (64, 32, 32)]
        operands[5:7] = [int32s(*seen) + int32s(*counts) - 1, np.array(12 if attributes else 9, np.int32)]
        operands += [*angle_tables(8), *[None] * 7, int32s(*counts)]
        yield zeroing_the_unspecified(group_query_case(f"padded_chunk{name}", operands, ROTATING | attributes))


def shared_buffers() -> Iterator[Case]:
    def multi_head(name: str, tokens: int, mask: Operands, beams: Operands, attributes: Attributes) -> Case:
        operands: Operands = [*floats(3, 4, tokens, 16), None, *mask, *floats(2, 4, 2, 7, 8), int32s(3), *beams]
        op = f"{MICROSOFT}.MultiHeadAttention"
        return Case(f"multi_head_shared_buffer_{name}", op, operands, {"num_heads": 2, **attributes}, "y,k,v")

    yield multi_head("next_token", 1, [random_flags(4, 4), floats(1, 2, 1, 4)], [], {})
    yield multi_head("prompt", 3, [None, None], [], CAUSAL)
    yield multi_head("beams", 1, [None, None], [RANDOM.integers(0, 2, (2, 2, 7), np.int32)], CAUSAL)

    op, attributes = f"{MICROSOFT}.Attention", {"num_heads": 2, **CAUSAL}
    projected: Operands = [floats(2, 2, 16), floats(16, 48) / 4, floats(48), None]
    buffer = floats(2, 2, 2, 7, 8)

    def with_a_growing_cache() -> list[NDArray[Any]]:
        result, present = Case("growing", op, [*projected, buffer[:, :, :, :3]], attributes, "y,present").run()
        return [result, np.concatenate([present, buffer[:, :, :, 5:]], axis=3)]

    shared = Case("attention_shared_buffer", op, [*projected, buffer, None, int32s(3)], attributes, "y,present")
    yield replace(shared, attributes=attributes | {"past_present_share_buffer": 1}, equivalent=with_a_growing_cache)
