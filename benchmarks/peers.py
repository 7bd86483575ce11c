"""Run npgpt and its rivals side by side on this CPU, and print the tables. Leave the machine idle meanwhile.

Needs the extra `peers`. Everything takes about half an hour on two cores.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable
from pathlib import Path
from statistics import mean, median
from typing import Any

from matplotlib.figure import Figure
from threadpoolctl import threadpool_info

HERE = Path(__file__).resolve().parent
PEERS = {
    "transformers": ["hf"],
    "PyTorch": ["torch"],
    "torch.compile": ["compile"],
    "JAX": ["jax"],
    "PyTorch, bf16 autocast": ["torch", "--bf16"],
    "torch.compile, bf16 autocast": ["compile", "--bf16"],
}
STEPS = {"small": 3, "gpt1": 2}


def command(script: str, *words: object) -> list[str]:
    folder = HERE if (HERE / script).exists() else HERE.parent / "scripts"
    return [sys.executable, str(folder / script), *map(str, words)]


def run(script: str, *words: object, timeout: float | None = None, **environment: str) -> dict[str, Any]:
    print(script, *words, file=sys.stderr)
    done = subprocess.run(
        command(script, *words), capture_output=True, text=True, timeout=timeout, env=os.environ | environment
    )
    if done.returncode:
        raise RuntimeError(done.stderr.strip().rpartition("\n")[2] or f"exit status {done.returncode}")
    return json.loads(done.stdout.splitlines()[-1])


def ours(shape: str, *words: object) -> dict[str, Any]:
    """In float32, unless the words say otherwise."""
    fixed = "--json", "--shape", shape, "--steps", STEPS[shape], "--precision", "fp32"
    return run("benchmark.py", *fixed, *words)


def table(title: str, headings: str, rows: Iterable[Iterable[object]]) -> None:
    lines = [headings, " | ".join("---" for _ in headings.split("|"))]
    lines += [" | ".join(f"{cell:,}" if isinstance(cell, int) else str(cell) for cell in row) for row in rows]
    print(f"\n## {title}\n", *(f"| {line} |" for line in lines), sep="\n", flush=True)


def steps(shape: str, rounds: int, patience: float) -> dict[str, float]:
    """Each contender's share of the ceiling, which is measured just before and after it, as it drifts."""
    ceilings, runs = [run("step_time.py", "ceiling", shape)["tokens_per_s"]], dict[str, list[Any]]()
    failures = []
    for name in ["npgpt"] * rounds + list(PEERS):
        try:
            if name in PEERS:
                result = run("step_time.py", *PEERS[name], shape, "--steps", STEPS[shape], timeout=patience)
            else:
                result = ours(shape)
        except (RuntimeError, subprocess.TimeoutExpired) as error:
            reason = error if isinstance(error, RuntimeError) else f"not done in {patience:.0f} s"
            failures.append([name, reason, "", ""])
            continue
        ceilings.append(run("step_time.py", "ceiling", shape)["tokens_per_s"])
        runs.setdefault(name, []).append(result | {"share": result["tokens_per_s"] / mean(ceilings[-2:])})
    rows, shares = [], {}
    for name, results in runs.items():
        rate, share, memory = ([r[key] for r in results] for key in ("tokens_per_s", "share", "peak_rss_mb"))
        shares[name] = median(share)
        spread = f" ({min(share):.0%} to {max(share):.0%})" if len(results) > 1 else ""
        rows.append([name, round(median(rate)), f"{shares[name]:.0%}{spread}", max(memory)])
    ceiling = ["The ceiling", f"{min(ceilings):,} to {max(ceilings):,}", "", ""]
    table(f"A step at `{shape}`", " | Tokens/s | Of the ceiling | Peak MB", [*rows, *failures, ceiling])
    return shares


def plot(shares: dict[str, dict[str, float]], path: Path) -> None:
    figure = Figure(figsize=(2 + 3.2 * len(shares), 2.8), layout="constrained")
    for axes, (shape, each) in zip(
        figure.subplots(1, len(shares), squeeze=False)[0], shares.items(), strict=True
    ):
        colours = ["C0" if name == "npgpt" else "0.65" for name in each]
        bars = axes.barh(list(each), [100 * share for share in each.values()], color=colours)
        axes.bar_label(bars, fmt="%.0f", padding=2)
        axes.set(title=f"A training step at {shape}", xlabel="% of the matrix-product ceiling", xlim=(0, 105))
        axes.invert_yaxis()
    figure.savefig(path, dpi=100)


