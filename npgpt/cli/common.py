"""What the commands share."""

from argparse import Action, ArgumentParser, Namespace
from collections.abc import Callable
from dataclasses import Field, dataclass
from inspect import get_annotations
from pathlib import Path
from typing import Any

from npgpt.settings.machine import Machine
from npgpt.settings.options import OWN_CLASS, OWN_NETWORK, SWITCH, documented, help_of
from npgpt.terminal.commands import flag
from npgpt.terminal.shell import ExtendPaths

ONE_TABLE = ("input", "dev", "sheet")


class Once(Action):
    """A repeated flag keeps its last value. Where it names a table, that would drop the other's rows."""

    def __call__(self, parser: ArgumentParser, flags: Namespace, value: Any, name: str | None = None) -> None:
        if getattr(flags, self.dest) not in (None, value):
            parser.error(f"{name} is given twice, but takes one table")
        setattr(flags, self.dest, value)


@dataclass(frozen=True)
class Report:
    """What a command has to print."""

    result: dict[str, Any] | None = None  # for --json; None if there is nothing left to print
    summary: str = ""  # the same in words
    next_command: str = ""
    status: int = 0


def add_settings(parser: ArgumentParser, kind: type[Machine]) -> None:
    """Add a flag for each setting, under a heading for the class that declares it."""
    remaining = {setting.name: setting for setting in documented(kind)}
    for owner in kind.__mro__:
        heading = str(owner.__doc__).partition(".")[0].lower()  # its docstring's first sentence
        group = parser if owner is kind else parser.add_argument_group(heading)
        for name in get_annotations(owner):
            if name in remaining:
                group.add_argument(flag(name), **argument_for(remaining.pop(name)))


def argument_for(setting: Field[Any]) -> dict[str, Any]:
    """The keywords of `add_argument`. A flag that is not given stays None, and `parse` checks the rest."""
    values = setting.metadata["values"]
    help = help_of(setting).replace("%", "%%")
    if values is SWITCH:
        return {"help": help, "action": "store_true", "default": None}
    if setting.metadata["many"]:
        action = ExtendPaths if values.metavar in ("PATH", "CORPUS") else "extend"
        return {"help": help, "metavar": values.metavar, "nargs": "+", "action": action}
    return {"help": help, "metavar": values.metavar, "action": Once if setting.name in ONE_TABLE else "store"}


def add_run_flags(parser: ArgumentParser) -> None:
    parser.add_argument("--out", metavar="DIR", help="the run folder (default: a new one under runs/)")
    parser.add_argument("--resume", action="store_true", help="continue the run in --out")


def add_architecture(parser: ArgumentParser) -> None:
    parser.add_argument("--architecture", metavar=OWN_CLASS.metavar, help=OWN_NETWORK)


def train_on_all_ranks(
    train_into: Callable[..., Any], flags: dict[str, Any]
) -> tuple[Path, Any, dict[str, Any]] | None:
    """The first rank gets the run's folder, its settings and its result. The others have nothing to print."""
    from npgpt.compute.mpi import launched_ranks
    from npgpt.runs.folder import read_result

    with launched_ranks() as ranks:
        folder, settings = train_into(flags.pop("out"), flags.pop("resume"), flags, ranks)
    if not ranks.leads:
        return None
    return folder, settings, read_result(folder)
