"""The native module's stubs say what it has."""

import os
import subprocess
import sys
import unittest


class Stubs(unittest.TestCase):
    def test_they_match_the_module(self):
        site = os.environ["PYTHONPATH"]
        subprocess.run([sys.executable, "-m", "mypy.stubtest", "abreast._native"], cwd=site, check=True, stdout=2)
