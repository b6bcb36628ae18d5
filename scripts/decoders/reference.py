"""Greedy decoding on ONNX Runtime, by the plain loop that feeds each present back."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
from numpy.typing import NDArray

Array = NDArray[Any]

# Where the two best logits are nearer than this, rounding may choose either, so the expected tokens end there.
MARGIN = 2e-3
WINDOWED_CAPACITY = 64
DTYPES = {"tensor(float)": "f4", "tensor(float16)": "f2", "tensor(int64)": "i8", "tensor(bool)": "?"}
DECODERS = ["onnx/model_q4.onnx", "model.onnx", "decoder_model_merged.onnx", "decoder_with_past_model.onnx"]


def session(path: Path) -> Any:
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 3
    return onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"]) if path.exists() else None


def run(network: Any, values: dict[str, Any]) -> dict[str, Array]:
    feeds = {port.name: np.asarray(values[port.name], DTYPES[port.type]) for port in network.get_inputs()}
    return {port.name: value for port, value in zip(network.get_outputs(), network.run(None, feeds), strict=True)}


class Reference:
    def __init__(self, folder: Path, margin: float = MARGIN) -> None:
        self.decoder = session(next(folder / name for name in DECODERS if (folder / name).exists()))
        self.first_decoder = session(folder / "decoder_model.onnx") or self.decoder
        self.encoder, self.margin = session(folder / "encoder_model.onnx"), margin
        self.config: dict[str, Any] = {}
        for name in ["config.json", "generation_config.json", "genai_config.json"]:
            keys = json.loads((folder / name).read_text()) if (folder / name).exists() else {}
            self.config |= keys.get("model", {}).get("decoder", keys)

    def start(self, source: Sequence[int] | Array | None, capacity: int) -> dict[str, Any]:
        """The values that a first step reads beside its tokens."""
        values: dict[str, Any] = {"num_logits_to_keep": 1}
        for port in self.decoder.get_inputs():
            if len(port.shape) == 4:
                head_size = port.shape[3] if isinstance(port.shape[3], int) else self.config["head_size"]
                length = (
                    WINDOWED_CAPACITY if "sliding" in str(port.shape[2]) else capacity if "cache" in port.name else 0
                )
                values[port.name] = np.zeros((1, port.shape[1], length, head_size))
        if source is not None:
            mask = np.ones((1, len(source)))
            encoded = run(self.encoder, {"input_ids": [source], "input_features": [source], "attention_mask": mask})
            values |= {"encoder_hidden_states": encoded["last_hidden_state"], "encoder_attention_mask": mask}
        return values

    def step(self, values: dict[str, Any], tokens: Sequence[int], start: int) -> Array:
        """The logits after `tokens`, of which the first `start` are in the cache."""
        positions, length = np.arange(start, len(tokens)), len(tokens)
        values |= {"input_ids": [tokens[start:]], "attention_mask": np.ones((1, length)), "position_ids": [positions]}
        values |= {"cache_position": positions, "write_indices": [start], "nonpad_kv_seqlen": [length]}
        outputs = run(self.decoder if start else self.first_decoder, values | {"use_cache_branch": [start > 0]})
        for name, present in outputs.items():
            if start == 0 or "encoder" not in name:
                values[name.replace("present", "past_key_values").removeprefix("updated_")] = present
        logits: Array = outputs["logits"][0, -1].astype("f4")
        return logits

    def logits(self, prompt: Sequence[int], source: Array | None = None) -> Array:
        return self.step(self.start(source, len(prompt)), prompt, 0)

    def greedy(
        self, prompt: Sequence[int], count: int, source: Sequence[int] | Array | None = None, penalty: float = 1.0
    ) -> list[int]:
        """Up to `count` new tokens. It goes on past the end token."""
        values, tokens, start = self.start(source, len(prompt) + count), list(prompt), 0
        for _ in range(count):
            logits = self.step(values, tokens, start)
            seen = logits[tokens]
            logits[tokens] = np.where(seen < 0, seen * penalty, seen / penalty)
            if "no_timestamps_token_id" in self.config:
                logits[self.config["no_timestamps_token_id"] + 1 :] = -np.inf
            logits[self.config.get("suppress_tokens") or []] = -np.inf
            logits[(start == 0 and self.config.get("begin_suppress_tokens")) or []] = -np.inf
            second, best = np.sort(logits)[-2:]
            if best - second < self.margin:
                break
            start = len(tokens)
            tokens.append(int(logits.argmax()))
        return tokens[len(prompt) :]

    def continuation(self, prompt: Sequence[int], count: int) -> list[int]:
        """Like `greedy`, for a model with or without an encoder."""
        if self.encoder is None:
            return self.greedy(prompt, count)
        return self.greedy([self.config["decoder_start_token_id"]], count, prompt)

    def transcript(self, features: Array, count: int) -> dict[str, Any]:
        """Whisper's language, if it knows several, and its tokens."""
        prompt, language = [self.config["decoder_start_token_id"]], None
        if languages := self.config.get("lang_to_id"):
            logits = self.logits(prompt, features)
            name = max(languages, key=lambda name: logits[languages[name]])
            prompt, language = [*prompt, languages[name], self.config["task_to_id"]["transcribe"]], name.strip("<|>")
        prompt += [self.config["no_timestamps_token_id"]] if "no_timestamps_token_id" in self.config else []
        return {"language": language, "tokens": self.greedy(prompt, count, features)}


def log_mel(samples: Array, seconds: int, bands: int) -> Array:
    """Whisper's spectrogram of a recording at 16 kHz."""
    window = np.pad(np.pad(samples, (0, 16000 * seconds - len(samples))), 200, mode="reflect")
    frames = np.lib.stride_tricks.sliding_window_view(window, 400)[::160][:-1]
    powers = np.abs(np.fft.rfft(frames * np.hanning(401)[:-1])) ** 2
    mels = np.linspace(0, 15 + 27 * np.log(8) / np.log(6.4), bands + 2)
    edges = np.where(mels < 15, mels * 200 / 3, 1000 * 6.4 ** ((mels - 15) / 27))
    triangles = [edges[band : band + 3] for band in range(bands)]
    filters = [np.interp(np.arange(201) * 40, points, [0, 2 / (points[2] - points[0]), 0]) for points in triangles]
    levels = np.log10(np.maximum(np.array(filters) @ powers.T, 1e-10))
    spectrogram: Array = (np.maximum(levels, levels.max() - 8) + 4) / 4
    return spectrogram
