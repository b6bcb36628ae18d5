#!/usr/bin/env python3
"""Times language models on Abreast's CPU back end beside ONNX Runtime GenAI, and prints Markdown tables.

Each FOLDER is an export of ONNX Runtime GenAI's model builder, with `f32` activations. Build with
`cargo build --release` first, and install requirements-language.txt. Every measurement is a fresh process, and the
engines take turns, so that the machine's drift falls on all alike. `--instructions` applies only to Abreast: ONNX
Runtime always uses the widest set that the processor has.
"""

import argparse
import importlib
import json
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from bench_cpu import ABREAST, call, print_table

Figures = dict[str, float]
# Tokens whose logits are compared.
COMPARED_TOKENS = 128
TEXT = Path(__file__).resolve().parent.parent / "README.md"


def milliseconds(work: Callable[[], object]) -> float:
    started = time.perf_counter()
    work()
    return (time.perf_counter() - started) * 1e3


def write_prompt(length: str, path: str) -> None:
    import numpy as np

    np.save(path, np.random.default_rng(0).integers(3, 1000, int(length)))


def time_genai(folder: str, prompt: str, new: str, threads: str) -> Figures:
    import numpy as np
    import onnxruntime_genai as genai

    ids, started = np.load(prompt), time.perf_counter()
    config = genai.Config(folder)
    config.overlay(json.dumps({"model": {"decoder": {"session_options": {"intra_op_num_threads": int(threads)}}}}))
    model = genai.Model(config)
    parameters, length = genai.GeneratorParams(model), len(ids) + int(new) + 1
    parameters.set_search_options(min_length=length, max_length=length, do_sample=False)
    generator = genai.Generator(model, parameters)
    load_ms = (time.perf_counter() - started) * 1e3
    prompt_ms = milliseconds(lambda: generator.append_tokens(ids.astype(np.int32)))
    prompt_ms += milliseconds(generator.generate_next_token)
    token_ms = statistics.median(milliseconds(generator.generate_next_token) for _ in range(int(new)))
    return {"load_ms": load_ms, "prompt_ms": prompt_ms, "token_ms": token_ms}


def empty_cache(folder: str) -> dict[str, Any]:
    import numpy as np

    decoder = json.loads(Path(folder, "genai_config.json").read_text())["model"]["decoder"]
    empty = np.zeros((1, decoder["num_key_value_heads"], 0, decoder["head_size"]), np.float32)
    patterns = [decoder["inputs"][side] for side in ("past_key_names", "past_value_names")]
    return {pattern % layer: empty for layer in range(decoder["num_hidden_layers"]) for pattern in patterns}


def time_loop(module: str, folder: str, prompt: str, new: str, threads: str) -> Figures:
    """The plain Python loop, which feeds each `present` back as the next `past`."""
    import numpy as np

    engine = importlib.import_module(module)
    options = engine.SessionOptions()
    options.intra_op_num_threads = int(threads)
    past, ids, times = empty_cache(folder), np.load(prompt)[None], []
    names = ["logits", *(name.replace("past_key_values", "present") for name in past)]
    started = time.perf_counter()
    session = engine.InferenceSession(f"{folder}/model.onnx", options, providers=["CPUExecutionProvider"])
    for length in range(ids.size, ids.size + int(new) + 1):
        feeds = {"input_ids": ids, "attention_mask": np.ones((1, length), np.int64), **past}
        logits, *present = session.run(names, feeds)
        past, ids = dict(zip(past, present, strict=True)), logits[:, -1:].argmax(-1)
        times.append((time.perf_counter() - started) * 1e3)
        started = time.perf_counter()
    return {"first_ms": times[0], "token_ms": statistics.median(times[1:])}


def write_text_inputs(folder: str, path: str) -> None:
    import numpy as np
    from tokenizers import Tokenizer

    ids = np.array([Tokenizer.from_file(f"{folder}/tokenizer.json").encode(TEXT.read_text()).ids[:COMPARED_TOKENS]])
    np.savez(path, input_ids=ids, attention_mask=np.ones_like(ids), **empty_cache(folder))


def logit_errors(folder: str, inputs: str, outputs: str) -> list[float]:
    """How far Abreast's logits and ONNX Runtime's are from those of the same weights with no 8-bit activations."""
    import numpy as np
    import onnx
    import onnxruntime

    def logits() -> Any:
        return onnxruntime.InferenceSession(model.SerializeToString()).run(["logits"], dict(np.load(inputs)))[0]

    model = onnx.load(f"{folder}/model.onnx")
    results = [np.load(outputs)["logits"], logits()]
    for attribute in (attribute for node in model.graph.node for attribute in node.attribute):
        if attribute.name == "accuracy_level":
            attribute.i = 1
    exact = logits()
    return [float(np.linalg.norm(result - exact) / np.linalg.norm(exact)) for result in results]


CHILDREN: dict[str, Callable[..., Any]] = {
    job.__name__: job for job in (write_prompt, time_genai, time_loop, write_text_inputs, logit_errors)
}


