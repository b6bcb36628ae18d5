#!/usr/bin/env python3
"""Writes ONNX Runtime's greedy tokens beside each model that export_language_models.py has put in DIR.

The prompts' tokens and the spectrogram are those of transformers, so the tests check Abreast's own against them too.
"""

import json
import shutil
import sys
import wave
from pathlib import Path
from typing import Any

import numpy as np
import transformers
from decoders.reference import Reference

NEW_TOKENS = 40
SPEECH = Path(__file__).parent.parent / "configs/speech.wav"
QUESTIONS = ["Why is the sky blue?", "Write a haiku about the café's crème brûlée 🍮, in 3 lines."]
TEXTS = {
    "smollm2-f32": QUESTIONS,
    "smollm2-optimum": QUESTIONS,
    "distilgpt2": ["Astronomers use a telescope to", "Zoë's 12 cats don't like  the 雨, and"],
    "t5-small": [
        "translate English to German: The old house is wonderful.",
        "summarize: Zoë's ﬁrst  café shut in 2019.",
    ],
}


def up_to_end(tokens: list[int], tokenizer: Any) -> list[int]:
    return tokens[: tokens.index(tokenizer.eos_token_id) + 1] if tokenizer.eos_token_id in tokens else tokens


def text_case(reference: Reference, tokenizer: Any, text: str) -> dict[str, Any]:
    if tokenizer.chat_template:
        messages = [{"role": "user", "content": text}]
        prompt = tokenizer.apply_chat_template(messages, add_generation_prompt=True, return_dict=True)["input_ids"]
    else:
        prompt = tokenizer(text)["input_ids"]
    return {"text": text, "prompt": prompt, "tokens": reference.continuation(prompt, NEW_TOKENS)}


def speech_case(reference: Reference, folder: Path) -> dict[str, Any]:
    with wave.open(shutil.copy(SPEECH, str(folder))) as file:
        samples = np.frombuffer(file.readframes(file.getnframes()), "<i2") / 32768
    features = transformers.WhisperFeatureExtractor.from_pretrained(folder)(samples, sampling_rate=16000)
    return {"recording": SPEECH.name, **reference.transcript(features["input_features"][0], NEW_TOKENS)}


def main() -> None:
    for name in [*TEXTS, "whisper-tiny"]:
        folder = Path(sys.argv[1]) / name
        reference, tokenizer = Reference(folder), transformers.AutoTokenizer.from_pretrained(folder)
        cases = [text_case(reference, tokenizer, text) for text in TEXTS.get(name, [])]
        cases = cases or [speech_case(reference, folder)]
        for case in cases:
            case["tokens"] = up_to_end(case["tokens"], tokenizer)
            options = {"skip_special_tokens": True, "clean_up_tokenization_spaces": False}
            case["decoded"] = tokenizer.decode(case["tokens"], **options)
        (folder / "expected.json").write_text(json.dumps({"cases": cases}, indent=1))


if __name__ == "__main__":
    main()
