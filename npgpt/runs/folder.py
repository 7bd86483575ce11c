"""A run folder: a model folder, with the settings, the log and the checkpoint beside it."""

import itertools
import json
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, nullcontext
from dataclasses import asdict, fields
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from npgpt.commands import command_line, flag
from npgpt.console import say
from npgpt.errors import UserError
from npgpt.runs.storage import read_json, reading, write_json, write_text
from npgpt.settings import Execution, Machine, Training

FORMAT = 2  # of everything in a run folder


class RunFolder:
    def __init__(self, path: Path, command: str) -> None:
        self.path, self.command = path, command
        self.manifest = path / "run.json"
        self.checkpoint = path / "checkpoint.safetensors"
        self.log = path / "metrics.jsonl"
        self.result = path / "result.json"  # written last: a run that has one is finished
        self.fingerprint: str | None = None  # of the data as the model sees it

    @property
    def resume_command(self) -> str:
        return command_line(self.command, resume=True, out=self.path)

    def write_settings(self, settings: Mapping[str, Any]) -> None:
        manifest = {"format": FORMAT, "command": self.command, "settings": settings, "data": self.fingerprint}
        write_json(self.manifest, manifest)

    def resumed_settings(self, given: Mapping[str, Any]) -> dict[str, Any]:
        """The stored settings, with those of `given` that do not alter the result."""
        with reading(self.manifest):
            manifest = read_json(self.manifest)
            if manifest["format"] > FORMAT:
                raise UserError(f"its format is {manifest['format']}, which needs a newer npgpt.")
            if manifest["command"] != self.command:
                raise UserError(f"this is a {manifest['command']} run, not a {self.command} run.")
            stored, self.fingerprint = dict(manifest["settings"]), manifest["data"]
        if manifest["format"] == 1 and self.command == "pretrain":
            stored["plain"] = True  # format 1 knew no records, so its runs read JSON Lines as text
        free = {setting.name for setting in fields(Execution)}
        for name, value in given.items():
            if name not in free and stored.get(name, value) != value:
                was = "not given" if stored[name] is None else stored[name]
                raise UserError(
                    f"{flag(name)} is {value}, but was {was} in {self.path}. "
                    "Leave it out to resume, or start a new run with another --out."
                )
        if given.get("backend", stored.get("backend")) != stored.get("backend"):
            # What suited the other back end may not exist on this one, or not fit in its memory.
            stale = {setting.name for setting in fields(Machine)} | {"micro_batch"}
            stored = {name: value for name, value in stored.items() if name not in stale}
        return stored | dict(given)

    def begin(self, settings: Training, fingerprint: str) -> None:
        """Record the settings with every default worked out, so that no later default alters this run."""
        if self.checkpoint.exists() and fingerprint != self.fingerprint:
            raise UserError(
                f"The data has changed since {self.path} began. Restore it, or use another --out."
            )
        self.fingerprint = fingerprint
        self.write_settings(asdict(settings))

    def append_log(self, rows: list[dict[str, Any]]) -> None:
        with self.log.open("a", encoding="utf-8") as file:
            file.writelines(json.dumps(row) + "\n" for row in rows)

    def cut_log(self, steps: int) -> None:
        """Forget the steps after a checkpoint, which are about to be taken again."""
        lines = self.log.read_text("utf-8").splitlines(keepends=True) if self.log.exists() else []
        write_text(self.log, "".join(lines[:steps]))

    def read_log(self) -> Iterator[dict[str, Any]]:
        with reading(self.log), self.log.open(encoding="utf-8") as file:
            yield from map(json.loads, file)

    def finish(self, result: Mapping[str, Any]) -> None:
        write_json(self.result, result)
        self.checkpoint.unlink(missing_ok=True)


@contextmanager
def open_run(
    command: str, name: str, out: str | os.PathLike[str] | None, resume: bool, given: dict[str, Any]
) -> Iterator[tuple[RunFolder, dict[str, Any]]]:
    """The folder to train in and the settings to use. A new run that is refused leaves nothing behind."""
    if out is None and resume:
        raise UserError("--resume needs --out, the folder of the run to continue.")
    run = RunFolder(unused_folder(name) if out is None else Path(out).expanduser(), command)
    if run.path.is_file():
        raise UserError(f"{run.path} is a file. Choose another --out.")
    with nullcontext() if run.result.exists() else holding(run.path):
        is_new = not run.manifest.exists()
        if is_new:
            start_run(run, resume, given)
        elif not resume:
            raise UserError(
                f"{run.path} already holds a run. Choose another --out, or continue it: {run.resume_command}"
            )
        try:
            yield run, given if is_new else run.resumed_settings(given)
        except UserError:
            if is_new and not run.log.exists():
                run.manifest.unlink()
            raise
        except KeyboardInterrupt:
            say(f"Stopped. To go on from the last checkpoint: {run.resume_command}")
            raise


def start_run(run: RunFolder, resume: bool, given: dict[str, Any]) -> None:
    if resume and not given:
        raise UserError(f"There is no run in {run.path} to resume.")
    if any(not file.name.startswith(".") for file in run.path.iterdir()):
        raise UserError(f"{run.path} is not an empty folder. Choose another --out.")
    if resume:
        say(f"There is no run in {run.path} yet, so one starts.")
    run.write_settings(given)


@contextmanager
def holding(folder: Path) -> Iterator[None]:
    """Keep other processes out of a folder. The system lets go of the lock however this one ends."""
    existed, lock = folder.exists(), FileLock(folder / ".lock")
    folder.mkdir(parents=True, exist_ok=True)
    try:
        lock.acquire(timeout=0)
    except Timeout:
        raise UserError(
            f"Another process is training in {folder}. Wait for it, or choose another --out."
        ) from None
    try:
        yield
    finally:
        lock.release()
        (folder / ".lock").unlink(missing_ok=True)
        if not existed and not any(folder.iterdir()):
            folder.rmdir()


def unused_folder(name: str) -> Path:
    return next(path for n in itertools.count(1) if not (path := Path("runs", f"{name}-{n}")).exists())


def stored_settings(folder: Path) -> dict[str, Any]:
    return read_json(folder / "run.json")["settings"]
