"""A CUDA image has few of npgpt's dependencies, and checking its card needs few."""

import os
import subprocess
import sys

from helpers import ROOT

ABSENT = "numba llvmlite scipy charset_normalizer ftfy loky platformdirs pooch huggingface_hub matplotlib"
HIDE = "import sys; sys.modules.update(dict.fromkeys({!r}.split()))\n"
COMMANDS = """
import stand_in
sys.modules["cupy"] = stand_in.make_module()
from npgpt.cli import main
from npgpt.compute import benchmark, selfcheck
selfcheck.SIZES, selfcheck.STEPS = selfcheck.SIZES[:1], 1
benchmark.SHAPES = {"small": (selfcheck.CONFIG, 1)}
sys.exit(main(["selfcheck", "--backend", "cupy"]) or main(["benchmark", "--backend", "cupy", "--steps", "1"]))
"""


def output_without(absent, program):
    environment = os.environ | {
        "PYTHONPATH": os.pathsep.join(sys.path),
        "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
    }
    command = [sys.executable, "-c", HIDE.format(absent) + program]
    done = subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def test_the_selfcheck_and_the_benchmark(stand_in):
    out = output_without(f"{ABSENT} regex filelock safetensors", COMMANDS)
    assert "agrees with the reference" in out and "tokens/s" in out


def test_the_gpu_tests_run_and_whole_runs_skip(stand_in):
    chosen = ["-q", "tests/kernels/cuda", "-m", "gpu", "-k", "bf16 and (test_gpu_extensions or pickled)"]
    assert "7 passed, 1 skipped" in output_without(ABSENT, f"import pytest; sys.exit(pytest.main({chosen}))")
