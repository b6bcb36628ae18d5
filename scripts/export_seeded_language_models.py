#!/usr/bin/env python3
"""Exports tiny language and speech models with seeded weights, in each exporter's form, as DIR/<model>/.

Nothing is downloaded. It needs the same packages as export_language_models.py.
"""

import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import tokenizers
import torch
import transformers
from export_language_models import Exporter, export_missing, with_genai, with_optimum

VOCABULARY, CONTEXT = 320, 4096
PAD, BEGIN, END = 0, 1, 2
SPECIAL_TOKENS = ["<pad>", "<s>", "</s>", "<|startoftranscript|>", "<|notimestamps|>"]
CHAT_TEMPLATE = (
    "{% for message in messages %}<s>{{ message.role }}: {{ message.content }}</s>{% endfor %}"
    "{% if add_generation_prompt %}<s>assistant: {% endif %}"
)
COMMON = {"vocab_size": VOCABULARY, "pad_token_id": PAD, "bos_token_id": BEGIN, "eos_token_id": END}
DECODER = COMMON | {
    "hidden_size": 128,
    "intermediate_size": 192,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": CONTEXT,
}


def llama() -> Any:
    return transformers.LlamaForCausalLM(transformers.LlamaConfig(**DECODER, tie_word_embeddings=True))


def qwen3() -> Any:
    return transformers.Qwen3ForCausalLM(transformers.Qwen3Config(**DECODER, head_dim=32))


