"""Pre-training."""

from dataclasses import dataclass

from npgpt.config import LIMITS
from npgpt.settings.corpus import CORPUS, NAMED, PORTION, Portion, Reading
from npgpt.settings.options import (
    COUNT,
    FRACTION,
    MODEL,
    NUMBER,
    POSITIVE,
    SWITCH,
    TEXT,
    Values,
    one_of,
    option,
    whole,
)
from npgpt.settings.presets import PRESETS
from npgpt.settings.training import BATCH_SIZE, MOST_EPOCHS, OPTIMIZER, Training

EPOCHS = Values("N", f"a number above 0, up to {MOST_EPOCHS:,}", float, lambda x: 0 < x <= MOST_EPOCHS)
MINUTES = Values("M", "a number above 0, up to a year's", float, lambda x: 0 < x <= 366 * 24 * 60)
ARCHITECTURES = ("transformer", "gpt2", "lstm")


def architecture_name(given: object) -> str:
    """A user's class is stored by its name."""
    name = str(given)
    return name if name.startswith("class ") else name.lower()


ARCHITECTURE = Values(
    "NAME",
    "transformer, gpt2, lstm, or a subclass of Transformer, which a command names as FILE.py:CLASS",
    architecture_name,
    lambda name: name in ARCHITECTURES or name.startswith("class "),
)
LENGTHS = ("steps", "epochs", "minutes")  # the ways to say how long a run is


@dataclass(frozen=True)
class Shape:
    """The network."""

    architecture: str | None = option(
        ARCHITECTURE,
        "transformer, gpt2 for the pre-norm block, the lstm baseline, or FILE.py:CLASS for your own "
        "(default: transformer)",
    )
    units: int | None = option(
        COUNT, "feed-forward width, or an LSTM's units (default: 4 × width, or the preset's)"
    )
    layers: int | None = option(COUNT, "number of blocks (default: the preset's; 1 in an LSTM)")
    width: int | None = option(COUNT, "size of a token's state (default: the preset's)")
    heads: int | None = option(COUNT, "attention heads (default: the preset's)")
    context: int | None = option(COUNT, "tokens in a training sequence (default: the preset's)")


@dataclass(frozen=True)
class Validation:
    """The held-out loss."""

    valid: list[str] | None = option(CORPUS, "the held-out text (default: a part of --data)", many=True)
    eval_every: int | None = option(
        COUNT,
        "steps between measurements of the held-out loss (default: about a tenth of the run, up to 2,000)",
    )
    eval_tokens: int | None = option(COUNT, "measure it on at most this many tokens (default: 65,536)")


@dataclass(frozen=True)
class Pretraining(Reading, Shape, Validation, Training):
    data: list[str] | None = option(
        CORPUS,
        f"files and folders; {', '.join(NAMED)}; or hf://datasets/OWNER/NAME/PATH (default: Python's docs)",
        many=True,
    )
    minutes: float | None = option(
        MINUTES, "train for this long, with the sizes and steps that suit this machine"
    )
    text: list[str] | None = option(
        TEXT, "a table's columns, joined as one document (default: text or content)", many=True
    )
    plain: bool = option(SWITCH, "read every file as plain text, even JSON Lines", False)
    preset: str | None = option(one_of(*PRESETS), "tiny, small or gpt1 (default: tiny, without --minutes)")
    init: str | None = option(MODEL, "continue training this model: a folder or Hugging Face name")
    tokenizer: str | None = option(MODEL, "use this tokenizer (default: learn one)")
    vocab_size: int | None = option(
        whole(8, LIMITS["vocab_size"]), "size of the learned vocabulary (default: the preset's)"
    )
    byte_level: bool = option(SWITCH, "learn GPT-2's kind of tokenizer, which keeps case and spacing", False)
    batch_size: int | None = option(BATCH_SIZE, "sequences in a step (default: the preset's)")
    steps: int | None = option(COUNT, "steps to train for (default: the preset's)")
    epochs: float | None = option(EPOCHS, "passes over the corpus, in place of --steps")
    optimizer: str | None = option(OPTIMIZER, "adam or muon (default: muon; adam for gpt1 and with --init)")
    lr: float | None = option(POSITIVE, "peak learning rate (default: suited to the optimiser and the sizes)")
    warmup: int | None = option(NUMBER, "steps of warm-up (default: suited to the optimiser and the steps)")
    dropout: float | None = option(
        FRACTION, "dropout rate (default: 0.1 for gpt1 or for more than four passes, and otherwise 0)"
    )
    order: int | None = option(
        NUMBER, "seed of the data order (default: --seed; with --init, one that repeats no batch)"
    )
    skip: int | None = option(
        NUMBER, "sequences of that order to skip (default: those that --init has trained on)"
    )
    keep_every: int | None = option(COUNT, "keep a snapshot of the model every N steps (default: never)")

    # These have no flags. A run stores in them what it has read, so that a later one can read on from there.
    portions: list[Portion] | None = option(PORTION, help="", many=True)  # each larger than the last
    pinned: list[str] | None = option(TEXT, help="", many=True)  # `data` on the Hub, each at its commit
    corpus_size: int | None = option(NUMBER, help="")  # of its files, by which a copy of them is noticed
