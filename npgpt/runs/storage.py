"""Atomic writes, and reads whose errors name the file. Nothing is ever pickled."""

import json
import os
import secrets
import signal
import stat
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import ml_dtypes  # noqa: F401  teaches NumPy the bfloat16 that a file may hold
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save_file

from npgpt.batch import Array
from npgpt.errors import UserError
from npgpt.terminal.renaming import rename


@contextmanager
def writing(path: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, SafetensorError) as error:
        raise UserError(f"Cannot write {path}: {error}.") from None


@contextmanager
def replacing(path: Path, previous: Path | None = None) -> Iterator[Path]:
    """A scratch path to write to, which then takes the place of `path` whole or not at all.

    What was there is moved to `previous`, if that is given. Two writers never share a scratch path.
    """
    scratch = path.with_name(f".{path.name:.50}.{secrets.token_hex(4)}.partial")
    try:
        with writing(path), removed_on_sigterm(scratch):
            path.parent.mkdir(parents=True, exist_ok=True)
            scratch.touch()
            mode = (path if path.is_file() else scratch).stat().st_mode | stat.S_IWUSR
            scratch.chmod(mode)  # a private file stays private
            yield scratch
            scratch.chmod(mode)  # safetensors leaves a file that only its owner can read
            with scratch.open("rb+") as file:
                os.fsync(file.fileno())
            if previous and path.exists():
                rename(path, previous)
            rename(scratch, path)
        sync_folder(path.parent)
    finally:
        if scratch.is_file():
            scratch.unlink()


@contextmanager
def removed_on_sigterm(path: Path) -> Iterator[None]:
    """Remove the file if SIGTERM ends the process, which skips `finally` blocks.

    A program that handles the signal itself keeps its handler.
    """

    def terminate(number: int, _: object) -> None:
        path.unlink(missing_ok=True)
        signal.signal(number, signal.SIG_DFL)
        signal.raise_signal(number)

    in_main_thread = threading.current_thread() is threading.main_thread()
    if not in_main_thread or signal.getsignal(signal.SIGTERM) != signal.SIG_DFL:
        yield
        return
    signal.signal(signal.SIGTERM, terminate)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)


def sync_folder(folder: Path) -> None:
    """Make a renaming outlast a power cut. Windows and some file systems cannot do this."""
    with suppress(OSError):
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def write_text(path: Path, text: str) -> None:
    with replacing(path) as scratch:
        scratch.write_bytes(text.encode())


def write_json(path: Path, value: Any) -> None:
    write_text(path, json.dumps(value, indent=1) + "\n")


def write_tensors(
    path: Path, tensors: dict[str, Array], metadata: Mapping[str, str], previous: Path | None = None
) -> None:
    with replacing(path, previous) as scratch:
        save_file(tensors, scratch, dict(metadata))


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Turn whatever a missing, damaged or foreign file causes into an error that names it."""
    try:
        yield
    except UserError as error:
        if str(path) in str(error):
            raise
        raise UserError(f"{path}: {error}") from None
    except FileNotFoundError:
        raise UserError(f"{path} is missing.") from None
    except KeyError as error:
        raise UserError(f"{path} lacks {error}.") from None
    except (
        OSError,
        ValueError,
        TypeError,
        AttributeError,
        OverflowError,
        RecursionError,
        SafetensorError,
    ) as error:
        raise UserError(f"Cannot read {path}: {error}.") from None


def read_json(path: Path) -> dict[str, Any]:
    with reading(path):
        return dict(json.loads(path.read_bytes()))


class TensorFile:
    """A safetensors file, read one tensor at a time so that it is never all in memory."""

    def __init__(self, path: Path) -> None:
        self.path = path
        with reading(path), safe_open(path, "numpy") as file:
            self.metadata: dict[str, str] = file.metadata() or {}
            self.shapes = {name: tuple(file.get_slice(name).get_shape()) for name in file.keys()}  # noqa: SIM118

    def check(self, name: str, shape: tuple[int, ...]) -> None:
        if name not in self.shapes:
            raise UserError(f"{self.path} lacks the tensor {name}, which config.json calls for.")
        if self.shapes[name] != shape:
            raise UserError(
                f"In {self.path}, {name} has shape {self.shapes[name]} but config.json says {shape}."
            )

    def read(self, name: str, shape: tuple[int, ...]) -> Array:
        self.check(name, shape)
        with reading(self.path), safe_open(self.path, "numpy") as file:
            return file.get_tensor(name).astype("float32", copy=False)
