"""`small` with today's recipe, beside the 1,500 steps of Adam that release d4a7955 takes: time and loss.

Both get the same tokens and the same held-out text, from a warm token cache. It needs the git history.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

ROOT = Path(__file__).resolve().parent.parent
RELEASE, RELEASE_STEPS, MEASUREMENTS = "d4a7955", 1500, 10


def pretrain(checkout: Path, out: Path, *flags: object) -> dict[str, Any]:
    command = [sys.executable, checkout / "scripts/pretrain.py", "--preset", "small", "--out", out, *flags]
    done = subprocess.run([*map(str, command), "--json", "--quiet"], stdout=subprocess.PIPE, check=True)
    return dict(json.loads(done.stdout))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=os.path.abspath, help="the folder of novels")
    parser.add_argument("--steps", type=int, default=380, help="of today's recipe")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument(
        "--tenths", type=int, default=MEASUREMENTS, help="time only so many tenths of the release's run"
    )
    settings = parser.parse_args()
    with TemporaryDirectory() as scratch:
        folder, data = Path(scratch), ("--data", settings.data)
        subprocess.run(["git", "archive", "-o", folder / "release.tar", RELEASE], cwd=ROOT, check=True)
        shutil.unpack_archive(folder / "release.tar", folder / "release")
        same_tokens = ("--tokenizer", folder / "warm", "--verbatim")
        pretrain(folder / "release", folder / "warm", *data, "--steps", 1, "--eval-tokens", 256)
        pretrain(ROOT, folder / "warm-too", *data, *same_tokens, "--steps", 1, "--eval-tokens", 256)

        interval = RELEASE_STEPS // MEASUREMENTS
        part = ("--steps", settings.tenths * interval, "--eval-every", interval)
        theirs = pretrain(folder / "release", folder / "theirs", *data, *part)
        length = ("--steps", settings.steps, "--seed", settings.seed)
        ours = pretrain(ROOT, folder / "ours", *data, *same_tokens, *length)
    their_seconds = theirs["seconds"] * MEASUREMENTS / settings.tenths
    report = {
        "release_seconds": their_seconds,
        "release_loss": theirs["valid_loss"] if settings.tenths == MEASUREMENTS else None,
        "seconds": ours["seconds"],
        "loss": ours["valid_loss"],
        "share_of_the_time": round(ours["seconds"] / their_seconds, 3),
    }
    print(json.dumps(report))


if __name__ == "__main__":
    main()
