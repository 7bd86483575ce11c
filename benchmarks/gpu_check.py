"""Everything to run on a GPU, within ten minutes: the self-check, the speed against PyTorch, the GPU
tests, and bf16's loss curve against float32's. Needs the `test` extra, and a CUDA build of PyTorch.

Exits with 1 if a stage fails or runs out of time. A missed speed target is reported, and is no failure.
"""

import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import mean
from typing import Any

ROOT = Path(__file__).resolve().parent.parent
BUDGET = 590  # seconds
TARGET_TOKENS_PER_S, TARGET_RATIO = 500_000, 1.1  # on an H100
CURVE_STEPS, CURVE_WINDOW, CURVE_TOLERANCE = 60, 10, 0.02
CURVE_RUN = f"--preset gpt1 --steps {CURVE_STEPS}"

deadline = time.monotonic() + BUDGET


def run(arguments: str, *more: str) -> str:
    """Run Python in the checkout, and return what it prints. Its stderr goes straight through."""
    print(f"$ python {arguments}", *more, flush=True)
    command, left = [sys.executable, *arguments.split(), *more], deadline - time.monotonic()
    done = subprocess.run(command, cwd=ROOT, stdout=subprocess.PIPE, text=True, timeout=left)
    print(done.stdout, flush=True)
    done.check_returncode()
    return done.stdout


def result_of(arguments: str) -> dict[str, Any]:
    return json.loads(run(arguments).splitlines()[-1])


def selfcheck() -> str:
    for flags in ("--kernels reference", "--precision fp32", "--precision bf16"):
        run(f"scripts/selfcheck.py --backend cupy {flags}")
    return "the plain ops, fp32 and bf16 agree with NumPy"


def speed() -> str:
    ours = result_of(
        "scripts/benchmark.py --backend cupy --precision bf16 --shape paper --steps 20 --by-op --json"
    )
    peer = result_of("benchmarks/step_time.py compile paper --device cuda --bf16 --steps 20")
    rate, ratio = ours["tokens_per_s"], ours["tokens_per_s"] / peer["tokens_per_s"]
    return (
        f"{rate:,} tokens/s (H100 target {TARGET_TOKENS_PER_S:,}: {verdict(rate >= TARGET_TOKENS_PER_S)}); "
        f"{ratio:.2f} times torch.compile (the target of {TARGET_RATIO}: {verdict(ratio >= TARGET_RATIO)})"
    )


def verdict(met: bool) -> str:
    return "met" if met else "MISSED"


def tests() -> str:
    return run("-m pytest -q -m gpu tests/cuda").splitlines()[-1]


def loss_curves() -> str:
    curves = []
    for precision in ("fp32", "bf16"):
        with tempfile.TemporaryDirectory() as out:
            run(
                f"scripts/pretrain.py --backend cupy --precision {precision} {CURVE_RUN} --out",
                out,
            )
            losses = [
                json.loads(line)["loss"] for line in Path(out, "metrics.jsonl").read_text().splitlines()
            ]
        curves.append(
            [mean(losses[start : start + CURVE_WINDOW]) for start in range(0, CURVE_STEPS, CURVE_WINDOW)]
        )
    gap = max(abs(bf16 / fp32 - 1) for fp32, bf16 in zip(*curves, strict=True))
    summary = f"bf16 is within {gap:.2%} of fp32, which falls from {curves[0][0]:.3f} to {curves[0][-1]:.3f}"
    if gap > CURVE_TOLERANCE:
        raise ValueError(summary)
    return summary


def main() -> int:
    lines, status = [], 0
    for stage in (selfcheck, speed, tests, loss_curves):
        try:
            lines.append(f"{stage.__name__:12} {stage()}")
        except (subprocess.SubprocessError, ValueError) as error:
            lines.append(f"{stage.__name__:12} FAILED: {error}")
            status = 1
    print(*lines, sep="\n")
    return status


if __name__ == "__main__":
    raise SystemExit(main())
