"""What Abreast has beyond ONNX Runtime's interface."""

import contextlib
import json
import multiprocessing
import os
import pickle
import subprocess
import sys
import tempfile
import threading
import unittest
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from pathlib import Path

import numpy as np
from models import COMMAND, DIGITS, images, model

import abreast

HALVES = {"splits": {"cpu": "equally:1"}, "threads": 2}


def read(session, count=2):
    return session.run(None, {"image": images(count)})[0]


def command(*arguments):
    return json.loads(subprocess.check_output([COMMAND, *arguments, "--json"]))


class Session(unittest.TestCase):
    def setUp(self):
        self.session = abreast.InferenceSession(DIGITS, devices="cpu")
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory()))

    def test_devices_are_the_command_s(self):
        listed = command("devices")
        self.assertEqual(
            [(device.id, device.backend, device.kind, device.name, device.software) for device in abreast.devices()],
            [
                tuple(device[key] for key in ("id", "backend", "kind", "name", "software"))
                for device in listed["devices"]
            ],
        )
        self.assertEqual(abreast.unavailable(), {entry["backend"]: entry["reason"] for entry in listed["unavailable"]})
        self.assertEqual(abreast.devices("cpu"), self.session.devices())

    def test_a_model_runs_on_every_device(self):
        # Software drivers take seconds to compile, so one stands for them all in a quick test.
        for device in abreast.devices()[: None if "ABREAST_TEST_FULL" in os.environ else 2]:
            with self.subTest(device):
                session = abreast.InferenceSession(DIGITS, devices=[device], cache_dir=self.folder)
                np.testing.assert_allclose(read(session), read(self.session), atol=1e-4)
                self.assertIn(device.id, [partition["device"] for partition in session.plan()["partitions"]])
                providers = session.get_providers()
                session.set_providers(providers)
                self.assertEqual(session.get_providers(), providers)

    def test_the_plan_is_the_command_s(self):
        expected = command("plan", DIGITS, "--device", "cpu", "--shape", "image=1x1x8x8")
        for plan in (self.session.plan(), self.session.plan({"image": images(1)})):
            self.assertEqual(plan["nodes"], expected["nodes"])

    def test_a_plan_makes_up_inputs_that_agree_with_those_given(self):
        session = abreast.InferenceSession(model("(float[n] a, float[n] b) => (float[n] y)", "y = Add(a, b)"))
        self.assertEqual([node["op"] for node in session.plan({"a": [1, 2, 3]})["nodes"]], ["Add"])

    def test_a_prepared_range_gives_the_usual_results(self):
        session = abreast.InferenceSession(DIGITS, devices=["cpu"])
        session.prepare({"image": images(2)}, up_to={"image": images(9)})
        np.testing.assert_allclose(read(session, 5), read(abreast.InferenceSession(DIGITS), 5), atol=1e-6)
        with self.assertRaisesRegex(abreast.InvalidArgument, "none may shrink"):
            session.prepare({"image": images(9)}, up_to={"image": images(2)})
        with self.assertRaisesRegex(abreast.InvalidArgument, "up_to has input 'picture'"):
            session.prepare({"image": images(2)}, up_to={"picture": images(9)})

    def test_pins_and_sub_devices(self):
        part = abreast.devices(**HALVES)[-1]
        session = abreast.InferenceSession(DIGITS, devices="cpu", pins={"op:Softmax": part}, **HALVES)
        self.assertEqual([partition["device"] for partition in session.plan()["partitions"]], ["cpu:0", part.id])
        np.testing.assert_allclose(read(session), read(self.session), atol=1e-6)

    def test_a_plugin_takes_its_share(self):
        plugins = [os.environ["ABREAST_TEST_PLUGIN"]]
        session = abreast.InferenceSession(DIGITS, providers=["tinyExecutionProvider"], plugins=plugins)
        self.assertEqual({node["device"] for node in session.plan()["nodes"]}, {"tiny:0", "cpu:0"})
        np.testing.assert_allclose(read(pickle.loads(pickle.dumps(session))), read(self.session), atol=1e-5)

    def test_every_declared_setting_is_taken(self):
        settings = abreast.Settings(
            devices=["cpu"],
            fallback=False,
            policy="latency",
            precision="f16",
            pins={},
            memory_limits={"cpu": 1 << 30},
            timeout=60,
            measuring_budget=0.5,
            loop_limit=10,
            seed=1,
            options={},
            cache_dir=None,
            plugins=[],
            **HALVES,
        )
        self.assertEqual(settings.keys(), abreast.Settings.__annotations__.keys())
        session = abreast.InferenceSession(DIGITS, **settings)
        self.assertEqual(session.plan()["policy"], "latency")
        self.assertTrue(0 < abs(read(session) - read(self.session)).max() < 2e-2)

    def test_a_wrong_setting_is_named(self):
        cases = [
            ({"device": "cpu"}, TypeError, "device: there is no such setting"),
            ({"threads": "two"}, TypeError, "threads"),
            ({"threads": -1}, abreast.InvalidArgument, "threads"),
            ({"policy": "fast"}, abreast.InvalidArgument, "policy.*latency"),
            ({"timeout": -1}, abreast.InvalidArgument, "timeout"),
            ({"devices": "cuda:x"}, abreast.InvalidArgument, "not a device selector"),
            ({"devices": "cuda:99"}, abreast.NoDevice, "cuda:99"),
            ({"devices": "cpu", "providers": ["CPUExecutionProvider"]}, abreast.InvalidArgument, "not both"),
            ({"pins": {"nothing": "cpu"}}, abreast.InvalidArgument, "nothing"),
            ({"options": {"cpu.colour": "red"}}, abreast.InvalidArgument, "cpu.colour"),
            ({"plugins": ["absent.so"]}, abreast.InvalidArgument, "absent.so"),
        ]
        for settings, error, words in cases:
            with self.subTest(settings), self.assertRaisesRegex(error, words):
                abreast.InferenceSession(DIGITS, **settings)

    def test_a_compiled_file_brings_its_settings(self):
        path = self.folder / "digits.abreast"
        command(
            "compile", DIGITS, "--device", "cpu", "--precision", "f16", "--shape", "image=2x1x8x8", "--output", path
        )
        half = abreast.InferenceSession(DIGITS, devices="cpu", precision="f16")
        np.testing.assert_array_equal(read(abreast.InferenceSession(path)), read(half))

    def test_a_model_that_was_written_over_is_an_error(self):
        path = self.folder / "model.onnx"
        path.write_bytes(DIGITS.read_bytes())
        session = abreast.InferenceSession(path, devices="cpu")
        path.write_bytes(b"")
        with self.assertRaisesRegex(abreast.Fail, "has changed"):
            session.get_modelmeta()

    def test_threads_share_a_session(self):
        counts = [1 + number % 5 for number in range(200)]
        with ThreadPoolExecutor(4) as pool:
            for count, result in zip(counts, pool.map(lambda count: read(self.session, count), counts), strict=True):
                np.testing.assert_array_equal(result, read(self.session, count))

    def test_other_threads_go_on_during_a_run(self):
        # With so long an interval, the other thread gets the interpreter only if a run lets go of it.
        self.addCleanup(sys.setswitchinterval, sys.getswitchinterval())
        sys.setswitchinterval(1000)
        feeds, gate, passed = {"image": images(256)}, threading.Event(), []
        other = threading.Thread(target=lambda: passed.append(gate.wait()))
        other.start()
        self.addCleanup(other.join)
        gate.set()
        self.assertTrue(any(self.session.run(None, feeds) and passed for _ in range(1000)))

    def test_a_session_pickles_by_its_settings(self):
        with contextlib.chdir(DIGITS.parent):
            by_path = abreast.InferenceSession(DIGITS.name, devices=abreast.devices("cpu"), precision="f16")
        by_bytes = abreast.InferenceSession(DIGITS.read_bytes(), abreast.SessionOptions(), ["CPUExecutionProvider"])
        self.assertLess(len(pickle.dumps(by_path)), DIGITS.stat().st_size / 2)
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            for session in (by_path, by_bytes):
                np.testing.assert_array_equal(pool.submit(read, session).result(), read(session))
            with self.assertRaises(abreast.InvalidArgument):
                pool.submit(by_path.run, None, {}).result()

    def test_a_forked_process_can_run_and_drop_a_session(self):
        script = (
            "import abreast, numpy, os, sys\n"
            "session = abreast.InferenceSession(sys.argv[1], devices='cpu', threads=3)\n"
            "feeds = {'image': numpy.ones((512, 1, 8, 8), 'f')}\n"
            "(before,) = session.run(None, feeds)\n"
            "child = os.fork()\n"
            "assert (session.run(None, feeds)[0] == before).all()\n"
            "del session\n"
            "assert not child or os.wait()[1] == 0\n"
        )
        if not hasattr(os, "fork"):
            self.skipTest("this system doesn't fork")
        subprocess.run([sys.executable, "-c", script, DIGITS], check=True, timeout=120)


