"""Replacing a file that another program has open. Off Windows, a stand-in refuses as Windows does."""

import mmap
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

from npgpt.errors import UserError
from npgpt.runs.replacement import replacing_files
from npgpt.runs.storage import write_text
from npgpt.terminal import renaming, shell


@pytest.fixture
def held(tmp_path, monkeypatch):
    """A file that is open and mapped, and a function that closes it."""
    path = tmp_path / "b"
    path.write_text("old")
    replace = Path.replace
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as mapped:

        def as_on_windows(source, target):
            if path in (source, target) and not file.closed:
                raise PermissionError
            return replace(source, target)

        def close():
            mapped.close()
            file.close()

        if sys.platform != "win32":
            monkeypatch.setattr(shell, "ON_WINDOWS", True)
            monkeypatch.setattr(Path, "replace", as_on_windows)
        yield path, close


def test_a_write_waits_for_a_reader_to_finish(held, monkeypatch):
    path, close = held
    monkeypatch.setattr(renaming, "time", SimpleNamespace(sleep=lambda _: close()))
    write_text(path, "new")
    assert path.read_text() == "new"


def test_a_file_that_stays_open_is_named_and_nothing_changes(held, tmp_path, monkeypatch):
    monkeypatch.setattr(renaming, "SECONDS_BETWEEN_ATTEMPTS", 0)
    (tmp_path / "a").write_text("old")
    with pytest.raises(UserError, match="b is read-only, or open in another program"):
        write_text(held[0], "new")
    with pytest.raises(UserError, match="b is read-only, or open"), replacing_files(tmp_path, "ab") as new:
        (new / "a").write_text("new")
        (new / "b").write_text("new")
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"a": "old", "b": "old"}
