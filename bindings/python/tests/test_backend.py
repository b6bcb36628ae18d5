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
# onnx 1.24 corrected these cases of 1.22, so the runner fails a right result.
SUPERSEDED = [
    "test_maxunpool_export_with_output_shape",
    "test_resize_downsample_scales_cubic_align_corners",
    "test_resize_downsample_scales_linear_align_corners",
]
COMPARE = BackendTest.assert_similar_outputs


def results_of_the_command(folders):
    cases = [argument for folder in folders for argument in ("--cases", folder)]
    report = subprocess.run(
        [COMMAND, "conform", "--device", "cpu", "--json", *cases], capture_output=True, check=False
    ).stdout
    return dict(zip(folders, json.loads(report)["devices"][0]["cases"], strict=True))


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
        results = results_of_the_command(list(failures))
        missed = [folder for folder, case in results.items() if case["result"] == "passed"]
        self.assertFalse(missed, "\n".join(failures[folder] for folder in missed))
        superseded = [folder.name for folder, case in results.items() if "superseded" in case.get("reason", "")]
        print(f"superseded by onnx 1.24: {', '.join(superseded)}", file=sys.stderr)
        self.assertEqual(superseded, SUPERSEDED)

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
