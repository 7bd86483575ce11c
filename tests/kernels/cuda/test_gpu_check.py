"""benchmarks/gpu_check.py and the Colab notebook: what someone with a card runs first."""

import json
import re
import runpy
from pathlib import Path

import pytest

from helpers import ROOT
from npgpt.cli import build_parser


@pytest.fixture
def gpu_check():
    return runpy.run_path(str(ROOT / "benchmarks/gpu_check.py"))


@pytest.mark.parametrize(("bf16_loss", "status"), [(5.01, 0), (5.5, 1)])
def test_gpu_check_issues_valid_commands_and_judges_their_results(gpu_check, bf16_loss, status, tmp_path):
    def pretend(_, program, script, *words):
        if script.startswith("scripts/"):
            flags = build_parser().parse_args([Path(script).stem, *words])
            if flags.command == "pretrain":
                row = json.dumps({"loss": bf16_loss if flags.precision == "bf16" else 5})
                Path(flags.out, "metrics.jsonl").write_text(f"{row}\n" * int(flags.steps))
        elif script == "-m":
            assert (ROOT / words[-1]).exists()
        return json.dumps({"tokens_per_s": 400_000 if "step_time" in script else 500_000})

    gpu_check["Stages"].run = pretend
    assert gpu_check["main"](["--report", str(tmp_path / "report")]) == status
    report = (tmp_path / "report").read_text()
    assert "600,000: MISSED" in report and "1.25 times as fast (the H100 target of 1.2: met)" in report
    assert sum(gpu_check["LIMITS"].values()) < 600


def test_gpu_check_goes_on_after_a_crash_a_hang_and_a_missing_program(gpu_check, tmp_path):
    stages = gpu_check["Stages"]
    stages.bf16 = lambda self: self.python("-c", "raise SystemExit('the last words')")
    stages.speed = lambda self: self.run(str(tmp_path / "absent"))
    stages.fp32 = lambda self: self.python("-c", "print('fine')")

    def hang(self):
        self.deadline = 0
        return self.python("-c", "import time; time.sleep(600)")

    stages.plain = hang
    assert gpu_check["main"](["bf16", "speed", "plain", "fp32", "--report", str(tmp_path / "report")]) == 1
    report = (tmp_path / "report").read_text()
    assert all(text in report for text in ("the last words", "out of time", "): fine"))
    assert report.count("FAILED") >= 3
    assert re.search(r"speed .*FAILED.*(absent|WinError 2)", report)  # Windows does not name the program


def notebook_lines(start):
    cells = json.loads((ROOT / "examples/colab.ipynb").read_text("utf-8"))["cells"]
    return [line.split() for cell in cells for line in cell["source"] if line.startswith(start)]


def test_the_colab_notebook_installs_no_second_cupy():
    assert notebook_lines(("%pip", "!pip")) == [["%pip", "install", "--quiet", "-e", "."]]


def test_the_colab_notebooks_commands_exist():
    lines = notebook_lines("!python scripts/")
    commands = [build_parser().parse_args([Path(script).stem, *words]) for _, script, *words in lines]
    assert [(flags.command, flags.backend) for flags in commands] == [
        (name, "cupy") for name in ("selfcheck", "pretrain", "finetune")
    ]
