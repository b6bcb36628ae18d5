#!/usr/bin/env python3
"""Writes tiny language and speech models with seeded weights as DIR/<form>/, each with ONNX Runtime's greedy tokens."""

import json
import shutil
import sys
import wave
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from decoders import networks
from decoders.networks import CONTEXT, HEAD_SIZE, MEL_BANDS, VOCABULARY
from decoders.reference import Array, Reference, log_mel

# A byte's token is its value. These follow, and the ids after them have no text.
SPECIAL = ["<pad>", "<s>", "</s>", "<|startoftranscript|>", "<|en|>", "<|de|>", "<|transcribe|>", "<|notimestamps|>"]
IDS = {name: 256 + number for number, name in enumerate(SPECIAL)}
CHAT_TEMPLATE = (
    "{% for message in messages %}{{ bos_token + message.role.title() }}: {{ message['content'].strip() }}"
    "{{ eos_token }}{% endfor %}{% if add_generation_prompt %}{{ bos_token }}Assistant: {% endif %}"
)

# The lengths of the prompts, and how many tokens follow each. The last is fed in chunks, and outgrows its cache.
CASES = [(9, 12), (1, 12), (23, 12), (9, 12), (700, 340)]


def write_json(path: Path, document: Any) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(document, indent=1))


def write_tokenizer(folder: Path) -> None:
    printable = [*range(ord("!"), ord("~") + 1), *range(ord("¡"), ord("¬") + 1), *range(ord("®"), 256)]
    others = [byte for byte in range(256) if byte not in printable]
    vocabulary = {chr(byte): byte for byte in printable} | {chr(256 + at): byte for at, byte in enumerate(others)}
    flags = dict.fromkeys(["single_word", "lstrip", "rstrip", "normalized"], False) | {"special": True}
    by_bytes = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": True, "use_regex": True}
    tokenizer = {
        "version": "1.0",
        "added_tokens": [{"id": token, "content": name, **flags} for name, token in IDS.items()],
        "pre_tokenizer": by_bytes,
        "decoder": by_bytes,
        "model": {"type": "BPE", "vocab": vocabulary, "merges": []},
    }
    write_json(folder / "tokenizer.json", tokenizer)
    named = {"bos_token": "<s>", "eos_token": {"content": "</s>"}}
    write_json(folder / "tokenizer_config.json", named | {"chat_template": CHAT_TEMPLATE})


def write_config(folder: Path, **more: Any) -> None:
    sizes = {"vocab_size": VOCABULARY, "max_position_embeddings": CONTEXT, "head_size": HEAD_SIZE}
    write_json(folder / "config.json", sizes | {"eos_token_id": IDS["</s>"]} | more)


def genai(folder: Path) -> None:
    networks.group_query(folder / "model.onnx", networks.dense)
    decoder = {"filename": "model.onnx", "head_size": HEAD_SIZE, "inputs": {"input_ids": "input_ids"}}
    model = {"context_length": CONTEXT, "vocab_size": VOCABULARY, "eos_token_id": [IDS["</s>"]], "decoder": decoder}
    write_json(folder / "genai_config.json", {"model": model, "search": {"do_sample": False, "top_k": 1}})


def transformers_js(folder: Path) -> None:
    networks.group_query(folder / "onnx/model_q4.onnx", networks.four_bits, keeps_logits=True)
    networks.plain_decoder(folder / "onnx/model.onnx")
    write_config(folder)


def one_file(write: Callable[[Path], None]) -> Callable[[Path], None]:
    def write_folder(folder: Path) -> None:
        write(folder / "model.onnx")
        write_config(folder)

    return write_folder


def optimum(write_decoder: Callable[[Path, str | None], None], encoder: str | None) -> Callable[[Path], None]:
    def write_folder(folder: Path) -> None:
        write_decoder(folder, encoder)
        write_config(folder, is_encoder_decoder=bool(encoder), decoder_start_token_id=IDS["<pad>"])
        if encoder:
            networks.encoder_network(folder, encoder)
        if encoder == "speech":
            write_speech_configs(folder)

    return write_folder


def write_speech_configs(folder: Path) -> None:
    write_json(folder / "preprocessor_config.json", {"feature_size": MEL_BANDS, "chunk_length": 1})
    generation = {
        "decoder_start_token_id": IDS["<|startoftranscript|>"],
        "no_timestamps_token_id": IDS["<|notimestamps|>"],
        "lang_to_id": {name: IDS[name] for name in ["<|en|>", "<|de|>"]},
        "task_to_id": {"transcribe": IDS["<|transcribe|>"]},
        "suppress_tokens": list(range(0, 256, 2)),
        "begin_suppress_tokens": list(range(1, 200, 2)),
    }
    write_json(folder / "generation_config.json", generation)


FORMS = {
    "genai": genai,
    "transformers-js": transformers_js,
    "counts-by-mask": one_file(lambda path: networks.group_query(path, networks.dense, counts_by_mask=True)),
    "opset24": one_file(networks.static_cache),
    "multi-head": one_file(networks.multi_head),
    "optimum": one_file(networks.plain_decoder),
    "optimum-merged": optimum(networks.merged_decoder, None),
    "optimum-separate": optimum(networks.separate_decoders, None),
    "t5-merged": optimum(networks.merged_decoder, "text"),
    "t5-separate": optimum(networks.separate_decoders, "text"),
    "whisper-merged": optimum(networks.merged_decoder, "speech"),
    "whisper-separate": optimum(networks.separate_decoders, "speech"),
}


def write_recording(path: Path, pitch: float) -> Array:
    """A chirp of 0.8 seconds over some noise. Gives its samples as they are stored."""
    time = np.arange(12800) / 16000
    sound = 0.4 * np.sin(pitch * time * (1 + 4 * time)) + np.random.default_rng(0).normal(0, 0.01, time.shape)
    levels = (sound * 32768).astype("<i2")
    with wave.open(str(path), "wb") as file:
        file.setparams((1, 2, 16000, 0, "NONE", ""))
        file.writeframes(levels.tobytes())
    samples: Array = levels / 32768
    return samples


def expected(folder: Path) -> dict[str, Any]:
    reference, random = Reference(folder), np.random.default_rng(0)
    cases: list[dict[str, Any]] = []
    if folder.name.startswith("whisper"):
        for pitch in [900, 4000]:
            features = log_mel(write_recording(folder / f"{pitch}.wav", pitch), 1, MEL_BANDS)
            cases.append({"recording": f"{pitch}.wav", **reference.transcript(features, 12)})
        return {"cases": cases}
    for length, count in CASES:
        # Another prompt is tried if a near tie cuts this one's tokens short.
        prompts = (random.integers(0, 256, length).tolist() for _ in range(100))
        tried = ({"prompt": prompt, "tokens": reference.continuation(prompt, count)} for prompt in prompts)
        cases.append(next(case for case in tried if len(case["tokens"]) == count))
    if reference.encoder:
        return {"cases": cases}
    penalized = reference.greedy(cases[0]["prompt"], 60, penalty=1.5)
    return {"cases": cases, "penalized": penalized, "logits": reference.logits(cases[1]["prompt"]).tolist()}


def main() -> None:
    root = Path(sys.argv[1])
    for name, write in FORMS.items():
        shutil.rmtree(root / name, ignore_errors=True)
        write(root / name)
        write_tokenizer(root / name)
        write_json(root / name / "expected.json", expected(root / name))


if __name__ == "__main__":
    main()
