"""Command lines to show to the user, in the form that the user is already typing."""

import shlex
import shutil
import sys
from pathlib import Path


def flag(setting: str) -> str:
    return "--" + setting.replace("_", "-")


def command_line(command: str, **settings: object) -> str:
    """`python scripts/finetune.py --task demo` under a script, and `npgpt finetune --task demo` otherwise."""
    script = Path(sys.argv[0]).parent / f"{command}.py"
    if script.parent.name == "scripts" and script.is_file():
        # A virtual environment that is not activated has to be named.
        words = ["python" if shutil.which("python") == sys.executable else sys.executable, str(script)]
    else:
        words = ["npgpt", command]
    for setting, value in settings.items():
        if value is True:
            words.append(flag(setting))
        elif value is not None and value is not False:
            words += [flag(setting), *map(str, value if isinstance(value, list) else [value])]
    return shlex.join(words)
