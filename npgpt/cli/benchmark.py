"""Time the pre-training step."""

from argparse import ArgumentParser
from typing import Any

from npgpt.cli.common import Report, add_settings
from npgpt.settings.diagnostics import Benchmark
from npgpt.settings.options import parse


def add_flags(parser: ArgumentParser) -> None:
    add_settings(parser, Benchmark)


def run(flags: dict[str, Any], as_json: bool) -> Report:
    from npgpt.api.diagnostics import run_benchmark

    result = run_benchmark(Benchmark(**parse(Benchmark, flags)))
    by_op = result.get("ms_by_op", {})
    lines = [f"{name:26} {ms:10,.2f} ms {ms / sum(by_op.values()):6.1%}" for name, ms in by_op.items()]
    lines.append(
        f"{result['tokens_per_s']:,} tokens/s, {result['gflops']:,} GFLOP/s, "
        f"{result['peak_rss_mb']:,} MB of host memory at the peak"
    )
    return Report(result, "\n".join(lines))
