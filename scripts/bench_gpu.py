#!/usr/bin/env python3
"""Times Abreast beside PyTorch on one GPU, checks every timed result, and prints a Markdown table.

The weights are seeded, so nothing is downloaded. Inputs and outputs stay on the GPU, a time is the median wall
time of whole runs, and f32 is strict on both sides. Several cases are exported and compiled at once, and then
timed one at a time. The exit status is 1 if a case fails or a result is wrong.
"""

import argparse
import copy
import itertools
import json
import multiprocessing
import os
import re
import shlex
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import numpy as np
import torch
from architectures import STANDING, VARIED, Inputs, build
from numpy.typing import NDArray

SETS = {"standing": STANDING, "varied": VARIED}
DTYPES = {"f16": torch.float16, "f32": torch.float32}
RUNS = 100
F32_ERROR = 1e-4


@dataclass
class Timing:
    milliseconds: float
    error: float
    operations: float = 0
    """In the model's products. Only Abreast reports them."""


@dataclass
class Row:
    case: str
    device: str
    precision: str
    abreast: Timing
    replayed: Timing
    compiled: Timing | None

    def is_right(self) -> bool:
        return self.abreast.error <= (2 * self.replayed.error if self.precision == "f16" else F32_ERROR)


@torch.no_grad()
def export(case: str, folder: Path) -> None:
    model, inputs = build(case)
    arguments, path = tuple(inputs.values()), str(folder / "model.onnx")
    torch.onnx.export(model, arguments, path, input_names=list(inputs), output_names=["output"], verbose=False)
    arrays: dict[str, Any] = {name: value.numpy() for name, value in inputs.items()}
    np.savez(folder / "inputs.npz", **arrays)


def relative_error(output: NDArray[Any], reference: NDArray[Any]) -> float:
    return float(np.linalg.norm(output - reference) / np.linalg.norm(reference))


def on_gpu(model: torch.nn.Module, inputs: Inputs, dtype: torch.dtype) -> tuple[Any, list[torch.Tensor]]:
    layouts = {4: torch.channels_last, 5: torch.channels_last_3d} if dtype == torch.float16 else {}

    def convert(x: torch.Tensor) -> torch.Tensor:
        layout = layouts.get(x.dim(), torch.preserve_format)
        return x.to("cuda", dtype if x.is_floating_point() else x.dtype, memory_format=layout)

    converted = copy.deepcopy(model).to("cuda", dtype)
    for weights in converted.parameters():
        weights.data = convert(weights.data)
    return converted, [convert(x) for x in inputs.values()]


def time_replays(model: Callable[..., torch.Tensor], arguments: list[torch.Tensor], reference: NDArray[Any]) -> Timing:
    cuda: Any = torch.cuda
    cuda.synchronize()
    with cuda.stream(cuda.Stream()):
        for _ in range(3):
            model(*arguments)
    cuda.synchronize()
    graph = cuda.CUDAGraph()
    with cuda.graph(graph):
        output = model(*arguments)

    samples = []
    for _ in range(10 + RUNS):
        start = time.perf_counter()
        graph.replay()
        cuda.synchronize()
        samples.append((time.perf_counter() - start) * 1e3)
    return Timing(statistics.median(samples[10:]), relative_error(output.cpu().numpy(), reference))


@torch.no_grad()
def time_pytorch(case: str, precisions: list[str], compiles: bool, parent: Connection) -> None:
    """Gets ready, waits to be given the GPU, then sends the float64 reference and the timings."""
    torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = False
    model, inputs = build(case)
    eager = {precision: on_gpu(model, inputs, DTYPES[precision]) for precision in precisions}

    has_gpu = False

    def wait_for_gpu(*_: Any) -> None:
        nonlocal has_gpu
        if not has_gpu:
            torch.cuda.synchronize()
            parent.send("ready")
            has_gpu = parent.recv()

    torch.backends.cudnn.benchmark = True
    engines = dict(eager)
    if compiles and "f16" in eager:
        half, arguments = eager["f16"]
        # The first call compiles and then tunes, and the tuning must have the GPU to itself.
        torch._dynamo.on_compile_end(wait_for_gpu)
        fast = torch.compile(copy.deepcopy(half), options={"freezing": True}, dynamic=False)
        fast(*arguments)
        engines["f16 compiled"] = fast, arguments
    wait_for_gpu()

    torch.backends.cudnn.benchmark = False
    exact, arguments = on_gpu(model, inputs, torch.float64)
    reference = exact(*arguments).cpu().numpy()
    torch.backends.cudnn.benchmark = True
    parent.send((reference, {name: time_replays(*engine, reference) for name, engine in engines.items()}))


