"""The `com.microsoft` attention operators and rotary embeddings."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from onnx import TensorProto

from .case import MICROSOFT, RANDOM, Attributes, Case, Operands, floats, int32s, ints

CAUSAL = {"unidirectional": 1}
# So mild that masked keys still count, which shows how it combines with a bias and with the causal mask.
MILD_MASK = {"mask_filter_value": -1.5}
LENGTHS = int32s(5, 3)
FLAGS = (np.arange(5) < LENGTHS[:, None]).astype(np.int32)


def cases() -> Iterator[Case]:
    yield from with_projections()
    yield from multi_head()
    yield from group_query()
    yield from rotary()


def random_flags(*shape: int) -> NDArray[np.int32]:
    """Every query may attend to the first key."""
    flags = RANDOM.integers(0, 2, shape, np.int32)
    flags[..., 0] = 1
    return flags


def angle_tables(pairs: int) -> Operands:
    angles = floats(12, pairs)
    return [np.cos(angles), np.sin(angles)]


def with_projections() -> Iterator[Case]:
    def case(name: str, operands: Operands, attributes: Attributes, outputs: str = "y", width: int = 48) -> Case:
        projected: Operands = [floats(2, 5, 16), floats(16, width) / 4, floats(width), *operands]
        return Case(f"attention_{name}", f"{MICROSOFT}.Attention", projected, {"num_heads": 2, **attributes}, outputs)

    yield case("lengths", [LENGTHS], {"scale": 0.2})
    yield case("no_valid_key", [int32s(5, 0)], {"mask_filter_value": -20.0})
    yield case("ends_and_starts", [int32s(5, 4, 2, 1)], {})
    yield case("flags_and_bias", [FLAGS, None, floats(1, 2, 5, 5)], {})
    yield case("flags_of_each_query", [random_flags(2, 5, 5)], CAUSAL)
    yield case("flag_of_each_item", [int32s(1, 0).reshape(2, 1)], {})
    yield case("mild_mask", [FLAGS, None, floats(2, 2, 5, 5)], MILD_MASK)
    yield case("mild_causal_mask", [FLAGS], MILD_MASK | CAUSAL)
    yield case("causal_left_padding", [FLAGS[:, ::-1]], {"mask_filter_value": -20.0, **CAUSAL})
    yield case("past", [None, floats(2, 2, 2, 3, 8)], CAUSAL, "y,present")
    yield case("past_and_lengths", [int32s(8, 6), floats(2, 2, 2, 3, 8)], {}, "y,present")
    yield case("wider_values", [], {"qkv_hidden_sizes": [8, 8, 20]}, width=36)
    switched_off = {"do_rotary": 0, "rotary_embedding_dim": 32, "past_present_share_buffer": 0}
    yield case("features_switched_off", [], switched_off, "y,present")


def multi_head() -> Iterator[Case]:
    def case(name: str, operands: Operands, attributes: Attributes, outputs: str = "y") -> Case:
        op = f"{MICROSOFT}.MultiHeadAttention"
        return Case(f"multi_head_{name}".rstrip("_"), op, operands, {"num_heads": 2, **attributes}, outputs)

    def qkv(queries: int = 5, keys: int = 5, width: int = 16) -> Operands:
        return [floats(2, queries, 16), floats(2, keys, 16), floats(2, keys, width)]

    past: Operands = [floats(2, 2, 3, 8), floats(2, 2, 3, 8)]
    yield case("", [*qkv(), floats(48), FLAGS], {})
    yield case("lengths", [*qkv(3, 5, 12), floats(44), LENGTHS], {})
    yield case("lengths_and_offsets", [*qkv(), None, int32s(5, 3, 0, 5, 10, 0, 5, 10)], {})
    yield case("flags_of_each_query", [*qkv(3), None, random_flags(2, 3, 5)], {})
    yield case("mild_mask", [*qkv(), None, FLAGS, floats(2, 1, 5, 5)], MILD_MASK | CAUSAL)
    yield case("past", [*qkv(), None, None, None, *past], {**CAUSAL, "scale": 0.2}, "y,k,v")
    yield case("past_next_token", [*qkv(1, 1), floats(48), random_flags(2, 4), None, *past], CAUSAL, "y,k,v")
    yield case("first_present", [*qkv(), floats(48)], {}, "y,k,v")
    yield case("keys_by_head", [floats(2, 5, 16), *past, floats(48)], {})
    scores = case("scores", [*qkv(), None, FLAGS, floats(1, 2, 5, 5)], MILD_MASK, "y,k,v,scores")
    yield replace(scores, output_type=TensorProto.FLOAT)
    yield replace(case("causal_scores", qkv(), CAUSAL, "y,k,v,scores"), output_type=TensorProto.FLOAT)
    for name, first in [("packed_queries", 0), ("packed_keys", 1)]:
        apart, bias = [floats(2, 5, 16) for _ in range(3)], floats(48)
        packed = np.stack([x.reshape(2, 5, 2, 8) for x in apart[first:]], axis=3)
        operands: Operands = [*apart[:first], packed, *[None] * (2 - first), bias, LENGTHS]
        yield replace(case(name, operands, {}), equivalent=case(name, [*apart, bias, LENGTHS], {}).run)
    for queries, keys in [(1, 5), (3, 5), (5, 3)]:
        yield case(f"causal_{queries}_by_{keys}", qkv(queries, keys), CAUSAL)


def group_query_case(name: str, operands: Operands, attributes: Attributes) -> Case:
    op, heads = f"{MICROSOFT}.GroupQueryAttention", {"num_heads": 4, "kv_num_heads": 2}
    return Case(f"group_query_{name}", op, operands, heads | attributes, "y,k,v")


def step(tokens: int, seen: list[int], room: int, packed: bool = False) -> Operands:
    """New tokens, after as many as each item has `seen`, in a cache with `room` for so many."""
    batch, before = len(seen), int32s(*seen)
    new = [floats(batch, tokens, width) for width in (64, 32, 32)]
    qkv: Operands = [np.concatenate(new, axis=2), None, None] if packed else [*new]
    is_filled = np.arange(room)[:, None] < before.reshape(batch, 1, 1, 1)
    cache = [floats(batch, 2, room, 16) * is_filled for _ in range(2)]
    return [*qkv, *cache, before + tokens - 1, np.array(max(seen) + tokens, np.int32)]


def group_query() -> Iterator[Case]:
    case = group_query_case
    tables, rotating, no_rotary = angle_tables(8), {"do_rotary": 1}, [None, None, None]
    yield case("prompt", [*step(5, [0, 0], 0), *tables], rotating)
    yield case("prompt", [*step(5, [0, 0], 0), *tables], rotating).in_half_precision()
    yield case("next_token", [*step(1, [4, 4], 4, packed=True), *tables], {**rotating, "rotary_interleaved": 1})
    yield case("uneven_lengths", [*step(1, [4, 2], 9), *tables], {**rotating, "scale": 0.1})
    yield case("window", [*step(3, [4], 9), *tables], {**rotating, "local_window_size": 3, "softcap": 2.0})
    yield case("window_of_one", step(3, [4], 4), {"local_window_size": 1})
    yield case("window_of_none", step(3, [4], 4), {"local_window_size": 0})
    yield case("bidirectional", step(3, [4], 4), {"causal": 0})
    yield case("tables_unused", [*step(3, [4], 4), *tables, ints(3, 1, 2).reshape(1, 3)], {"rotary_interleaved": 1})

    # A first prompt counts up from the first position id. Later steps read them all.
    positions = ints(2, 1, 7, 4, 0, 3).reshape(2, 3)
    yield case("prompt_positions", [*step(3, [0, 0], 0), *tables, positions], rotating)
    yield case("later_positions", [*step(3, [4], 4), *tables, positions[:1]], rotating)
    yield case("next_token_positions", [*step(1, [4, 2], 4), *tables, positions[:, :1]], rotating)
    yield case("wide_positions", [*step(2, [4], 4), *tables, positions[:1]], rotating)

    yield case("bias", [*step(3, [4], 9), *no_rotary, floats(1, 4, 3, 7)], {"softcap": 2.0})
    yield case("bias_of_each_item", [*step(1, [4, 2], 4), *no_rotary, floats(2, 1, 1, 5)], {})
    yield case("head_sink", [*step(3, [4], 4), *no_rotary, None, floats(4)], {"softcap": 2.0})
    yield case("smooth_softmax", step(3, [0, 0], 0), {"smooth_softmax": 1, "local_window_size": 2})

    no_cache = step(3, [0, 0], 0)
    no_cache[3:5] = [None, None]
    yield case("no_cache", no_cache, {})
    padded = step(3, [0, 0], 0)
    padded[5] = int32s(2, 1)
    yield case("padded_prompt", [*padded, *tables], rotating)
    # A layer that shares another's cache brings no keys or values of its own.
    for name, tokens, outputs in [("prompt", 4, "y,k,v"), ("next_token", 1, "y")]:
        query, empty, cache = floats(1, tokens, 64), floats(1, 0, 32), floats(2, 1, 2, 4, 16)
        shared: Operands = [query, empty, empty, *cache, int32s(3), np.array(4, np.int32), *tables]
        yield replace(case(f"shared_cache_{name}", shared, rotating), outputs=outputs)

    scores = [*step(3, [4], 9), *no_rotary, floats(1, 4, 3, 7), floats(4)]
    for name, stage in [("scores", 1), ("weights", 2)]:
        shown = case(name, scores, {"qk_output": stage, "local_window_size": 4, "softcap": 2.0})
        yield replace(shown, outputs="y,k,v,scores")
    yield from normalised_heads()

    switched_off = {
        "smooth_softmax": -1,
        "qk_output": 0,
        "sliding_window_cache": 0,
        "k_quant_type": "NONE",
        "v_quant_type": "NONE",
        "kv_cache_bit_width": 0,
        "qk_norm_epsilon": 0.1,
        "q_norm_epsilon": 0.1,
        "k_norm_epsilon": 0.1,
    }
    yield case("features_switched_off", step(3, [4], 4), switched_off)


def normalised_heads() -> Iterator[Case]:
    def normalised(x: NDArray[Any] | None, gain: NDArray[Any], epsilon: float) -> NDArray[Any]:
        assert x is not None
        heads = x.reshape(-1, 16)
        return np.reshape(heads / np.sqrt(np.mean(heads**2, axis=1, keepdims=True) + epsilon) * gain, x.shape)

    (q, k, *others), gains, rotating = [*step(3, [4], 9), *angle_tables(8)], floats(2, 16), {"do_rotary": 1}
    apart = group_query_case("", [normalised(q, gains[0], 0.5), normalised(k, gains[1], 0.1), *others], rotating)
    epsilons = {"qk_norm_epsilon": 0.5, "k_norm_epsilon": 0.1}
    fused = group_query_case("normalised_heads", [q, k, *others, *[None] * 5, *gains], rotating | epsilons)
    yield replace(fused, equivalent=apart.run)


def rotary() -> Iterator[Case]:
    def case(name: str, x: Operands, pairs: int, attributes: Attributes) -> Case:
        return Case(f"rotary_{name}", f"{MICROSOFT}.RotaryEmbedding", [*x, *angle_tables(pairs)], attributes)

    x, by_head, positions = floats(2, 5, 32), floats(2, 2, 5, 16), RANDOM.integers(0, 12, (2, 5))
    partial = {"num_heads": 2, "rotary_embedding_dim": 8}
    yield case("each", [x, positions], 8, {})
    yield case("first", [x, ints(4)], 8, {})
    yield case("by_head", [by_head, positions], 8, {"interleaved": 1})
    yield case("partial", [x, positions], 4, partial)
    yield case("partial_by_head", [by_head, ints(4)], 4, {**partial, "interleaved": 1})
    yield case("narrower_than_its_table", [x, positions], 8, partial)
    yield case("scale", [x, positions], 8, {"scale": 2.0, "is_packed_batching": 0})
    yield case("packed", [x, positions], 8, {"is_packed_batching": 1})