def child(job: Callable[..., Any], *arguments: object) -> list[object]:
    return [sys.executable, __file__, "--child", job.__name__, *arguments]


def on_cpu(instructions: str, options: argparse.Namespace) -> list[object]:
    return ["--device", "cpu", "--threads", options.threads, "--option", f"cpu.instructions={instructions}", "--json"]


def take_turns(commands: dict[str, list[object]], keys: list[str], rounds: int) -> dict[str, Figures]:
    """For each command, the median of each figure that it prints, and of its peak memory."""
    samples: dict[str, list[Figures]] = {engine: [] for engine in commands}
    for number in range(rounds):
        for engine in list(commands)[:: 1 if number % 2 == 0 else -1]:
            report, peak = call(commands[engine])
            samples[engine].append({**report, "peak_mib": peak})
    return {
        engine: {key: statistics.median(sample[key] for sample in own) for key in keys}
        for engine, own in samples.items()
    }


def rows_of(folder: Path, figures: dict[str, Figures]) -> list[list[str]]:
    """Each engine's figures, with their ratios to the last engine's."""
    peer = list(figures.values())[-1]

    def cell(own: Figures, key: str) -> str:
        number = f"{own[key]:,.0f}" if own[key] >= 100 else f"{own[key]:.3g}"
        return number if own is peer else f"{number} ({own[key] / peer[key]:.2f})"

    return [[f"{folder.name}, {engine}", *(cell(own, key) for key in own)] for engine, own in figures.items()]


def time_generating(folder: Path, prompt: Path, options: argparse.Namespace) -> list[list[str]]:
    generate = [options.abreast, "generate", folder, "--tokens", prompt, "--max-tokens", options.new + 1]
    generate += ["--ignore-end", "--temperature", 0]
    commands = {f"Abreast, {name}": [*generate, *on_cpu(name, options)] for name in options.instructions}
    commands["ONNX Runtime GenAI"] = child(time_genai, folder, prompt, options.new, options.threads)
    return rows_of(folder, take_turns(commands, ["token_ms", "prompt_ms", "load_ms", "peak_mib"], options.rounds))


def time_loops(folder: Path, prompt: Path, options: argparse.Namespace) -> list[list[str]]:
    arguments = [folder, prompt, options.new, options.threads]
    commands = {module: child(time_loop, module, *arguments) for module in ("abreast", "onnxruntime")}
    return rows_of(folder, take_turns(commands, ["token_ms", "first_ms", "peak_mib"], options.rounds))


def compare_logits(folder: Path, scratch: Path, options: argparse.Namespace) -> list[list[str]]:
    inputs, outputs, rows = scratch / "inputs.npz", scratch / "outputs.npz", []
    call(child(write_text_inputs, folder, inputs))
    for name in options.instructions:
        files = ["--input", inputs, "--output", outputs]
        call([options.abreast, "run", folder / "model.onnx", *files, *on_cpu(name, options)])
        (ours, theirs), _ = call(child(logit_errors, folder, inputs, outputs))
        rows.append([f"{folder.name}, {name}", f"{ours:.2e}", f"{theirs:.2e}"])
    return rows


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folders", metavar="FOLDER", type=Path, nargs="+")
    parser.add_argument("--instructions", action="append", help="Abreast's widest set; repeatable; default amx")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--prompt", type=int, default=512, help="tokens in the prompt")
    parser.add_argument("--new", type=int, default=128, help="tokens timed after the first")
    parser.add_argument("--loop", action="store_true", help="also time the plain loop; needs the Python package")
    parser.add_argument("--logits", action="store_true", help="also compare logits, for models with a tokenizer")
    parser.add_argument("--abreast", type=Path, default=ABREAST, help="the binary to time")
    options = parser.parse_args()
    options.instructions = options.instructions or ["amx"]

    with tempfile.TemporaryDirectory() as scratch:
        prompt = Path(scratch, "prompt.npy")
        call(child(write_prompt, options.prompt, prompt))
        rows = [row for folder in options.folders for row in time_generating(folder, prompt, options)]
        print_table(["Generating", "Ms a token", "Ms for the prompt", "Ms to load", "Peak MiB"], rows)
        if options.loop:
            rows = [row for folder in options.folders for row in time_loops(folder, prompt, options)]
            print()
            print_table(["The plain loop", "Ms a token", "Ms to the first token", "Peak MiB"], rows)
        if options.logits:
            with_text = [folder for folder in options.folders if (folder / "tokenizer.json").exists()]
            rows = [row for folder in with_text for row in compare_logits(folder, Path(scratch), options)]
            print()
            print_table(["Relative error of the logits", "Abreast", "ONNX Runtime"], rows)


if __name__ == "__main__":
    if sys.argv[1:2] == ["--child"]:
        print(json.dumps(CHILDREN[sys.argv[2]](*sys.argv[3:])))
    else:
        main()