class Inputs(unittest.TestCase):
    def test_a_seed_fixes_random_numbers_and_none_draws_new_ones(self):
        source = model("(float[8] x) => (float[8] y)", "y = RandomNormalLike(x)")

        def draw(seed):
            session = abreast.InferenceSession(source, devices="cpu", seed=seed)
            return session.run(None, {"x": np.zeros(8, np.float32)})[0].tolist()

        self.assertEqual(draw(1), draw(1))
        self.assertNotEqual(draw(1), draw(2))
        self.assertNotEqual(draw(None), draw(None))

    def test_an_initializer_that_is_an_input_can_be_fed(self):
        source = model("(float[2] x, float[2] w = {2, 3}) => (float[2] y)", "y = Mul(x, w)")
        session = abreast.InferenceSession(source, devices="cpu")
        self.assertEqual([port.name for port in session.get_inputs()], ["x"])
        self.assertEqual([port.name for port in session.get_overridable_initializers()], ["w"])
        self.assertEqual(session.run(None, {"x": [1, 1]})[0].tolist(), [2, 3])
        self.assertEqual(session.run(None, {"x": [1, 1], "w": [5, 7]})[0].tolist(), [5, 7])


class States(unittest.TestCase):
    SUM = model("(float[n] x, float[n] sum) => (float[n] next, float[n] y)", "next = Add(x, sum)\ny = Neg(next)")

    def test_each_state_carries_its_own_values(self):
        session = abreast.InferenceSession(self.SUM, devices="cpu")
        ones, pair = session.state({"next": "sum"}), session.state({"next": "sum"})
        self.assertIsNone(ones["sum"])
        for count in range(1, 4):
            self.assertEqual(ones.run(["y"], {"x": [1, 1, 1]})[0].tolist(), [-count] * 3)
            kept, y = pair.run(None, {"x": [2, 5]})
            self.assertEqual((kept, y.tolist()), (None, [-2 * count, -5 * count]))
        pair["sum"][0] = 100
        self.assertEqual(pair["sum"].tolist(), [6, 15])
        self.assertEqual(pair.run(["y"], {"x": [1, 1], "sum": [10, 20]})[0].tolist(), [-11, -21])
        pair.reset()
        self.assertEqual(pair.run(["y"], {"x": [3]})[0].tolist(), [-3])

    def test_an_unknown_name_is_an_error(self):
        with self.assertRaisesRegex(abreast.InvalidArgument, 'no input "total"'):
            abreast.InferenceSession(self.SUM, devices="cpu").state({"next": "total"})
