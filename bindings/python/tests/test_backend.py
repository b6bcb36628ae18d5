"""ONNX's own test runner, through the adapter."""

import json
import subprocess
import sys
import unittest
import warnings
from itertools import chain
from pathlib import Path
from unittest import mock

import numpy as np
import onnx
import onnx.backend.test
from models import COMMAND, DIGITS, images
from onnx.backend.test import BackendTest

import abreast.backend

DATA = Path(onnx.backend.test.__file__).parent / "data"
# The runner would download the "real" models.
KINDS = {
    "OnnxBackendNodeModelTest": "node",
    "OnnxBackendSimpleModelTest": "simple",
    "OnnxBackendPyTorchConvertedModelTest": "pytorch-converted",
    "OnnxBackendPyTorchOperatorModelTest": "pytorch-operator",
}
SCALAR_IN_A_SEQUENCE = "test_loop16_seq_none"
COMPARE = BackendTest.assert_similar_outputs


def passed_by_the_command(folders):
    cases = [argument for folder in folders for argument in ("--cases", folder)]
    report = subprocess.run(
        [COMMAND, "conform", "--device", "cpu", "--json", *cases], capture_output=True, check=False
    ).stdout
    results = json.loads(report)["devices"][0]["cases"]
    return [folder for folder, case in zip(folders, results, strict=True) if case["result"] == "passed"]


def compare_as_flat_lists(expected, actual, *arguments, **keywords):
    """The runner takes the `len` of each item of a sequence, and so fails on a scalar whatever the back end gives."""
    COMPARE(list(chain(*expected)), list(chain(*actual)), *arguments, **keywords)


class Backend(unittest.TestCase):
    def test_the_runner_passes_every_case_that_the_command_passes(self):
        with warnings.catch_warnings(action="ignore"):
            groups = BackendTest(abreast.backend).test_cases
        failures = {}
        for group, kind in KINDS.items():
            folders = sorted(path.parent for path in (DATA / kind).glob("*/model.onnx"))
            for folder in folders:
                case = groups[group](f"{folder.name}_cpu")
                if folder.name == SCALAR_IN_A_SEQUENCE:
                    with mock.patch.object(BackendTest, "assert_similar_outputs", staticmethod(compare_as_flat_lists)):
                        result = case.run()
                else:
                    result = case.run()
                self.assertFalse(result.skipped, folder)
                failures.update((folder, trace) for _, trace in result.errors + result.failures)
            passed = sum(folder not in failures for folder in folders)
            print(f"{kind}: the runner passes {passed} of {len(folders)}", file=sys.stderr)
            self.assertGreater(passed, len(folders) / 2)
        missed = passed_by_the_command(list(failures))
        self.assertFalse(missed, "\n".join(failures[folder] for folder in missed))

    def test_inputs_and_outputs_go_by_position_or_name(self):
        prepared, image = abreast.backend.prepare(onnx.load(DIGITS)), images(1)
        for inputs in (image, [image], {"image": image}):
            np.testing.assert_array_equal(prepared.run(inputs)["probabilities"], prepared.run(image)[0])
        with self.assertRaisesRegex(abreast.InvalidArgument, "not 2"):
            prepared.run([image, image])

    def test_one_node(self):
        clip = onnx.helper.make_node("Clip", ["x", "", "most"], ["y"])
        (clipped,) = abreast.backend.run_node(clip, [np.arange(4), np.array(2)], opset_version=13)
        self.assertEqual(clipped.tolist(), [0, 1, 2, 2])

    def test_devices(self):
        self.assertTrue(abreast.backend.supports_device("CPU"))
        self.assertFalse(abreast.backend.supports_device("CUDA:99"))
