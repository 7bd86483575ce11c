"""Pre-training and fine-tuning."""

from dataclasses import dataclass

from npgpt.config import LIMITS
from npgpt.errors import UserError
from npgpt.settings.data import DATA_DIR, TASK, Columns, Documents, Files
from npgpt.settings.machine import Execution
from npgpt.settings.options import (
    COUNT,
    FRACTION,
    GPT1,
    MODEL,
    NOT_NEGATIVE,
    NUMBER,
    NUMBER_OR_NONE,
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
ARCHITECTURE = Values(  # a user's class is stored by its name
    "NAME", "transformer, lstm, or in Python a subclass of Transformer",
    lambda x: x if str(x).startswith("class ") else str(x).lower(),
    lambda x: x in ("transformer", "lstm") or x.startswith("class "),
)  # fmt: skip
METRIC = one_of("accuracy", "balanced_accuracy", "f1", "macro_f1", "matthews", "pearson", "spearman", "loss")
IN_MEMORY = "<list>"  # stands in a run's settings for data that was given as a Python value


@dataclass(frozen=True)
class Optimizer:
    """The optimiser. The defaults are the paper's."""

    weight_decay: float = option(NOT_NEGATIVE, "decoupled weight decay of the matrices", 0.01)
    betas: list[float] | None = option(FRACTION, "Adam's two betas (default: 0.9 0.999)", many=True)
    clip: float = option(NOT_NEGATIVE, "the largest gradient norm; 0 for no clipping", 1.0)
    schedule: str | None = option(
        one_of("cosine", "linear", "constant"),
        "after warm-up: cosine, linear or constant (default: cosine to pre-train, linear to fine-tune)",
    )

    def __post_init__(self) -> None:
        if self.betas is not None and len(self.betas) != 2:
            raise UserError("--betas takes two numbers, such as 0.9 0.95.")


@dataclass(frozen=True)
class Light:
    """Training only a part of a model. This saves time and memory."""

    freeze: int | None = option(NUMBER, "hold the embeddings and the first N blocks still")
    lora: int | None = option(whole(1, 1024), "train LoRA updates of this rank, merged on saving")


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
class Training(Light, Optimizer, Execution, Files):
    """Training."""

    seed: int = option(NUMBER, "seed of the initial weights, the data order and dropout", 0)
    dropout: float = option(FRACTION, "dropout rate", 0.1)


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


@dataclass(frozen=True)
class OwnData(Columns):
    """Your own examples."""

    train: str | None = option(PATH, "your own examples: a table, or a folder for each class")
    dev: str | None = option(PATH, "your own dev set (default: a tenth of --train)")
    similarity: bool = option(SWITCH, "the order of a pair does not matter", False)
    regression: bool = option(SWITCH, "the labels are scores, even if whole numbers", False)
    classes: bool = option(SWITCH, "the labels name classes, even if they have fractions", False)


@dataclass(frozen=True)
class Finetuning(OwnData, Training):
    task: str | None = option(TASK, ", ".join(TASKS))
    model: str = option(MODEL, "a folder or Hugging Face name", GPT1)
    data_dir: str | None = option(PATH, DATA_DIR)
    epochs: int = option(whole(1, MOST_EPOCHS), "passes over the training set; the best is kept", 3)
    batch_size: int = option(BATCH_SIZE, "examples in a step", 32)
    lr: float | None = option(
        POSITIVE, "peak learning rate (default: 6.25e-5; more below width 768, or with LoRA)"
    )
    warmup: int | None = option(NUMBER, "steps of warm-up (default: 0.2% of the run)")
    lm_weight: float = option(NOT_NEGATIVE, "weight of the auxiliary loss", 0.5)
    metric: str | None = option(
        METRIC, f"what picks the best epoch: {METRIC.description} (default: the task's)"
    )
    class_weights: str | None = option(one_of("balanced"), "balanced weighs each class equally in the loss")
    max_train: int | None = option(COUNT, "train on a seeded sample of this size (default: all)")
    max_dev: int | None = option(COUNT, "evaluate on a seeded sample of this size (default: all)")
    transfer_layers: int | str | None = option(
        NUMBER_OR_NONE, "keep the embeddings and the first N blocks; none keeps nothing (default: all)"
    )
