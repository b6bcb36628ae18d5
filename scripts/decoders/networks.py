"""A transformer of two layers, with its attention and its KV cache written as each exporter writes them."""

from collections.abc import Callable
from pathlib import Path

import numpy as np

from .graph import BOOL, FLOAT, INT32, INT64, MICROSOFT, Graph, Shape, seeded

VOCABULARY, CONTEXT, LAYERS, HEADS, HEAD_SIZE, MEL_BANDS = 300, 1100, 2, 4, 16, 80
WINDOW = 40
WIDTH = HEADS * HEAD_SIZE
SIDES = ["key", "value"]
LOWEST = float(np.finfo("f4").min)

# Takes a layer's number and its normalised input, and gives the attended values, `[B, S, WIDTH]`.
Attention = Callable[[int, str], str]
Product = Callable[[Graph, str, str, int, int], str]


def dense(g: Graph, name: str, x: str, rows: int = WIDTH, columns: int = WIDTH) -> str:
    # The usual initial weights are so small that a model only repeats its input, which would test little.
    return g("MatMul", x, g.weights(name, 1.5 * rows**-0.5, rows, columns))


def four_bits(g: Graph, name: str, x: str, rows: int = WIDTH, columns: int = WIDTH) -> str:
    block, random = 32, seeded(name)
    codes = random.integers(0, 256, (columns, rows // block, block // 2), dtype="u1")
    scales = random.normal(0, rows**-0.5 / 3, (columns, rows // block))
    return g("MatMulNBits", x, codes, scales, domain=MICROSOFT, K=rows, N=columns, bits=4, block_size=block)


def normalized(g: Graph, x: str) -> str:
    return g("LayerNormalization", x, g.constant(np.ones(WIDTH), "gain"))


def layers(g: Graph, x: str, attentions: list[Attention], product: Product = dense) -> str:
    for layer in range(LAYERS):
        for number, attention in enumerate(attentions):
            attended = attention(layer, normalized(g, x))
            x = g("Add", x, product(g, f"{layer}.out{number}", attended, WIDTH, WIDTH))
        inner = g("Relu", product(g, f"{layer}.up", normalized(g, x), WIDTH, 2 * WIDTH))
        x = g("Add", x, product(g, f"{layer}.down", inner, 2 * WIDTH, WIDTH))
    return normalized(g, x)


def embedded(g: Graph, positions: str | None) -> str:
    x = g("Gather", g.weights("embedding", 1, VOCABULARY, WIDTH), g.input("input_ids", INT64, ["batch", "tokens"]))
    if positions is None:
        return x
    # A narrow table, repeated, keeps most of the model's bytes in its layers.
    return g("Add", x, g("Tile", g("Gather", g.weights("positions", 1, CONTEXT, 4), positions), [1, 1, WIDTH // 4]))


def by_head(g: Graph, name: str, x: str) -> str:
    return g("Transpose", g("Reshape", dense(g, name, x), [0, 0, HEADS, HEAD_SIZE]), perm=[0, 2, 1, 3])


def by_token(g: Graph, x: str) -> str:
    return g("Reshape", g("Transpose", x, perm=[0, 2, 1, 3]), [0, 0, WIDTH])


def spelled_out(g: Graph, queries: str, keys: str, values: str, bias: str | None) -> str:
    scores = g("Mul", g("MatMul", queries, g("Transpose", keys, perm=[0, 1, 3, 2])), HEAD_SIZE**-0.5)
    return by_token(g, g("MatMul", g("Softmax", g("Add", scores, bias) if bias else scores, axis=-1), values))


def mask_bias(g: Graph, name: str) -> str:
    """`[B, 1, 1, length]`, from an input of ones and zeros."""
    is_token = g("Cast", g.input(name, INT64, ["batch", f"{name}_length"]), to=BOOL)
    return g("Unsqueeze", g("Where", is_token, 0.0, LOWEST), [1, 2])


def group_query(path: Path, product: Product, keeps_logits: bool = False, counts_by_mask: bool = False) -> None:
    """ONNX Runtime GenAI's builder. As in its Gemma 3, one layer has a window, and a head's width is a symbol."""
    g, outputs, groups = Graph(), {}, HEADS // 2
    mask = g.input("attention_mask", INT64, ["batch", "total"])
    last = g("Cast", g("Sub", g("ReduceSum", mask, [1], keepdims=0), 1), to=INT32)
    total = g("Cast", g.extent(mask, 1), to=INT32)
    angles = np.outer(np.arange(CONTEXT), 1e4 ** -(np.arange(0, HEAD_SIZE, 2) / HEAD_SIZE))
    tables = [g.constant(np.cos(angles)), g.constant(np.sin(angles))]

    def attention(layer: int, x: str) -> str:
        packed = product(g, f"{layer}.qkv", x, WIDTH, WIDTH + 2 * groups * HEAD_SIZE)
        is_windowed = layer == 0 and not counts_by_mask
        shape: Shape = ["batch", groups, "past_sliding" if is_windowed else "past", "head"]
        pasts = [g.input(f"past_key_values.{layer}.{side}", FLOAT, shape) for side in SIDES]
        operands = [packed, "", "", *pasts, last, total, *tables]
        sizes = {"num_heads": HEADS, "kv_num_heads": groups, "do_rotary": 1}
        sizes |= {"local_window_size": WINDOW, "sliding_window_cache": 1} if is_windowed else {}
        result, *presents = g.several(3, "GroupQueryAttention", *operands, domain=MICROSOFT, **sizes)
        outputs.update({f"present.{layer}.{side}": present for side, present in zip(SIDES, presents, strict=True)})
        return result

    positions = None
    if counts_by_mask:
        tokens, end = g.extent(g.input("input_ids", INT64, ["batch", "tokens"]), 1), g.extent(mask, 1)
        positions = g("Unsqueeze", g("Range", g("Sub", end, tokens), end, 1), [0])
    x = layers(g, embedded(g, positions), [attention], product)
    if keeps_logits:
        start = g("Unsqueeze", g("Neg", g.input("num_logits_to_keep", INT64, [])), [0])
        x = g("Slice", x, start, [np.iinfo("i8").max], [1])
    g.save(path, {"logits": product(g, "head", x, WIDTH, VOCABULARY), **outputs})


def static_cache(path: Path) -> None:
    """torch.onnx at opset 24."""
    g, outputs = Graph(), {}
    starts, lengths = (g.input(name, INT64, ["batch"]) for name in ["write_indices", "nonpad_kv_seqlen"])

    def attention(layer: int, x: str) -> str:
        caches = []
        for side in SIDES:
            cache = g.input(f"{side}_cache.{layer}", FLOAT, ["batch", HEADS, "capacity", HEAD_SIZE])
            caches.append(g("TensorScatter", cache, by_head(g, f"{layer}.{side}", x), starts, axis=2))
            outputs[f"updated_{cache}"] = caches[-1]
        queries = by_head(g, f"{layer}.query", x)
        return by_token(g, g("Attention", queries, *caches, "", "", "", lengths, is_causal=1))

    x = layers(g, embedded(g, g.input("position_ids", INT64, ["batch", "tokens"])), [attention])
    g.save(path, {"logits": dense(g, "head", x, WIDTH, VOCABULARY), **outputs}, opset=24)


def past_input(g: Graph, name: str) -> str:
    return g.input(f"past_key_values.{name}", FLOAT, ["batch", HEADS, "past", HEAD_SIZE])


def multi_head(path: Path) -> None:
    """MultiHeadAttention, which joins the past itself. It takes no mask, so its prompts can't be padded."""
    g, outputs = Graph(), {}

    def attention(layer: int, x: str) -> str:
        qkv = [dense(g, f"{layer}.{name}", x) for name in ["query", *SIDES]]
        operands = [*qkv, "", "", "", *(past_input(g, f"{layer}.{side}") for side in SIDES)]
        settings = {"num_heads": HEADS, "unidirectional": 1}
        result, *presents = g.several(3, "MultiHeadAttention", *operands, domain=MICROSOFT, **settings)
        outputs.update({f"present.{layer}.{side}": present for side, present in zip(SIDES, presents, strict=True)})
        return result

    x = layers(g, embedded(g, g.input("position_ids", INT64, ["batch", "tokens"])), [attention])
    g.save(path, {"logits": dense(g, "head", x, WIDTH, VOCABULARY), **outputs})


def concatenating(g: Graph, has_past: bool, encoder: str | None, is_causal: bool = True) -> dict[str, str]:
    """The outputs of optimum's decoder. `encoder` is `text`, `speech` or none."""
    outputs, own = {}, "decoder." if encoder else ""
    start = g.extent(past_input(g, f"0.{own}key"), 2) if has_past else g.constant(0)
    end = g("Add", start, g.extent(g.input("input_ids", INT64, ["batch", "tokens"]), 1))
    places = g("Range", start, end, 1)
    bias = None if encoder else mask_bias(g, "attention_mask")
    if is_causal:
        is_earlier = g("LessOrEqual", g("Range", 0, end, 1), g("Unsqueeze", places, [1]))
        bias = g("Where", is_earlier, bias or 0.0, LOWEST)

    def attention(layer: int, x: str) -> str:
        caches = []
        for side in SIDES:
            name, new = f"{layer}.{own}{side}", by_head(g, f"{layer}.{side}", x)
            caches.append(g("Concat", past_input(g, name), new, axis=-2) if has_past else new)
            outputs[f"present.{name}"] = caches[-1]
        return spelled_out(g, by_head(g, f"{layer}.query", x), caches[0], caches[1], bias)

    def cross_attention(layer: int, x: str) -> str:
        names = [f"{layer}.encoder.{side}" for side in SIDES]
        if has_past:
            keys, values = (past_input(g, name) for name in names)
        else:
            encoded = g.input("encoder_hidden_states", FLOAT, ["batch", "source", WIDTH])
            keys, values = (by_head(g, name, encoded) for name in names)
            outputs.update({f"present.{names[0]}": keys, f"present.{names[1]}": values})
        padding = mask_bias(g, "encoder_attention_mask") if encoder == "text" else None
        return spelled_out(g, by_head(g, f"{layer}.cross_query", x), keys, values, padding)

    positions = g("Unsqueeze", places, [0]) if encoder else g.input("position_ids", INT64, ["batch", "tokens"])
    x = layers(g, embedded(g, positions), [attention, cross_attention] if encoder else [attention])
    return {"logits": dense(g, "head", x, WIDTH, VOCABULARY), **outputs}


def plain_decoder(path: Path) -> None:
    g = Graph()
    g.save(path, concatenating(g, has_past=True, encoder=None))


def separate_decoders(folder: Path, encoder: str | None) -> None:
    """As traced exports do, the one with a past takes a single token, and so has no causal mask."""
    for name, has_past in [("decoder_model", False), ("decoder_with_past_model", True)]:
        g = Graph()
        g.save(folder / f"{name}.onnx", concatenating(g, has_past, encoder, is_causal=not has_past))


def merged_decoder(folder: Path, encoder: str | None) -> None:
    g = Graph()
    without_past, with_past = Graph(g), Graph(g)
    first = concatenating(without_past, False, encoder)
    later = concatenating(with_past, True, encoder, is_causal=False)
    placeholder = with_past.constant(np.zeros((0, HEADS, 1, HEAD_SIZE)))
    branches = {
        "then_branch": with_past.as_branch([later.get(name, placeholder) for name in first]),
        "else_branch": without_past.as_branch(list(first.values())),
    }
    results = g.several(len(first), "If", g.input("use_cache_branch", BOOL, [1]), domain="", **branches)
    g.save(folder / "decoder_model_merged.onnx", dict(zip(first, results, strict=True)))


def encoder_network(folder: Path, kind: str) -> None:
    g, bias = Graph(), None
    if kind == "text":
        x, bias = embedded(g, None), mask_bias(g, "attention_mask")
    else:
        features = g.input("input_features", FLOAT, ["batch", MEL_BANDS, "frames"])
        x = g("Conv", features, g.weights("filters", 0.1, WIDTH, MEL_BANDS, 5), strides=[5])
        x = g("Transpose", x, perm=[0, 2, 1])

    def attention(layer: int, x: str) -> str:
        queries, keys, values = (by_head(g, f"{layer}.source_{name}", x) for name in ["query", *SIDES])
        return spelled_out(g, queries, keys, values, bias)

    g.save(folder / "encoder_model.onnx", {"last_hidden_state": layers(g, x, [attention])})
