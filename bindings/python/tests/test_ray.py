"""The Ray Data example, on two local workers that talk to nothing else."""

import io
import os
import sys
import tempfile
import unittest
from contextlib import redirect_stdout
from pathlib import Path
from unittest import mock

import numpy as np
from models import DIGITS, images

import abreast

EXAMPLES = str(Path(__file__).parents[1] / "examples")

# Ray reads these as it is imported, and its workers inherit them.
os.environ.update(
    RAY_USAGE_STATS_ENABLED="0",
    RAY_DATA_USAGE_DISABLED="1",
    # On any system, this means loopback only. Otherwise Ray finds its own address by a route to a public one.
    RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0",
    PYTHONPATH=os.pathsep.join([EXAMPLES, os.environ.get("PYTHONPATH", "")]),
)
sys.path.append(EXAMPLES)

import ray
import ray_data


class Ray(unittest.TestCase):
    @classmethod
    def setUpClass(cls):
        folder = cls.enterClassContext(tempfile.TemporaryDirectory())
        # Even with no dashboard and no usage reports, that server asks cloud metadata addresses where it is.
        with mock.patch.object(ray._private.node.Node, "start_api_server"):
            # Two for the workers, and one for the tasks that feed them.
            ray.init("local", num_cpus=3, include_dashboard=False, object_store_memory=100 << 20, _temp_dir=folder)
        cls.addClassCleanup(ray.shutdown)

    def test_two_workers_give_one_session_s_results(self):
        self.assertEqual([node["NodeManagerAddress"] for node in ray.nodes()], ["127.0.0.1"])

        class Signed(abreast.InferenceSession):
            def run(self, output_names, input_feed):
                Path(marks, f"{os.getpid()} {id(self)}").touch()
                return super().run(output_names, input_feed)

        marks, pictures = self.enterContext(tempfile.TemporaryDirectory()), images(2000)
        items = [{"number": number, "image": image} for number, image in enumerate(pictures)]
        rows = ray.data.from_items(items, override_num_blocks=16)
        ray.data.DataContext.get_current().wait_for_min_actors_s = 120
        results = ray_data.predict(rows, Signed(DIGITS, devices="cpu", threads=1), workers=2).take_all()

        results.sort(key=lambda row: row["number"])
        (expected,) = abreast.InferenceSession(DIGITS, devices="cpu").run(None, {"image": pictures})
        np.testing.assert_allclose([row["probabilities"] for row in results], expected, atol=1e-5)
        sessions = [mark.split() for mark in os.listdir(marks)]
        self.assertEqual((len(sessions), len({process for process, _ in sessions})), (2, 2))

    def test_the_example_s_command_line(self):
        path = Path(self.enterContext(tempfile.TemporaryDirectory()), "images.npy")
        np.save(path, images(100))
        with mock.patch("sys.argv", ["ray_data.py", str(DIGITS), str(path)]), redirect_stdout(io.StringIO()) as shown:
            ray_data.main()
        self.assertIn("100 results, such as {'probabilities'", shown.getvalue())
