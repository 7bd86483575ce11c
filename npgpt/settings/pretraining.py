"""Pre-training."""

from dataclasses import dataclass

from npgpt.config import LIMITS
from npgpt.settings.data import Documents
from npgpt.settings.options import (
    COUNT,
    MODEL,
    NUMBER,
    PATH,
    POSITIVE,
    SWITCH,
    TEXT,
    Values,
    one_of,
    option,
    whole,
)
from npgpt.settings.presets import PRESETS
from npgpt.settings.training import BATCH_SIZE, MOST_EPOCHS, Training

EPOCHS = Values("N", f"a number above 0, up to {MOST_EPOCHS:,}", float, lambda x: 0 < x <= MOST_EPOCHS)
ARCHITECTURE = Values(  # a user's class is stored by its name
    "NAME", "transformer, lstm, or in Python a subclass of Transformer",
    lambda x: x if str(x).startswith("class ") else str(x).lower(),
    lambda x: x in ("transformer", "lstm") or x.startswith("class "),
)  # fmt: skip


@dataclass(frozen=True)
class Shape:
    """The network."""

    architecture: str | None = option(
        ARCHITECTURE, "transformer, or the lstm baseline (default: transformer)"
    )
    units: int | None = option(
        COUNT, "feed-forward width, or an LSTM's units (default: 4 × width, or the preset's)"
    )
    layers: int | None = option(COUNT, "blocks (default: the preset's; 1 in an LSTM)")
    width: int | None = option(COUNT, "size of a token's state (default: the preset's)")
    heads: int | None = option(COUNT, "attention heads (default: the preset's)")
    context: int | None = option(COUNT, "tokens in a span (default: the preset's)")


@dataclass(frozen=True)
class Validation:
    """The held-out loss."""

    valid: list[str] | None = option(PATH, "text to measure it on (default: a part of --data)", many=True)
    eval_every: int | None = option(
        COUNT, "steps between measurements (default: a tenth of the run, 100 to 2,000)"
    )
    eval_tokens: int | None = option(COUNT, "the most tokens to measure it on (default: 65,536)")


@dataclass(frozen=True)
class Pretraining(Documents, Shape, Validation, Training):
    data: list[str] | None = option(
        PATH, "text files, tables and folders (default: Python's docs)", many=True
    )
    text: str | None = option(TEXT, "a table's column of documents (default: text or content)")
    plain: bool = option(SWITCH, "read every file as plain text, even JSON Lines", False)
    preset: str = option(one_of(*PRESETS), "tiny, small or gpt1", "tiny")
    init: str | None = option(MODEL, "continue training this model: a folder or Hugging Face name")
    tokenizer: str | None = option(MODEL, "use this tokenizer (default: learn one)")
    vocab_size: int | None = option(
        whole(8, LIMITS["vocab_size"]), "size of the learned vocabulary (default: the preset's)"
    )
    byte_level: bool = option(SWITCH, "learn GPT-2's kind of tokenizer, which keeps case and spacing", False)
    batch_size: int | None = option(BATCH_SIZE, "spans in a step (default: the preset's)")
    steps: int | None = option(COUNT, "updates (default: the preset's)")
    epochs: float | None = option(EPOCHS, "in place of --steps: so many times the corpus's tokens")
    lr: float | None = option(POSITIVE, "peak learning rate (default: the preset's; less in a short run)")
    warmup: int | None = option(NUMBER, "steps of warm-up (default: the preset's, up to half the run)")
    keep_every: int | None = option(COUNT, "steps between kept snapshots of the weights (default: none)")
