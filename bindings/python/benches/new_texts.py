"""Piper with a text of a new length in every run, beside ONNX Runtime.

python new_texts.py PATH_OF_A_PIPER_MODEL
"""

import sys
import time
from typing import Any

import numpy as np
import onnxruntime
from numpy.typing import NDArray

import abreast

THREADS = 2
ROUNDS = 10
LENGTHS = range(20, 150)

random = np.random.default_rng(0)


def text(length: int) -> dict[str, NDArray[Any]]:
    symbols = random.integers(14, 60, (1, length))
    symbols[:, 1::2] = 0
    return {"input": symbols, "input_lengths": np.array([length]), "scales": np.array([0, 1, 0], np.float32)}


def main() -> None:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = THREADS
    runtimes = (abreast, onnxruntime)
    sessions = [runtime.InferenceSession(sys.argv[1], options, ["CPUExecutionProvider"]) for runtime in runtimes]
    for session in sessions:
        session.run(None, text(LENGTHS.stop))

    seconds, errors = np.zeros(2), []
    for lengths in np.array_split(random.permutation(LENGTHS), ROUNDS):
        texts, speech = [text(length) for length in lengths], []
        for number, session in enumerate(sessions):
            # The other's threads spin for a while after their last run.
            time.sleep(0.3)
            start = time.perf_counter()
            speech.append([session.run(None, feeds)[0] for feeds in texts])
            seconds[number] += time.perf_counter() - start
        errors += [np.linalg.norm(ours - theirs) / np.linalg.norm(theirs) for ours, theirs in zip(*speech, strict=True)]
    ours, theirs = seconds * 1e3 / len(LENGTHS)
    print(f"Abreast {ours:.1f} ms, ONNX Runtime {theirs:.1f} ms, ratio {ours / theirs:.2f}, error {max(errors):.0e}")


if __name__ == "__main__":
    main()
