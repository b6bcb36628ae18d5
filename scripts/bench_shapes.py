#!/usr/bin/env python3
"""Times requests whose shapes keep changing, beside ONNX Runtime and PyTorch, and prints a Markdown table.

Every engine is called from Python, from host arrays to host arrays, in a fresh process of its own. BERT has seeded
weights. The first request of each process loads the model, and is not counted. A peer is left out where it has no
way to the device or to the model. The exit status is 1 if one of Abreast's results is wrong.
"""

import argparse
import itertools
import multiprocessing
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

Feeds = dict[str, NDArray[Any]]
Engine = Callable[[Feeds], Any]

# The mix is judged once it has run for this many requests, and its slowest request after this many.
SETTLED, STARTED = 2000, 100
CHECKED_REQUESTS = 8
# A GPU replays a graph only after a few runs.
REPEATS = {"cpu": 2, "gpu": 16}
PIXELS = np.random.default_rng(0).random((1, 3, 960, 960), np.float32)
MAX_ERRORS = {"model": 1e-4, "f16": 2e-2}


@dataclass
class Case:
    workload: str
    model: Path
    device: str
    precision: str
    cache: Path
    """Abreast's. It starts empty."""
    limit: int | None
    """The most requests to make."""


def text(batch: int, length: int) -> Feeds:
    ids = np.random.default_rng([batch, length]).integers(1000, 30000, (batch, length))
    return {"input_ids": ids, "attention_mask": np.ones_like(ids)}


def shapes_of(case: Case) -> list[tuple[int, int]]:
    random = np.random.default_rng(0)
    if case.workload == "mix":
        shapes = [(int(random.integers(1, 5)), int(random.integers(8, 128))) for _ in range(SETTLED + 500)]
        return shapes[: case.limit]
    if case.workload == "lengths":
        return [(1, int(length)) for length in random.permutation(range(8, 513))][: case.limit]
    sizes = list(itertools.product(range(320, 961, 32), repeat=2))
    return [sizes[index] for index in random.permutation(len(sizes))[:200]][: case.limit]


def request(case: Case, shape: tuple[int, int]) -> Feeds:
    """Made just before each run, so that every run finds its input as warm in the caches."""
    return {"x": PIXELS[..., : shape[0], : shape[1]].copy()} if case.workload == "images" else text(*shape)


def export_bert(path: Path) -> None:
    import torch
    from architectures import build, free_axes

    model, inputs = build("bert-b2")
    shapes = free_axes(model, inputs, {0: torch.export.Dim("batch"), 1: torch.export.Dim("length", max=512)})
    arguments, names = tuple(inputs.values()), list(inputs)
    torch.onnx.export(model, arguments, str(path), input_names=names, dynamic_shapes=shapes, verbose=False)


def open_abreast(case: Case) -> Any:
    import abreast

    settings: dict[str, Any] = {"devices": [case.device], "precision": case.precision, "cache_dir": case.cache}
    return abreast.InferenceSession(case.model, **settings)


def open_onnxruntime(case: Case) -> Engine | None:
    import onnxruntime

    provider = "CPUExecutionProvider" if case.device == "cpu" else "CUDAExecutionProvider"
    if provider not in onnxruntime.get_available_providers():
        return None
    session = onnxruntime.InferenceSession(case.model, providers=[provider])
    return lambda feeds: session.run(None, feeds)[0]


def open_pytorch(case: Case, compiles: bool) -> Engine | None:
    if case.workload == "images" or (compiles and case.device == "cpu"):
        return None
    import torch
    from architectures import build

    torch.set_grad_enabled(False)
    device = "cpu" if case.device == "cpu" else "cuda"
    model: Any = build("bert-b1")[0].to(device, torch.float16 if case.precision == "f16" else torch.float32)
    model = torch.compile(model, dynamic=True) if compiles else model
    return lambda feeds: model(*(torch.from_numpy(x).to(device) for x in feeds.values())).float().cpu().numpy()


def milliseconds(engine: Engine, feeds: Feeds) -> float:
    start = time.perf_counter()
    engine(feeds)
    return (time.perf_counter() - start) * 1e3


def each_once(case: Case, engine: Engine) -> list[float]:
    return [milliseconds(engine, request(case, shape)) for shape in shapes_of(case)][1:]


def time_peer(case: Case, name: str) -> list[float] | None:
    engine = open_onnxruntime(case) if name == "ONNX Runtime" else open_pytorch(case, name == "torch.compile")
    if engine is None:
        return None
    # What a peer compiles for these is not counted, as Abreast's kernels on disk are not.
    for shape in shapes_of(case)[:10]:
        engine(request(case, shape))
    return each_once(case, engine)


