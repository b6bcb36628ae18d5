"""What a call from Python adds to a run: its time, less that of `abreast bench` on the same model.

python call_overhead.py PATH_OF_THE_ABREAST_COMMAND
"""

import json
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import onnx
import onnxruntime

import abreast

RUNS = 2000
ROUNDS = 9
SHAPES = [(1, 16), (1, 3, 224, 224)]


def median_us(call: Callable[[], object]) -> float:
    times = []
    for _ in range(RUNS):
        start = time.perf_counter_ns()
        call()
        times.append(time.perf_counter_ns() - start)
    return statistics.median(times) / 1e3


def command_us(command: str, model: Path) -> float:
    options = ["--device", "cpu", "--threads", "1", "--runs", str(RUNS), "--json"]
    return float(json.loads(subprocess.check_output([command, "bench", model, *options]))["median_ms"]) * 1e3


def report(command: str, model: Path, shape: tuple[int, ...]) -> None:
    x, y = (onnx.helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, shape) for name in "xy")
    graph = onnx.helper.make_graph([onnx.helper.make_node("Relu", ["x"], ["y"])], "relu", [x], [y])
    onnx.save(onnx.helper.make_model(graph, opset_imports=[onnx.helper.make_opsetid("", 21)], ir_version=10), model)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    feeds = {"x": np.ones(shape, np.float32)}
    ours, theirs = (
        partial(runtime.InferenceSession(model, options, ["CPUExecutionProvider"]).run, None, feeds)
        for runtime in (abreast, onnxruntime)
    )
    rounds = [(command_us(command, model), median_us(ours), median_us(theirs)) for _ in range(ROUNDS)]
    rust, python, peer = np.median(rounds, axis=0)
    print(f"| {'×'.join(map(str, shape))} | {rust:.1f} | {python:.1f} | {python - rust:.1f} | {peer:.1f} |")


if __name__ == "__main__":
    print("| Relu of | From Rust, µs | From Python | Added | ONNX Runtime from Python |\n|---|---:|---:|---:|---:|")
    with tempfile.TemporaryDirectory() as folder:
        for number, shape in enumerate(SHAPES):
            report(sys.argv[1], Path(folder, f"{number}.onnx"), shape)