def gemma3() -> Any:
    layers = {"layer_types": ["sliding_attention", "full_attention"], "sliding_window_pattern": 2, "sliding_window": 8}
    settings = DECODER | layers | {"max_position_embeddings": CONTEXT // 4}
    model = transformers.Gemma3ForCausalLM(transformers.Gemma3TextConfig(**settings, head_dim=32))
    # GenAI's builder looks for the rotary settings where transformers 4 kept them.
    model.config.rope_parameters |= model.config.rope_parameters["full_attention"]
    model.config.update({"attribute_map": {"rope_local_base_freq": "local_theta"}, "local_theta": 1e4})
    return model


def phi4() -> Any:
    """Past 32 positions it changes to its long rotary tables."""
    pairs = 16
    factors = {"short_factor": [1.0] * pairs, "long_factor": [1.0 + pair / 4 for pair in range(pairs)]}
    original = {"original_max_position_embeddings": 32}
    rotary = {
        "rope_parameters": {"rope_type": "longrope", "type": "longrope", "rope_theta": 1e4, **factors, **original},
        **original,
    }
    settings = DECODER | rotary | {"max_position_embeddings": CONTEXT // 4, "sliding_window": CONTEXT}
    return transformers.Phi3ForCausalLM(transformers.Phi3Config(**settings, tie_word_embeddings=True))


def gpt2() -> Any:
    return transformers.GPT2LMHeadModel(transformers.GPT2Config(**COMMON, n_embd=64, n_layer=2, n_head=2))


def t5() -> Any:
    sizes = {"d_model": 64, "d_kv": 32, "d_ff": 128, "num_layers": 2, "num_heads": 2}
    return transformers.T5ForConditionalGeneration(transformers.T5Config(**COMMON, **sizes, decoder_start_token_id=PAD))


def whisper() -> Any:
    sizes = {"layers": 2, "attention_heads": 2, "ffn_dim": 128}
    sides = {f"{side}_{name}": size for side in ["encoder", "decoder"] for name, size in sizes.items()}
    start = SPECIAL_TOKENS.index("<|startoftranscript|>")
    config = transformers.WhisperConfig(
        **COMMON, **sides, d_model=64, decoder_start_token_id=start, begin_suppress_tokens=None
    )
    return transformers.WhisperForConditionalGeneration(config)


def byte_tokenizer() -> Any:
    """One token for each byte, after the special ones. Unused tokens fill the rest of the vocabulary."""
    tokens = SPECIAL_TOKENS + sorted(tokenizers.pre_tokenizers.ByteLevel.alphabet())
    tokens += [f"<unused{number}>" for number in range(len(tokens), VOCABULARY)]
    tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE({token: at for at, token in enumerate(tokens)}, []))
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = tokenizers.decoders.ByteLevel()
    tokenizer.add_special_tokens(SPECIAL_TOKENS)
    named = {"pad_token": SPECIAL_TOKENS[PAD], "bos_token": SPECIAL_TOKENS[BEGIN], "eos_token": SPECIAL_TOKENS[END]}
    return transformers.PreTrainedTokenizerFast(tokenizer_object=tokenizer, chat_template=CHAT_TEMPLATE, **named)


@torch.no_grad()
def seeded(build: Callable[[], Any]) -> Any:
    """The usual initial weights are so small that a model only repeats its input, which would test little."""
    torch.manual_seed(0)
    model = build().eval()
    for name, weights in model.named_parameters():
        if weights.dim() > 1:
            weights.normal_(0, weights[0].numel() ** -0.5 * (1 if "embed" in name or "shared" in name else 2))
        else:
            weights.add_(torch.randn_like(weights) / 10)
    return model


def from_checkpoint(build: Callable[[], Any], export: Callable[..., None], *options: str) -> Exporter:
    def write(folder: Path) -> None:
        with tempfile.TemporaryDirectory() as checkpoint:
            seeded(build).save_pretrained(checkpoint)
            export_files_beside(build, Path(checkpoint))
            export(Path(checkpoint), *options, folder)
        export_files_beside(build, folder)

    return write


def export_files_beside(build: Callable[[], Any], folder: Path) -> None:
    byte_tokenizer().save_pretrained(folder)
    if build is whisper:
        transformers.WhisperFeatureExtractor().save_pretrained(folder)


class StaticCacheLlama(torch.nn.Module):
    """A Llama whose KV cache has a fixed capacity, written with the operators of opset 24."""

    def __init__(self, llama: Any) -> None:
        super().__init__()
        self.llama = llama
        cosines, sines = llama.model.rotary_emb(torch.zeros(1), torch.arange(CONTEXT // 4)[None])
        self.cosines, self.sines = (table[0].chunk(2, -1)[0].contiguous() for table in (cosines, sines))

    def forward(self, ids: Any, positions: Any, write_indices: Any, lengths: Any, caches: list[Any]) -> list[Any]:
        def standard(op: str, inputs: list[Any], **attributes: int) -> Any:
            like = inputs[0]
            return torch.onnx.ops.symbolic(op, inputs, attributes, dtype=like.dtype, shape=like.shape, version=24)

        x, presents = self.llama.model.embed_tokens(ids), []
        for layer, keys, values in zip(self.llama.model.layers, caches[::2], caches[1::2], strict=True):
            own, normal = layer.self_attn, layer.input_layernorm(x)
            projections = (own.q_proj, own.k_proj, own.v_proj)
            q, k, v = (each(normal).unflatten(2, (-1, own.head_dim)).transpose(1, 2) for each in projections)
            q, k = (torch.onnx.ops.rotary_embedding(each, self.cosines, self.sines, positions) for each in (q, k))
            keys = standard("TensorScatter", [keys, k, write_indices], axis=2)
            values = standard("TensorScatter", [values, v, write_indices], axis=2)
            attended = standard("Attention", [q, keys, values, None, None, None, lengths], is_causal=1)
            x = x + own.o_proj(attended.transpose(1, 2).flatten(2))
            x = x + layer.mlp(layer.post_attention_layernorm(x))
            presents += [keys, values]
        return [self.llama.lm_head(self.llama.model.norm(x)), *presents]


def with_torch_onnx(folder: Path) -> None:
    model = seeded(llama)
    config, (batch, tokens, capacity) = model.config, (2, 3, 16)
    layers = range(config.num_hidden_layers)
    caches = [f"{side}_cache.{layer}" for layer in layers for side in ["key", "value"]]
    ids, positions = (torch.zeros(batch, tokens, dtype=torch.int64) for _ in range(2))
    empty = [torch.zeros(batch, config.num_key_value_heads, capacity, config.head_dim) for _ in caches]
    by_token, by_item = {0: "batch_size", 1: "sequence_length"}, {0: "batch_size"}
    by_slot = {0: "batch_size", 2: "max_sequence_length"}
    folder.mkdir()
    torch.onnx.export(
        StaticCacheLlama(model).eval(),
        (ids, positions, torch.full([batch], 0), torch.full([batch], tokens), empty),
        folder / "model.onnx",
        input_names=["input_ids", "position_ids", "write_indices", "nonpad_kv_seqlen", *caches],
        output_names=["logits", *(f"updated_{cache}" for cache in caches)],
        dynamic_shapes=(by_token, by_token, by_item, by_item, [by_slot for _ in caches]),
        opset_version=24,
        external_data=False,
        verbose=False,
    )
    config.max_position_embeddings = CONTEXT // 4
    config.save_pretrained(folder)
    export_files_beside(llama, folder)


GENAI_FORMS = {"int4": ("int4", "cpu"), "f32": ("fp32", "cpu"), "int4-f16": ("int4", "cuda"), "f16": ("fp16", "cuda")}
MODELS: dict[str, Exporter] = {
    **{
        f"{build.__name__}-{form}": from_checkpoint(build, with_genai, *options)
        for build in [llama, qwen3, gemma3, phi4]
        for form, options in GENAI_FORMS.items()
    },
    "llama-bf16": from_checkpoint(llama, with_genai, "bf16", "cuda"),
    "llama-optimum": from_checkpoint(llama, with_optimum, "text-generation"),
    "gpt2-optimum": from_checkpoint(gpt2, with_optimum, "text-generation"),
    "t5-optimum": from_checkpoint(t5, with_optimum, "text2text-generation"),
    "whisper-optimum": from_checkpoint(whisper, with_optimum, "automatic-speech-recognition"),
    "llama-opset24": with_torch_onnx,
}

if __name__ == "__main__":
    export_missing(__doc__, MODELS, list(MODELS))