def prepare_range(case: Case, session: Any) -> None:
    rows, columns = zip(*shapes_of(case), strict=True)
    least, greatest = (min(rows), min(columns)), (max(rows), max(columns))
    session.prepare(request(case, least), up_to=request(case, greatest))


def time_abreast(case: Case, prepares: bool) -> tuple[list[float], list[NDArray[Any]]]:
    """The time of each request, and the results of the last few."""
    session, shapes = open_abreast(case), shapes_of(case)
    if prepares:
        prepare_range(case, session)
    times = each_once(case, lambda feeds: session.run(None, feeds))
    return times, [session.run(None, request(case, shape))[0] for shape in shapes[-CHECKED_REQUESTS:]]


def time_repeated(case: Case) -> list[float]:
    """Each request's time once its own shape has been tuned and has repeated."""
    session, times = open_abreast(case), {}
    prepare_range(case, session)
    repeats = REPEATS["cpu" if case.device == "cpu" else "gpu"]
    for shape in dict.fromkeys(shapes_of(case)):
        # Tuning the detector for one size takes seconds, and gains little on tuning for the range.
        if case.workload != "images":
            session.prepare(request(case, shape))
        samples = [milliseconds(lambda feeds: session.run(None, feeds), request(case, shape)) for _ in range(repeats)]
        times[shape] = statistics.median(samples[repeats // 2 :])
    return [times[shape] for shape in shapes_of(case)][1:]


def error_of(case: Case, results: list[NDArray[Any]]) -> float:
    import onnxruntime

    session = onnxruntime.InferenceSession(case.model, providers=["CPUExecutionProvider"])
    expected = [session.run(None, request(case, shape))[0] for shape in shapes_of(case)[-CHECKED_REQUESTS:]]
    # A detector finds nothing in noise, so its results are judged against 1.
    floor = 1.0 if case.workload == "images" else 0.0
    errors = []
    for ours, theirs in zip(results, expected, strict=True):
        errors.append(float(np.linalg.norm(ours - theirs)) / max(float(np.linalg.norm(theirs)), floor))
    return max(errors)


def in_new_process(function: Callable[..., Any], *arguments: Any) -> Any:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def row(case: Case, engine: str, times: list[float], repeated: list[float]) -> str:
    settled, started = times[SETTLED:] or times, times[STARTED:] or times
    figures = [statistics.mean(times), sum(times) / sum(repeated), statistics.median(settled), max(started)]
    return f"| {case.workload} | `{case.device}` | {engine} | " + " | ".join(f"{x:.3g}" for x in figures) + " |"


def measure(case: Case, peers: list[str]) -> bool:
    """Prints a row for each way to run the case, and says whether Abreast was right."""
    cold = in_new_process(time_abreast, case, False)
    repeated = in_new_process(time_repeated, case)
    warm, prepared = (in_new_process(time_abreast, case, prepares) for prepares in (False, True))
    rows = {"repeated and tuned": repeated, "empty cache": cold[0], "warm cache": warm[0], "prepared": prepared[0]}
    for name, times in rows.items():
        print(row(case, f"Abreast, {name}", times, repeated), flush=True)
    for name in peers:
        if times := in_new_process(time_peer, case, name):
            print(row(case, name, times, repeated), flush=True)
    error = in_new_process(error_of, case, warm[1])
    print(f"{case.workload} on {case.device}: Abreast's error is {error:.1e}", file=sys.stderr)
    return bool(error <= MAX_ERRORS[case.precision])


def main() -> None:
    peers = ["ONNX Runtime", "PyTorch", "torch.compile"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="+", choices=["mix", "lengths", "images"])
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--precision", choices=list(MAX_ERRORS), default="f16")
    parser.add_argument("--bert", type=Path, help="where BERT is exported to, unless it is there already")
    parser.add_argument("--detector", type=Path, help="PP-OCR's detector, for the workload `images`")
    parser.add_argument("--peers", nargs="*", choices=peers, default=peers)
    parser.add_argument("--limit", type=int, help="make only so many requests of each workload")
    options = parser.parse_args()
    if "images" in options.workloads and not options.detector:
        parser.error("the workload `images` needs --detector")

    print("| Requests | Device | Engine | Mean, ms | Over repeated | Median, ms | Slowest, ms |")
    print("|---|---|---|---:|---:|---:|---:|")
    is_right = True
    with tempfile.TemporaryDirectory() as folder:
        bert = options.bert or Path(folder) / "bert.onnx"
        for workload in options.workloads:
            model = options.detector if workload == "images" else bert
            if not model.exists() and workload != "images":
                in_new_process(export_bert, bert)
            case = Case(workload, model, options.device, options.precision, Path(folder) / workload, options.limit)
            is_right &= measure(case, options.peers)
    sys.exit(0 if is_right else 1)


if __name__ == "__main__":
    main()
