"""A run folder: a model folder, with the settings, the log and the checkpoint beside it."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

from npgpt.backend import Ranks
from npgpt.errors import UserError
from npgpt.runs.migrations import FORMAT, current_manifest, current_result
from npgpt.runs.storage import read_json, reading, write_json
from npgpt.settings.training import Training
from npgpt.terminal.renaming import rename

MANIFEST = "run.json"
RESULT = "result.json"


@dataclass(frozen=True)
class Manifest:
    """The contents of run.json."""

    command: str  # pretrain or finetune
    settings: dict[str, Any]  # those that were given; once the run has begun, all of them
    given: list[str]  # the names of those that the user chose
    data: str | None = None  # once the run has begun, a hash of the data as the model sees it
    architecture: str | None = None  # the name of the class that a fine-tuning run began with
    extends: dict[str, Any] | None = None  # the result that the run had before it was made longer


def read_manifest(folder: Path) -> Manifest:
    with reading(folder / MANIFEST):
        return Manifest(**current_manifest(read_json(folder / MANIFEST)))


def write_manifest(folder: Path, manifest: Manifest) -> None:
    write_json(folder / MANIFEST, {"format": FORMAT, **asdict(manifest)})


def stored_settings(folder: Path) -> dict[str, Any]:
    return read_manifest(folder).settings


def read_result(folder: Path) -> dict[str, Any]:
    return current_result(read_json(folder / RESULT))


@dataclass(frozen=True)
class RunFolder:
    """The folder that a command trains in. opening.py makes one."""

    path: Path
    manifest: Manifest  # as the folder was opened, with this command's settings
    ranks: Ranks
    finished: bool  # nothing is left to train

    @property
    def checkpoint(self) -> Path:
        return self.path / "checkpoint.safetensors"

    @property
    def previous(self) -> Path:
        return self.path / "checkpoint-previous.safetensors"

    @property
    def log(self) -> Path:
        return self.path / "metrics.jsonl"

    @property
    def result(self) -> Path:
        """It is written last, so a run that has one has taken all its steps."""
        return self.path / RESULT

    @property
    def has_weights(self) -> bool:
        """Whether the run goes on from weights that it has trained itself."""
        return self.checkpoint.exists() or self.manifest.extends is not None

    def require_agreement(self, value: object, what: str) -> None:
        """A rank that saw other files would add wrong gradients to the run."""
        if any(other != value for other in self.ranks.gather(value)):
            raise UserError(f"The ranks do not see the same {what}. They share one run, and one file system.")

    def require_same_data(self, fingerprint: str, name: str) -> None:
        """A run that has no weights yet starts again, so its data may have changed."""
        if self.has_weights and fingerprint != self.manifest.data:
            raise UserError(
                f"The data has changed since {self.path} began: {name}. Restore it, or use another --out. "
                "If you have upgraded npgpt, which may read it otherwise, finish with the earlier version."
            )

    def require_same_class(self, name: str) -> None:
        """Two classes may have the same parameters, so a checkpoint would fit either."""
        if self.manifest.architecture not in (None, name):
            raise UserError(
                f"{self.path} began with the network {self.manifest.architecture}, not {name}. "
                "Resume it with the --architecture, or in Python the architecture=, that it began with."
            )

    def begin(self, settings: Training, fingerprint: str, **more: Any) -> None:
        """Record the settings with every default worked out, so that no later default alters this run.

        `more` are other fields of the manifest.
        """
        self.require_agreement(fingerprint, "data")  # this also waits until every rank has read the folder
        if self.ranks.leads:
            manifest = replace(self.manifest, settings=asdict(settings), data=fingerprint, **more)
            write_manifest(self.path, manifest)
            self.result.unlink(missing_ok=True)

    def recover(self) -> None:
        """Clear away what a killed process half wrote. With no last checkpoint, take the one before."""
        for folder in (self.path, *self.path.glob("snapshots/step-*")):
            for scratch in (*folder.glob(".*.partial"), *folder.glob(".tmp??????")):  # ours and safetensors'
                scratch.unlink()
        if self.result.exists():
            self.checkpoint.unlink(missing_ok=True)  # an extension must start from the finished model
            self.previous.unlink(missing_ok=True)
        if self.previous.exists() and not self.checkpoint.exists():
            rename(self.previous, self.checkpoint)

    def finish(self, result: Mapping[str, Any]) -> None:
        write_json(self.result, result)
        for path in (self.checkpoint, self.previous):
            with suppress(PermissionError):  # on Windows a virus scanner may have it open
                path.unlink(missing_ok=True)