def ops() -> None:
    fused, plain = (
        ours("small", "--by-op", "--kernels", kind)["ms_by_op"] for kind in ("fused", "reference")
    )
    rows = [
        [
            f"`{op}`",
            f"{ms:,.1f}",
            f"{ms / sum(fused.values()):.1%}",
            f"{plain[op]:,.1f}",
            f"{plain[op] / ms:.1f}",
        ]
        for op, ms in fused.items()
    ]
    table("Time by op at `small`", "Op | Fused, ms | Of the step | Plain, ms | Gain", rows)


def seconds_to_first_step(data: Path, out: Path) -> float:
    start, words = time.perf_counter(), ["--data", data, "--preset", "small", "--steps", 1, "--out", out]
    with subprocess.Popen(
        command("pretrain.py", *words), stderr=subprocess.PIPE, stdout=subprocess.PIPE
    ) as child:
        said = b""
        while b"Training" not in said:  # the bar appears as the first step begins
            if not child.stderr or not (more := os.read(child.stderr.fileno(), 4096)):
                raise RuntimeError(said.decode())
            said += more
        child.kill()
        return time.perf_counter() - start


def scaling(rounds: int, data: Path) -> None:
    def gain(measure: Callable[[str], dict[str, Any]]) -> str:
        gains = [measure("2")["tokens_per_s"] / measure("1")["tokens_per_s"] for _ in range(rounds)]
        return f"{median(gains):.2f} ({min(gains):.2f} to {max(gains):.2f})"

    memory = [ours("small", "--context", context)["peak_rss_mb"] for context in (256, 1024)]
    with tempfile.TemporaryDirectory() as folder:
        starts = [seconds_to_first_step(data / "books", Path(folder, str(n))) for n in range(rounds + 1)]
    rows = [
        ["Two threads against one", gain(lambda n: ours("small", "--threads", n))],
        [
            "The same for the ceiling",
            gain(lambda n: run("step_time.py", "ceiling", "small", timeout=None, OPENBLAS_NUM_THREADS=n)),
        ],
        ["Peak MB at contexts of 256 and 1,024", f"{memory[0]:,} and {memory[1]:,}"],
        ["Seconds to a warm `pretrain`'s first step", f"{median(starts[1:]):.1f}"],
    ]
    table("Threads, context and start, at `small`", "What | Figure", rows)


def finetuning(examples: int, data: Path) -> None:
    same = ["--model", "distilbert/distilgpt2", "--data-dir", data, "--max-train", examples, "--epochs", 1]
    with tempfile.TemporaryDirectory() as folder:
        mine = run("finetune.py", "--json", "--task", "sst2", "--precision", "fp32", "--out", folder, *same)
    theirs = run("finetune_hf.py", *same)
    rows = [
        [
            "npgpt",
            f"{mine['dev']['accuracy']:.3f}",
            round(mine["seconds"]),
            f"{theirs['seconds'] / mine['seconds']:.1f}",
        ],
        ["transformers", f"{theirs['accuracy']:.3f}", round(theirs["seconds"]), "1"],
    ]
    table(f"distilgpt2 on {examples:,} examples of SST-2", " | Accuracy | Seconds | Times as fast", rows)


def main() -> None:
    parts = [*STEPS, "ops", "scaling", "finetuning"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=parts, default=parts)
    parser.add_argument("--rounds", type=int, default=3, help="runs of npgpt to take the median of")
    parser.add_argument("--patience", type=float, default=300, help="seconds to wait for a rival's steps")
    parser.add_argument("--max-train", type=int, default=2000, help="examples to fine-tune on")
    parser.add_argument(
        "--data-dir", type=Path, default=os.environ.get("NPGPT_DATA"), help="with books/ and glue/"
    )
    parser.add_argument("--plot", type=Path, default="speed.png")
    flags = parser.parse_args()
    if not flags.data_dir and {"scaling", "finetuning"} & set(flags.only):
        parser.error("scaling and finetuning need --data-dir, or $NPGPT_DATA")
    for blas in threadpool_info():
        print(
            *(blas.get(key, "") for key in ("internal_api", "version", "architecture", "num_threads")),
            "threads",
        )
    if shares := {
        shape: steps(shape, flags.rounds, flags.patience) for shape in STEPS if shape in flags.only
    }:
        plot(shares, flags.plot)
    if "ops" in flags.only:
        ops()
    if "scaling" in flags.only:
        scaling(flags.rounds, flags.data_dir)
    if "finetuning" in flags.only:
        finetuning(flags.max_train, flags.data_dir)


if __name__ == "__main__":
    main()