def time_abreast(abreast: Path, folder: Path, device: str, precision: str, reference: NDArray[Any]) -> Timing:
    outputs = folder / "outputs.npz"
    command: list[str | Path] = [abreast, "bench", folder / "model.onnx", "--input", folder / "inputs.npz"]
    command += ["--device", *shlex.split(device), "--no-fallback", "--resident", "--runs", str(RUNS), "--json"]
    command += ["--precision", "f16" if precision == "f16" else "model", "--output", outputs]
    report = json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)
    return Timing(report["median_ms"], relative_error(np.load(outputs)["output"], reference), report["operations"])


def get_ready(options: argparse.Namespace, case: str, folder: Path) -> Connection:
    """Exports a case, and gives the way to a process in which PyTorch is ready to time it."""
    context = multiprocessing.get_context("spawn")
    peer, theirs = context.Pipe()
    worker = context.Process(target=time_pytorch, args=(case, options.precision, options.compile, theirs), daemon=True)
    worker.start()
    theirs.close()
    if not (folder / "inputs.npz").exists():
        folder.mkdir(parents=True, exist_ok=True)
        exporter = context.Process(target=export, args=(case, folder), daemon=True)
        exporter.start()
        exporter.join()
    peer.recv()
    return peer


def time_case(options: argparse.Namespace, case: str, folder: Path, peer: Connection) -> list[Row]:
    peer.send(True)
    reference, timings = peer.recv()
    rows = []
    for device, precision in itertools.product(options.devices, options.precision):
        ours = time_abreast(options.abreast, folder, device, precision, reference)
        rows.append(Row(case, device, precision, ours, timings[precision], timings.get(f"{precision} compiled")))
        print(rows[-1], file=sys.stderr, flush=True)
    return rows


def measure(options: argparse.Namespace, root: Path) -> tuple[list[Row], list[str]]:
    """The rows, and the cases that failed. What failed has printed its own error."""
    # Each worker reads these as it starts.
    os.environ["OMP_NUM_THREADS"] = os.environ["TORCHINDUCTOR_COMPILE_THREADS"] = "1"
    rows, failed = [], []
    for first in range(0, len(options.cases), options.jobs):
        cases = options.cases[first : first + options.jobs]
        # All are ready before any is timed, since getting ready loads the cores and uses the GPU.
        with ThreadPoolExecutor(options.jobs) as pool:
            peers = {case: pool.submit(get_ready, options, case, root / case) for case in cases}
        for case, peer in peers.items():
            try:
                rows += time_case(options, case, root / case, peer.result())
            except (EOFError, subprocess.CalledProcessError):
                failed.append(case)
    return rows, failed


def peak_rate(precision: str) -> float:
    """Operations a millisecond, in the fastest of many large products through PyTorch."""
    torch.backends.cuda.matmul.allow_tf32 = False
    side = 8192
    matrix = torch.randn(side, side, device="cuda", dtype=DTYPES[precision])
    samples = []
    for _ in range(20):
        torch.cuda.synchronize()
        start = time.perf_counter()
        torch.matmul(matrix, matrix)
        torch.cuda.synchronize()
        samples.append((time.perf_counter() - start) * 1e3)
    return float(2 * side**3 / min(samples))


