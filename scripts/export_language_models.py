#!/usr/bin/env python3
"""Exports language and speech models from the Hugging Face hub, each as DIR/<model>/ with its tokenizer and configs.

It needs `pip install --requirement scripts/requirements-language.txt`. With no model named, it exports the two that
the chat and the transcription in configs/ run. optimum needs older packages than the other exporter does, so the
first export that uses it installs those in ~/.cache/abreast-export, and leaves your environment as it is.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path

SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"
OPTIMUM_PACKAGES = [
    "optimum-onnx==0.1.0",
    "optimum==2.1.0",
    "transformers==4.57.6",
    "tokenizers==0.22.2",
    "huggingface_hub==0.36.2",
]

# Writes one model into the folder that it is given.
Exporter = Callable[[Path], None]


def run_module(*arguments: str | Path, **variables: str) -> None:
    """Runs a Python module with these environment variables. Its long log is shown only if it fails."""
    environment = os.environ | {"ORT_DISABLE_TELEMETRY": "1"} | variables
    command = [sys.executable, "-m", *arguments]
    finished = subprocess.run(command, env=environment, capture_output=True, text=True, check=False)
    if finished.returncode != 0:
        sys.exit(f"{finished.stdout}{finished.stderr}\n{arguments[0]} failed")


def with_genai(source: str | Path, precision: str, provider: str, folder: Path) -> None:
    """Uses ONNX Runtime GenAI's model builder, which writes GroupQueryAttention and, for int4, MatMulNBits."""
    source_flag = "--input" if isinstance(source, Path) else "--model_name"
    with tempfile.TemporaryDirectory() as cache:
        options = ["--precision", precision, "--execution_provider", provider, "--cache_dir", cache]
        options += ["--extra_options", "hf_token=false", "hf_remote=false"]
        run_module("onnxruntime_genai.models.builder", source_flag, source, "--output", folder, *options)


def optimum_packages() -> Path:
    """The folder that has optimum and the releases that it needs. They are installed if it is missing."""
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "abreast-export"
    folder = cache / f"{OPTIMUM_PACKAGES[0].replace('==', '-')}-{sys.implementation.cache_tag}"
    if not folder.exists():
        write_whole(folder, lambda target: run_module("pip", "install", "--no-deps", "-t", target, *OPTIMUM_PACKAGES))
    return folder


def write_whole(folder: Path, write: Callable[[Path], None]) -> None:
    """Gives a folder its name only once it is complete."""
    folder.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder.parent, prefix=".") as scratch:
        write(Path(scratch) / folder.name)
        (Path(scratch) / folder.name).rename(folder)


def with_optimum(source: str | Path, task: str, folder: Path) -> None:
    """Uses optimum, which spells attention out and joins the KV cache with Concat."""
    options = ["--task", f"{task}-with-past"]
    run_module("optimum.exporters.onnx", "--model", source, *options, folder, PYTHONPATH=str(optimum_packages()))
    # The merged decoder does the work of both.
    for name in ["decoder_model.onnx", "decoder_with_past_model.onnx"]:
        (folder / name).unlink(missing_ok=True)


MODELS: dict[str, Exporter] = {
    "smollm2-int4": partial(with_genai, SMOLLM2, "int4", "cpu"),
    "smollm2-f32": partial(with_genai, SMOLLM2, "fp32", "cpu"),
    "smollm2-optimum": partial(with_optimum, SMOLLM2, "text-generation"),
    "distilgpt2": partial(with_optimum, "distilbert/distilgpt2", "text-generation"),
    "t5-small": partial(with_optimum, "google-t5/t5-small", "text2text-generation"),
    "whisper-tiny": partial(with_optimum, "openai/whisper-tiny", "automatic-speech-recognition"),
}


def export_missing(description: str | None, models: Mapping[str, Exporter], default: list[str]) -> None:
    """Exports the models that the command line names, unless their folders exist."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("dir", type=Path)
    parser.add_argument("models", nargs="*", default=default, help=f"`all`, or any of {', '.join(models)}")
    arguments = parser.parse_args()
    names = list(models) if arguments.models == ["all"] else arguments.models
    if unknown := [name for name in names if name not in models]:
        parser.error(f"unknown model {unknown[0]}")
    for name in names:
        if not (arguments.dir / name).exists():
            write_whole(arguments.dir / name, models[name])
            print(f"exported {name}", flush=True)


if __name__ == "__main__":
    export_missing(__doc__, MODELS, ["smollm2-int4", "whisper-tiny"])
