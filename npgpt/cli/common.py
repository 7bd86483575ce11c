"""What the commands share."""

from argparse import ArgumentParser
from collections.abc import Callable
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

from npgpt.commands import flag
from npgpt.settings import Machine, Many


@dataclass(frozen=True)
class Report:
    result: dict[str, Any] | None  # None if the command has printed it already
    summary: str
    next_command: str = ""
    status: int = 0


def add_settings(parser: ArgumentParser, kind: type[Machine]) -> None:
    """A flag for each setting, the command's own first. One that is not given stays None."""
    own = kind.__annotations__
    for setting in sorted(fields(kind), key=lambda setting: setting.name not in own):
        parse, help = setting.metadata["parse"], setting.metadata["help"].replace("%", "%%")
        if parse is bool:
            parser.add_argument(flag(setting.name), action="store_true", default=None, help=help)
        else:
            help += "" if setting.default in (None, "") else f" (default: {setting.default})"
            many: dict[str, Any] = {"nargs": "+", "action": "extend"} if isinstance(parse, Many) else {}
            parser.add_argument(flag(setting.name), metavar=setting.metadata["metavar"], help=help, **many)


def add_run_flags(parser: ArgumentParser) -> None:
    parser.add_argument("--out", metavar="DIR", help="the run folder (default: a new one under runs/)")
    parser.add_argument("--resume", action="store_true", help="continue the run in --out")


def train(
    into: Callable[..., tuple[Path, Any]], flags: dict[str, Any]
) -> tuple[Path, Any, dict[str, Any]] | None:
    """Run on all the ranks that were launched. The first gets the folder, the settings and the result."""
    from npgpt.mpi import launched_ranks
    from npgpt.runs.storage import read_json

    with launched_ranks() as ranks:
        folder, settings = into(flags.pop("out"), flags.pop("resume"), flags, ranks)
    return (folder, settings, read_json(folder / "result.json")) if ranks.leads else None
