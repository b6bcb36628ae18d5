#!/usr/bin/env python3
"""Times models in 8 bits beside the same models in f16 on one GPU, and prints a Markdown table.

The models are bench_gpu.py's, with seeded weights, quantised to QDQ form by ONNX Runtime's tool. A convolutional one is
quantised throughout, with the tool's defaults and a scale for each channel, and runs with no option. A transformer has
its products with weights quantised symmetrically, and the rest runs in f16. Errors are from the float model's result,
on the first items. The exit status is 1 if one is much more than ONNX Runtime's is on the same quantised model.
"""

import argparse
import json
import logging
import multiprocessing
import subprocess
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
import torch
from architectures import build, free_axes
from bench_gpu import RUNS, relative_error
from generate_cases import Calibration
from numpy.typing import NDArray
from onnx import numpy_helper
from onnxruntime import quantization

CASES = ["resnet50-b32", "resnet50-b256", "bert-b32", "vit-b32"]
TRANSFORMERS = ("bert", "minilm", "vit")
CHECKED_ITEMS = 2
# Rounding flips codes and the flips spread, so two right results are about as far apart as each is from the floats'.
ALLOWED_ERROR = 1.25
GREATEST = {"int8": 127, "fp8": 448}

Feeds = dict[str, NDArray[Any]]


def quantize(name: str, folder: Path, feeds: Feeds) -> None:
    options: dict[str, Any] = {"per_channel": True}
    if name in TRANSFORMERS:
        graph = onnx.load(folder / "f16.onnx", load_external_data=False).graph
        weights = {tensor.name for tensor in graph.initializer}
        products = [node for node in graph.node if node.op_type == "MatMul" and node.input[1] in weights]
        options["nodes_to_quantize"] = [node.name for node in products]
        options["extra_options"] = {"ActivationSymmetric": True, "OpTypesToExcludeOutputQuantization": ["MatMul"]}
    quantization.quantize_static(folder / "f16.onnx", folder / "int8.onnx", Calibration(feeds), **options)


def recode_in_fp8(model: onnx.ModelProto) -> None:
    """Turns a model's symmetric int8 codes into float8e4m3 ones with the same ranges."""
    constants = {tensor.name: tensor for tensor in model.graph.initializer}
    conversions = [node for node in model.graph.node if node.op_type in ("QuantizeLinear", "DequantizeLinear")]
    scales = {node.input[1] for node in conversions}
    widening = GREATEST["fp8"] / GREATEST["int8"]
    fp8 = onnx.helper.tensor_dtype_to_np_dtype(onnx.TensorProto.FLOAT8E4M3FN)
    for name in {name for node in conversions for name in node.input if name in constants}:
        values = numpy_helper.to_array(constants[name]).astype(np.float32)
        recoded = np.asarray(values / widening if name in scales else (values * widening).astype(fp8))
        constants[name].CopyFrom(numpy_helper.from_array(recoded, name))
    del model.graph.value_info[:]


def forms_of(name: str) -> list[str]:
    return ["f16", "int8", "fp8"] if name in TRANSFORMERS else ["f16", "int8"]


@torch.no_grad()
def export(name: str, folder: Path) -> None:
    """Writes a model in each form, and ONNX Runtime's results for the first items."""
    logging.disable(logging.WARNING)
    folder.mkdir(parents=True, exist_ok=True)
    model, inputs = build(f"{name}-b{CHECKED_ITEMS}")
    naming: dict[str, Any] = {"input_names": list(inputs), "output_names": ["output"], "opset_version": 21}
    batch = free_axes(model, inputs, {0: torch.export.Dim("batch")})
    torch.onnx.export(model, tuple(inputs.values()), folder / "f16.onnx", dynamic_shapes=batch, verbose=False, **naming)
    feeds: dict[str, Any] = {name: value.numpy() for name, value in inputs.items()}
    quantize(name, folder, feeds)
    if "fp8" in forms_of(name):
        quantized = onnx.load(folder / "int8.onnx")
        recode_in_fp8(quantized)
        onnx.save(quantized, folder / "fp8.onnx")

    # Its optimisations fuse fp8 into operators that lack it, and its integer kernels saturate without VNNI.
    plain = onnxruntime.SessionOptions()
    plain.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    sessions = {form: onnxruntime.InferenceSession(folder / f"{form}.onnx", plain) for form in forms_of(name)}
    np.savez(folder / "expected.npz", **{form: session.run(None, feeds)[0] for form, session in sessions.items()})
    np.savez(folder / "inputs.npz", **feeds)


def time_form(abreast: Path, model: Path, inputs: Path, device: str) -> tuple[float, NDArray[Any]]:
    outputs = inputs.with_name("outputs.npz")
    in_half = model.stem == "f16" or model.parent.name in TRANSFORMERS
    command: list[str | Path] = [abreast, "bench", model, "--input", inputs, "--output", outputs, "--json"]
    command += ["--device", device, "--no-fallback", "--resident", "--runs", str(RUNS)]
    command += ["--precision", "f16" if in_half else "model"]
    report = json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)
    return report["median_ms"], np.load(outputs)["output"][:CHECKED_ITEMS]


def print_rows(abreast: Path, root: Path, case: str, device: str) -> bool:
    """Whether every result was right."""
    name, batch = case.split("-b")
    folder, is_right = root / name, True
    items = np.arange(int(batch)) % CHECKED_ITEMS
    np.savez(folder / "batch.npz", **{key: value[items] for key, value in np.load(folder / "inputs.npz").items()})
    expected = np.load(folder / "expected.npz")
    in_f16, _ = time_form(abreast, folder / "f16.onnx", folder / "batch.npz", device)
    for form in forms_of(name)[1:]:
        time, output = time_form(abreast, folder / f"{form}.onnx", folder / "batch.npz", device)
        ours, theirs = (relative_error(result, expected["f16"]) for result in (output, expected[form]))
        verdict = "" if ours <= ALLOWED_ERROR * theirs else " **wrong**"
        is_right &= not verdict
        figures = [f"{time:.3f}", f"{in_f16:.3f}", f"{time / in_f16:.2f}", f"{int(batch) / time * 1e3:,.0f}"]
        print("|", " | ".join([device, case, form, *figures, f"{ours:.3f}{verdict}", f"{theirs:.3f}"]), "|", flush=True)
    return is_right


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=CASES, help="MODEL-bBATCH, as for bench_gpu.py")
    parser.add_argument("--abreast", type=Path, default=Path(__file__).parents[1] / "target/release/abreast")
    parser.add_argument("--device", dest="devices", action="append", help="selects the GPU; repeatable; default cuda")
    parser.add_argument("--dir", type=Path, help="where to keep the exported models, for next time")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        root = options.dir or Path(temporary)
        names = {case.split("-b")[0] for case in options.cases}
        missing = [name for name in names if not (root / name / "inputs.npz").exists()]
        with ProcessPoolExecutor(mp_context=multiprocessing.get_context("spawn")) as pool:
            list(pool.map(export, missing, [root / name for name in missing]))
        print("| Device | Case | Codes | Ms | In f16 | Ratio | Items a second | Error | ONNX Runtime's |")
        print("|---|---|---|---:|---:|---:|---:|---:|---:|")
        devices = options.devices or ["cuda"]
        verdicts = [print_rows(options.abreast, root, case, device) for device in devices for case in options.cases]
    sys.exit(0 if all(verdicts) else 1)


if __name__ == "__main__":
    main()
