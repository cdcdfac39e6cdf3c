"""What CuPy itself makes of the backend's calls, with no card."""

import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest


@pytest.mark.triton
@pytest.mark.skipif(find_spec("cupy") is None, reason="CuPy is not installed")
def test_on_cupy_with_no_driver():
    tests = Path(__file__).with_name("on_driverless_cupy.py")
    subprocess.run([sys.executable, "-m", "pytest", "-q", tests], check=True)
