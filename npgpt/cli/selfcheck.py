"""Compare every kernel, and a short training run, with the NumPy reference."""

from argparse import ArgumentParser
from typing import Any

from npgpt.cli.common import Report, add_settings
from npgpt.settings.diagnostics import Selfcheck
from npgpt.settings.options import parse


def add_flags(parser: ArgumentParser) -> None:
    add_settings(parser, Selfcheck)


def run(flags: dict[str, Any], as_json: bool) -> Report:
    from npgpt.api.diagnostics import run_selfcheck

    result = run_selfcheck(Selfcheck(**parse(Selfcheck, flags)))
    lines = [f"{'':26} {'error':>8} {'limit':>8}"]
    for name, check in result["checks"].items():
        error = "NaN" if check["error"] is None else f"{check['error']:.1e}"
        lines.append(f"{name:26} {error:>8} {check['limit']:8.0e}  {'ok' if check['passed'] else 'MISMATCH'}")
    verdict = "agrees with" if result["passed"] else "DIFFERS from"
    lines.append(f"{result['backend']} {verdict} the reference.")
    return Report(result, "\n".join(lines), status=0 if result["passed"] else 1)
