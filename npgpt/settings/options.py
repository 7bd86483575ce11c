"""How a setting is declared and checked. The same check serves a flag's text and a Python value."""

import math
import operator
import os
from collections.abc import Callable, Iterable, Mapping
from dataclasses import Field, dataclass, field, fields, replace
from pathlib import Path
from typing import Any, TypeVar

from npgpt.errors import UserError
from npgpt.terminal.commands import flag

Function = TypeVar("Function", bound=Callable[..., Any])
Settings = TypeVar("Settings", bound=Any)


@dataclass(frozen=True)
class Values:
    """What a setting may be."""

    metavar: str  # stands for a value in --help
    description: str  # completes "--flag must be ..."
    convert: Callable[[Any], Any]  # may raise TypeError or ValueError
    accept: Callable[[Any], bool] = lambda _: True  # is given the converted value


def whole_number(value: Any) -> int:
    """Unlike `int`, this refuses 2.5."""
    return int(value) if isinstance(value, str) else operator.index(value)


def whole(least: int, most: float = math.inf) -> Values:
    description = f"a whole number from {least}"
    if most < math.inf:
        description += f" to {most:,}"
    return Values("N", description, whole_number, lambda number: least <= number <= most)


def one_of(*choices: str) -> Values:
    description = "one of " + ", ".join(choices)
    return Values("NAME", description, lambda name: str(name).lower(), lambda name: name in choices)


def number_or_none(value: Any) -> int | str:
    return "none" if str(value).lower() == "none" else whole_number(value)


def absolute(path: str | os.PathLike[str]) -> str:
    """Paths are stored as absolute ones, so that a run resumes from any folder."""
    return os.path.abspath(os.path.expanduser(Path(path)))


def folder_or_hub_name(model: str | os.PathLike[str]) -> str:
    path = absolute(model)
    return path if os.path.exists(path) else os.fspath(model)


COUNT = whole(1)
NUMBER = whole(0)
NUMBER_OR_NONE = Values(
    "N", "a whole number from 0, or none", number_or_none, lambda x: x == "none" or x >= 0
)
POSITIVE = Values("X", "a number above 0", float, lambda x: 0 < x < math.inf)
NOT_NEGATIVE = Values("X", "at least 0", float, lambda x: 0 <= x < math.inf)
FRACTION = Values("P", "at least 0 and under 1", float, lambda x: 0 <= x < 1)
SWITCH = Values("", "true or false", bool)
TEXT = Values("TEXT", "a text", str)
PATH = Values("PATH", "a path", absolute)
MODEL = Values("MODEL", "a path", folder_or_hub_name)
OWN_CLASS = Values("FILE.py:CLASS", "a file and a class in it", str)
OWN_NETWORK = "the class of a model that was trained with your own network"
GPT1 = "openai-community/openai-gpt"


def option(values: Values, help: str, default: Any = None, many: bool = False) -> Any:
    """Declare a setting. With `many` it is a list, and one value stands for a list of one."""
    return field(default=default, metadata={"values": values, "help": help, "many": many})


def stored_switch() -> Any:
    """A setting with no flag. runs/migrations.py turns it on, so that an older run goes on as it began."""
    return option(SWITCH, help="", default=False)


def documented(kind: type[Any]) -> list[Field[Any]]:
    """The settings that a user may give."""
    return [setting for setting in fields(kind) if setting.metadata["help"]]


def parse(kind: type[Any], given: Mapping[str, Any]) -> dict[str, Any]:
    """Check and convert the settings that were given. None means not given."""
    declared = {setting.name: setting for setting in fields(kind)}
    parsed = {}
    for name, value in given.items():
        if name not in declared:
            known = ", ".join(setting.name for setting in documented(kind))
            raise UserError(f"There is no setting {name!r}. The settings are {known}.")
        if value is not None:
            parsed[name] = parse_value(declared[name], value)
    return parsed


def parse_value(setting: Field[Any], value: Any) -> Any:
    values, many = setting.metadata["values"], setting.metadata["many"]
    is_list = many and isinstance(value, Iterable) and not isinstance(value, str)
    try:
        items = [values.convert(item) for item in (value if is_list else [value])]
        accepted = all(map(values.accept, items))
    except (TypeError, ValueError):
        accepted = False
    if not accepted:
        raise UserError(f"{flag(setting.name)} must be {values.description}, not {value!r:.80}.")
    return items if many else items[0]


def with_defaults(settings: Settings, **defaults: Any) -> Settings:
    """Fill in those of these settings that are None."""
    missing = {name: value for name, value in defaults.items() if getattr(settings, name) is None}
    return replace(settings, **missing)


def settings_of(kind: type[Any], settings: object) -> dict[str, Any]:
    """The values of those `settings` that `kind` declares too."""
    names = [setting.name for setting in fields(kind)]
    return {name: getattr(settings, name) for name in names if hasattr(settings, name)}


def help_of(setting: Field[Any]) -> str:
    """A default that is worked out later is None, and the help describes it in words."""
    help, default = setting.metadata["help"], setting.default
    if default is None or default is False or default == "":
        return help
    return f"{help} (default: {default})"


def listing(kind: type[Any]) -> Callable[[Function], Function]:
    """Add the settings to the docstring of a function that takes them as keywords."""

    def extend(function: Function) -> Function:
        lines = [f"        {setting.name}: {help_of(setting)}" for setting in documented(kind)]
        function.__doc__ = "\n".join([(function.__doc__ or "").rstrip(), "", "    Settings:", *lines])
        return function

    return extend
