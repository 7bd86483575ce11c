"""Pre-training and fine-tuning."""

from dataclasses import dataclass

from npgpt.config import LIMITS
from npgpt.settings.data import DATA_DIR, TASK, Columns, Files
from npgpt.settings.machine import Execution
from npgpt.settings.options import (
    COUNT,
    FRACTION,
    GPT1,
    MODEL,
    NOT_NEGATIVE,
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
from npgpt.tasks.table import TASKS

BATCH_SIZE, MOST_EPOCHS = whole(1, 2**16), 10**6
EPOCHS = Values("N", f"a number above 0, up to {MOST_EPOCHS:,}", float, lambda x: 0 < x <= MOST_EPOCHS)
COUNT_OR_NONE = Values(
    "K", "a whole number from 0, or none",
    lambda x: "none" if str(x).lower() == "none" else NUMBER.convert(x),
    lambda x: x == "none" or x >= 0,
)  # fmt: skip
IN_MEMORY = "<list>"  # stands in a run's settings for data that was given as a Python value


@dataclass(frozen=True)
class Training(Execution, Files):
    """Training."""

    seed: int = option(NUMBER, "seed of the initial weights, the data order and dropout", 0)
    dropout: float = option(FRACTION, "dropout rate", 0.1)


@dataclass(frozen=True)
class Pretraining(Training):
    data: list[str] | None = option(
        PATH, "text, JSON Lines or Parquet files, and folders (default: Python's docs)", many=True
    )
    text: str | None = option(TEXT, "where records keep their text (default: text or content)")
    plain: bool = option(SWITCH, "read every file as plain text, even JSON Lines", False)
    preset: str = option(one_of(*PRESETS), "tiny, small or gpt1", "tiny")
    init: str | None = option(MODEL, "continue training this model: a folder or Hugging Face name")
    tokenizer: str | None = option(MODEL, "use this tokenizer (default: learn one)")
    vocab_size: int | None = option(
        whole(8, LIMITS["vocab_size"]), "size of the learned vocabulary (default: the preset's)"
    )
    byte_level: bool = option(SWITCH, "learn GPT-2's kind of tokenizer, which keeps case and spacing", False)
    architecture: str | None = option(
        one_of("transformer", "lstm"), "transformer, or the lstm baseline (default: transformer)"
    )
    units: int | None = option(COUNT, "size of an LSTM's state (default: the preset's)")
    layers: int | None = option(COUNT, "blocks (default: the preset's; 1 in an LSTM)")
    width: int | None = option(COUNT, "size of a token's state (default: the preset's)")
    heads: int | None = option(COUNT, "attention heads (default: the preset's)")
    context: int | None = option(COUNT, "tokens in a span (default: the preset's)")
    batch_size: int | None = option(BATCH_SIZE, "spans in a step (default: the preset's)")
    steps: int | None = option(COUNT, "updates (default: the preset's)")
    epochs: float | None = option(EPOCHS, "in place of --steps: so many times the corpus's tokens")
    lr: float | None = option(POSITIVE, "peak learning rate (default: the preset's; less in a short run)")
    warmup: int | None = option(NUMBER, "steps of warm-up (default: the preset's, up to half the run)")
    keep_every: int | None = option(COUNT, "steps between kept snapshots of the weights (default: none)")


@dataclass(frozen=True)
class Finetuning(Columns, Training):
    task: str | None = option(TASK, ", ".join(TASKS))
    train: str | None = option(PATH, "your own examples, in CSV, TSV or JSON Lines")
    dev: str | None = option(PATH, "your own dev set (default: a tenth of --train)")
    similarity: bool = option(SWITCH, "the order of a pair does not matter", False)
    regression: bool = option(SWITCH, "the labels are scores, even if whole numbers", False)
    classes: bool = option(SWITCH, "the labels name classes, even if they have fractions", False)
    model: str = option(MODEL, "a folder or Hugging Face name", GPT1)
    data_dir: str | None = option(PATH, DATA_DIR)
    epochs: int = option(whole(1, MOST_EPOCHS), "passes over the training set; the best is kept", 3)
    batch_size: int = option(BATCH_SIZE, "examples in a step", 32)
    lr: float | None = option(POSITIVE, "peak learning rate (default: 6.25e-5; more below width 768)")
    warmup: int | None = option(NUMBER, "steps of warm-up (default: 0.2% of the run)")
    lm_weight: float = option(NOT_NEGATIVE, "weight of the auxiliary loss", 0.5)
    max_train: int | None = option(COUNT, "train on a seeded sample of this size (default: all)")
    max_dev: int | None = option(COUNT, "evaluate on a seeded sample of this size (default: all)")
    transfer_layers: int | str | None = option(
        COUNT_OR_NONE, "keep the embeddings and the first K blocks; none keeps nothing (default: all)"
    )
