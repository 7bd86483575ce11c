"""Run one of npgpt's commands from this checkout, whether or not the package is installed."""

import sys
from pathlib import Path


def launch(command: str) -> int:
    root = Path(__file__).resolve().parent.parent
    sys.path[:0] = [str(root), str(root / "kernels")]
    from npgpt.cli import main

    try:
        return main([command, *sys.argv[1:]])
    except ModuleNotFoundError as error:
        print(f"Error: {error.name} is not installed. Run: python -m pip install -e {root}", file=sys.stderr)
        return 2
