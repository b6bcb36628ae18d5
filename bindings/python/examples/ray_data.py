"""Runs a data set through a model with Ray Data, with one session a worker.

    pip install "ray[data]"
    python ray_data.py configs/digits.onnx images.npy --workers 2

Each row of the .npy file is one request. On a cluster, every node needs the model at the same path.
"""

import argparse
from typing import Any

import numpy as np
import ray.data
from numpy.typing import NDArray

import abreast


class Predictor:
    """Ray makes one in each worker. The session arrives pickled, and so opens that worker's own devices."""

    def __init__(self, session: abreast.InferenceSession) -> None:
        self.session = session
        self.inputs = [port.name for port in session.get_inputs()]
        self.outputs = [port.name for port in session.get_outputs()]

    def __call__(self, batch: dict[str, NDArray[Any]]) -> dict[str, NDArray[Any]]:
        """Replaces the columns that are the model's inputs with its outputs."""
        results = self.session.run(self.outputs, {name: batch.pop(name) for name in self.inputs})
        return batch | dict(zip(self.outputs, results, strict=True))


def predict(rows: ray.data.Dataset, session: abreast.InferenceSession, workers: int) -> ray.data.Dataset:
    pool = ray.data.ActorPoolStrategy(size=workers)
    return rows.map_batches(Predictor, fn_constructor_args=[session], compute=pool, batch_size=64, num_cpus=1)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model", help="an .onnx file with one input")
    parser.add_argument("rows", help="an .npy file")
    parser.add_argument("--workers", type=int, default=2)
    arguments = parser.parse_args()

    # Each worker has one of Ray's CPUs.
    session = abreast.InferenceSession(arguments.model, threads=1)
    blocks = np.array_split(np.load(arguments.rows), 4 * arguments.workers)
    rows = ray.data.from_numpy(blocks).rename_columns({"data": session.get_inputs()[0].name})
    results = predict(rows, session, arguments.workers).materialize()
    print(f"{results.count()} results, such as {results.take(1)[0]}")


if __name__ == "__main__":
    main()