def print_table(title: str, rows: list[Row], peak: float) -> None:
    peers = {"replayed": [row.replayed for row in rows], "compiled": [row.compiled for row in rows if row.compiled]}
    peers = {name: timings for name, timings in peers.items() if timings}
    ratios = {
        name: [row.abreast.milliseconds / peer.milliseconds for row, peer in zip(rows, timings, strict=True)]
        for name, timings in peers.items()
    }
    header = [title, "Abreast, ms"]
    footer = ["geometric mean", ""]
    for name in peers:
        header += [f"PyTorch {name}, ms", "ratio"]
        footer += ["", f"**{statistics.geometric_mean(ratios[name]):.2f}**"]
    lines = [[*header, "Share of peak", "Abreast's error", "PyTorch's error"], ["---"] + ["---:"] * (len(header) + 2)]
    for index, row in enumerate(rows):
        line = [row.case, f"{row.abreast.milliseconds:.3f}"]
        for name, timings in peers.items():
            line += [f"{timings[index].milliseconds:.3f}", f"{ratios[name][index]:.2f}"]
        verdict = "" if row.is_right() else " **wrong**"
        line.append(f"{row.abreast.operations / row.abreast.milliseconds / peak:.0%}")
        lines.append([*line, f"{row.abreast.error:.1e}{verdict}", f"{row.replayed.error:.1e}"])
    print("", *(f"| {' | '.join(line)} |" for line in [*lines, [*footer, "", "", ""]]), sep="\n")


def describe_machine() -> str:
    query = ["nvidia-smi", "--id=0", "--query-gpu=name,driver_version", "--format=csv,noheader"]
    name, driver = subprocess.run(query, check=True, capture_output=True, text=True).stdout.strip().split(", ")
    cudnn: Any = torch.backends.cudnn
    return f"{name}, driver {driver}, PyTorch {torch.__version__}, CUDA {torch.version.cuda}, cuDNN {cudnn.version()}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    choices = "`standing`, `varied`, or MODEL-bBATCH for a model in scripts/architectures or any of timm's"
    parser.add_argument("cases", nargs="*", default=["standing"], help=choices)
    parser.add_argument("--abreast", default=Path(__file__).parents[1] / "target/release/abreast", help="the binary")
    devices = "selects the GPU, with any options after it: 'cuda --option KEY=VALUE'; repeatable; default cuda"
    parser.add_argument("--device", dest="devices", action="append", help=devices)
    parser.add_argument("--precision", nargs="+", default=list(DTYPES), choices=list(DTYPES))
    parser.add_argument("--compile", action=argparse.BooleanOptionalAction, default=True, help="time torch.compile too")
    parser.add_argument("--dir", type=Path, help="where to keep the exported models, for next time")
    parser.add_argument("--jobs", type=int, default=os.cpu_count(), help="how many cases get ready at once")
    options = parser.parse_args()
    options.devices = options.devices or ["cuda"]
    options.cases = [case for name in options.cases for case in SETS.get(name, [name])]
    if unknown := [case for case in options.cases if not re.fullmatch(r"\w+-b[1-9]\d*", case)]:
        parser.error(f"not of the form MODEL-bBATCH: {', '.join(unknown)}")
    if not Path(options.abreast).is_file():
        parser.error(f"{options.abreast} does not exist: run `cargo build --release`, or name the binary")
    if not torch.cuda.is_available():
        parser.error("PyTorch sees no GPU")

    with tempfile.TemporaryDirectory() as temporary:
        rows, failed = measure(options, options.dir or Path(temporary))
    print(describe_machine())
    for precision in options.precision:
        peak = peak_rate(precision)
        print(f"\nThe peak in {precision} is {peak / 1e9:.0f} TFLOP/s.")
        for device in options.devices:
            if own := [row for row in rows if (row.device, row.precision) == (device, precision)]:
                print_table(f"{device} {precision}", own, peak)
    if failed:
        sys.exit(f"failed: {', '.join(failed)}")
    sys.exit(0 if all(row.is_right() for row in rows) else 1)


if __name__ == "__main__":
    main()
