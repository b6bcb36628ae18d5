"""Holds every ONNX file in a folder to ONNX's own checker, types and shapes included, and prints how many passed."""

import sys
from pathlib import Path

import onnx


def main() -> None:
    paths = sorted(Path(sys.argv[1]).glob("*.onnx"))
    failures = []
    for path in paths:
        model = onnx.load(path)
        try:
            onnx.checker.check_model(model, full_check=True)
        except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError) as error:
            failures.append(f"{path.name}: {error}")
    if failures:
        sys.exit("\n".join(failures))
    print(len(paths))


if __name__ == "__main__":
    main()
