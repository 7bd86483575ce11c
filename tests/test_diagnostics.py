"""`npgpt selfcheck` and `npgpt benchmark` on the CPU."""

import json
import runpy
import subprocess
from pathlib import Path

import pytest

from helpers import tiny_config
from npgpt.cli import build_parser, main
from npgpt.compute import benchmark

BENCHMARKS = Path(__file__).parent.parent / "benchmarks"


def test_selfcheck(capsys):
    assert main(["selfcheck"]) == 0
    assert capsys.readouterr().out.endswith("agrees with the reference.\n")


def test_the_benchmarks_shapes_and_flops_are_the_peers():
    peers = runpy.run_path(str(BENCHMARKS / "step_time.py"))["SHAPES"]
    assert peers.keys() == benchmark.SHAPES.keys()
    for name, (config, batch) in benchmark.SHAPES.items():
        assert (config.layers, config.width, config.heads, config.vocab_size, batch, config.context) == peers[
            name
        ]
        assert benchmark.flops_per_token(config) == peers[name].flops_per_token


def test_benchmark_counts_an_op_inside_another_once(monkeypatch, capsys):
    monkeypatch.setattr(benchmark, "SHAPES", {"small": (tiny_config(), 2)})
    assert main(["benchmark", "--steps", "2", "--by-op", "--json"]) == 0
    by_op = json.loads(capsys.readouterr().out)["ms_by_op"]
    assert "lm_loss_backward" in by_op and "logits" not in by_op


@pytest.mark.parametrize(("bf16_loss", "status"), [(5.01, 0), (5.5, 1)])
def test_gpu_check_issues_valid_commands_and_judges_their_results(bf16_loss, status, monkeypatch, capsys):
    def pretend(command, **_):
        script, *words = command[1:]
        if script.startswith("scripts/"):
            flags = build_parser().parse_args([Path(script).stem, *words])
            if flags.command == "pretrain":
                row = json.dumps({"loss": bf16_loss if flags.precision == "bf16" else 5})
                Path(flags.out, "metrics.jsonl").write_text(f"{row}\n" * int(flags.steps))
        rate = 400_000 if "step_time" in script else 480_000
        return subprocess.CompletedProcess(command, 0, json.dumps({"tokens_per_s": rate}))

    monkeypatch.setattr(subprocess, "run", pretend)
    assert runpy.run_path(str(BENCHMARKS / "gpu_check.py"))["main"]() == status
    assert "500,000: MISSED); 1.20 times torch.compile (the target of 1.1: met)" in capsys.readouterr().out
