"""Going on from an earlier run: to new text with `--init`, and to more steps with `--resume`."""

import zlib
from dataclasses import dataclass
from typing import Any

from npgpt.api.pretraining.corpora import Text
from npgpt.errors import UserError
from npgpt.optim import Adam, Schedule
from npgpt.runs.folder import MANIFEST, RunFolder, read_manifest, stored_settings
from npgpt.runs.model_files import ModelFolder
from npgpt.runs.monitor import Progress
from npgpt.runs.storage import TensorFile
from npgpt.settings.corpus import Portion
from npgpt.settings.pretraining import Pretraining
from npgpt.settings.training import IN_MEMORY
from npgpt.terminal.console import warn


@dataclass(frozen=True)
class EarlierRun:
    """What text the run that made a model has seen."""

    data: list[str] | None
    pinned: list[str] | None
    corpus_size: int | None
    portions: list[Portion]
    fingerprint: str
    held_out: bool  # whether it kept a part of that text from training
    context: int
    order: int  # the seed of its spans' order
    spans: int  # how far it has come in that order

    def has_read(self, text: Text) -> bool:
        """Whether its first portion had the same tokens."""
        return self.fingerprint.startswith(text.tokens.sha256)

    def has_spans_of(self, text: Text) -> bool:
        """Whether it cut the same tokens into the same spans, and held out the same ones."""
        is_split_alike = self.context == text.context and self.held_out == (text.valid is None)
        return self.has_read(text) and is_split_alike


def earlier_run(start: ModelFolder) -> EarlierRun | None:
    """None unless the model is a pre-training run's own, or one of its snapshots."""
    folder = start.path.parent.parent if start.path.parent.name == "snapshots" else start.path
    if not (folder / MANIFEST).exists():
        return None
    manifest = read_manifest(folder)
    settings = manifest.settings
    if manifest.command != "pretrain" or manifest.data is None:
        return None
    return EarlierRun(
        data=settings["data"],
        pinned=settings["pinned"],
        corpus_size=settings["corpus_size"],
        portions=settings["portions"],
        fingerprint=manifest.data,
        held_out=not settings["valid"],
        context=settings["context"],
        order=settings["order"],
        spans=settings["skip"] + settings["steps"] * settings["batch_size"],
    )


def new_order(seed: int, start: ModelFolder | None) -> int:
    """The seed of the spans' order. With `--init` it depends on the model, whose batches it avoids."""
    if start is None:
        return seed
    checksum = start.file.metadata.get("npgpt_checksum", "")
    return zlib.crc32(f"{seed} {checksum}".encode())


def warn_if_trained_on(text: Text, settings: Pretraining, earlier: EarlierRun) -> None:
    """On the corpus that made the model, only the earlier run's held-out spans are sure to be new to it."""
    if settings.valid or earlier.has_spans_of(text):
        return
    has_same_paths = earlier.data == settings.data and settings.data != [IN_MEMORY]
    if has_same_paths or earlier.has_read(text):
        warn(
            "the model was trained on this corpus, but its files or their split have changed, so it may "
            "have seen the held-out text. For a loss on unseen text, give --valid."
        )


def require_longer(run: RunFolder, steps: int) -> None:
    """An extension's total must be more than the steps that have been taken."""
    extends = run.manifest.extends
    if not extends:
        return
    taken = extends["steps"]
    if run.checkpoint.exists():
        taken = int(TensorFile(run.checkpoint).metadata["steps"])
        if steps == taken == stored_settings(run.path)["steps"]:  # it was stopped in its last measurement
            return
    if steps <= taken:
        raise UserError(
            f"The run in {run.path} has taken {taken:,} steps and {extends['seconds'] / 60:,.1f} minutes "
            "already. To make it longer, give a larger total."
        )


def extend(optimizer: Adam, taken: int) -> None:
    """Start after a finished run's last step. Its learning rate had decayed, so it warms up again."""
    optimizer.steps = optimizer.earlier_steps = taken
    optimizer.schedule = warming_up_again(optimizer.schedule, taken)


def warming_up_again(schedule: Schedule, first: int) -> Schedule:
    def share(step: int, steps: int, warmup: int) -> float:
        ramp = max(1, min(warmup, (steps - first) // 4))
        return min(schedule(step, steps, warmup), (step - first + 1) / ramp)

    return share


def progress_at_end(result: dict[str, Any], setup_seconds: float) -> Progress:
    """What a checkpoint of a finished run's last step would have remembered."""
    training_seconds = result["tokens"] / max(1, result["tokens_per_s"])
    return Progress(
        tokens=result["tokens"],
        training_seconds=training_seconds,
        other_seconds=result["seconds"] - training_seconds + setup_seconds,
        best={"valid_loss": result["valid_loss"]},
        best_details={"best_step": result["best_step"]},
        initial_loss=result.get("initial_valid_loss"),
    )
