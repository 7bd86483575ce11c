"""An experiment writes its tables and plot again and again, but never over a file that it did not write."""

import hashlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from npgpt.errors import UserError
from npgpt.runs.storage import read_json, write_json

SUFFIXES = (".json", ".md", ".png")


@contextmanager
def owning_reports(out: Path, name: str, overwrite: bool) -> Iterator[None]:
    """Refuse before any work is done. An experiment that was killed has left no record of its files."""
    record, paths = out / f".{name}.hashes.json", [out / f"{name}{suffix}" for suffix in SUFFIXES]
    before = hashes(paths)
    if before and not overwrite:
        ours = before if is_report(paths[0]) else {}
        if record.exists():
            ours = read_json(record)
        if foreign := [file for file, digest in before.items() if ours.get(file) != digest]:
            raise UserError(
                f"{out / foreign[0]} is not as this experiment left it, and would be written over. "
                "Move it, choose another --out, or give --overwrite."
            )
    record.unlink(missing_ok=True)
    try:
        yield
    finally:
        if after := hashes(paths):
            write_json(record, after)


def hashes(paths: list[Path]) -> dict[str, str]:
    return {path.name: hashlib.sha256(path.read_bytes()).hexdigest() for path in paths if path.exists()}


def is_report(path: Path) -> bool:
    try:
        (rows,) = read_json(path).values()
        return bool(rows) and all({"task", "metric", "seeds"} <= set(row) for row in rows)
    except (ValueError, TypeError):
        return False
