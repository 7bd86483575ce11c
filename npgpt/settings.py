"""Every setting of a run, defined once. Each is a keyword of the Python API and a flag of its command."""

import math
import operator
import os
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any

from npgpt.commands import flag
from npgpt.config import LIMITS
from npgpt.errors import UserError
from npgpt.presets import PRESETS
from npgpt.tasks.table import TASKS

# A parser takes a flag's text or a Python value, and returns the setting or says what it must be.
Parser = Callable[[Any], Any]


def whole(least: int, most: float = math.inf) -> Parser:
    def parse(value: Any) -> int:
        try:
            if least <= (number := int(value) if isinstance(value, str) else operator.index(value)) <= most:
                return number
        except (TypeError, ValueError):
            pass
        raise ValueError(f"a whole number from {least}" + (f" to {most:,}" if most < math.inf else ""))

    return parse


def real(accept: Callable[[float], bool], description: str) -> Parser:
    def parse(value: Any) -> float:
        try:
            if math.isfinite(number := float(value)) and accept(number):
                return number
        except (TypeError, ValueError):
            pass
        raise ValueError(description)

    return parse


def one_of(*choices: str) -> Parser:
    def parse(value: Any) -> str:
        if str(value).lower() not in choices:
            raise ValueError("one of " + ", ".join(choices))
        return str(value).lower()

    return parse


def yes_or_no(value: Any) -> str:
    return one_of("yes", "no")(("no", "yes")[value] if isinstance(value, bool) else value)


def path(value: Any) -> str:
    """Absolute, so that a run resumes from any folder."""
    if not isinstance(value, str | os.PathLike):
        raise ValueError("a path")
    return os.path.abspath(Path(value).expanduser())


@dataclass(frozen=True)
class Many:
    """A parser for a list, whose flag takes several values. One value stands for a list of one."""

    each: Parser

    def __call__(self, value: Any) -> list[Any]:
        several = isinstance(value, Iterable) and not isinstance(value, str)
        return [self.each(item) for item in (value if several else [value])]


def folder_or_name(value: Any) -> str:
    return path(value) if os.path.exists(path(value)) else str(value)


def some_text(value: Any) -> str:
    if not isinstance(value, str) or not value:
        raise ValueError("a text that is not empty")
    return value


def count_or_none(value: Any) -> int | str:
    try:
        return "none" if str(value).lower() == "none" else whole(0)(value)
    except ValueError as error:
        raise ValueError(f"{error}, or none") from None


def option(parse: Parser, metavar: str, help: str, default: Any = None) -> Any:
    return field(default=default, metadata={"parse": parse, "metavar": metavar, "help": help})


@dataclass(frozen=True)
class Machine:
    """Where to compute. These change a result only by rounding."""

    backend: str = option(one_of("numpy", "cupy"), "NAME", "numpy for the CPU, or cupy for a GPU", "numpy")
    kernels: str = option(
        one_of("fused", "reference"), "SET", "fused, or reference for the plain ops", "fused"
    )
    precision: str | None = option(
        one_of("fp32", "bf16"), "TYPE", "fp32 or bf16 products (default: bf16 where it is known to be faster)"
    )
    threads: int | None = option(whole(1, 1024), "N", "CPU threads (default: all the cores)")


@dataclass(frozen=True)
class Execution(Machine):
    """What may differ when a run is resumed."""

    micro_batch: int | None = option(whole(1), "N", "batch members in memory at once (default: what fits)")
    save_every: int | None = option(whole(1), "N", "steps between checkpoints (default: every 5 minutes)")


@dataclass(frozen=True)
class Files:
    encoding: str | None = option(str, "NAME", "of the files (default: UTF-8, UTF-16 or Windows-1252)")


@dataclass(frozen=True)
class Columns(Files):
    """How to read a user's table. A column is given by its name, or by its number from 1."""

    text: list[str] | None = option(
        Many(str), "COL", "the text's column, or a pair's two (default: the obvious)"
    )
    label: str | None = option(str, "COL", "the label's column (default: the obvious one)")
    choices: list[str] | None = option(Many(str), "COL", "the answers' columns, for multiple choice")
    header: str | None = option(yes_or_no, "yes|no", "whether the file has a header (default: find out)")


@dataclass(frozen=True)
class Training(Execution, Files):
    seed: int = option(whole(0), "N", "seed of the initial weights, the data order and dropout", 0)
    dropout: float = option(real(lambda x: 0 <= x < 1, "at least 0 and under 1"), "P", "dropout rate", 0.1)


LARGEST_BATCH = 2**16
TASK = one_of(*TASKS)
GPT1 = "openai-community/openai-gpt"
DATA_DIR = "where tasks are kept (default: $NPGPT_DATA, then your cache)"
IN_MEMORY = "<list>"  # stands in a run's settings for rows that were given as a Python list
POSITIVE = real(lambda x: x > 0, "a number above 0")
NOT_NEGATIVE = real(lambda x: x >= 0, "at least 0")


@dataclass(frozen=True)
class Pretraining(Training):
    data: list[str] | None = option(
        Many(path), "PATH", "text, JSON Lines or Parquet files, and folders (default: Python's docs)"
    )
    text: str | None = option(str, "FIELD", "where records keep their text (default: text or content)")
    plain: bool = option(bool, "", "read every file as plain text, even JSON Lines", False)
    preset: str = option(one_of(*PRESETS), "NAME", "tiny, small or gpt1", "tiny")
    init: str | None = option(folder_or_name, "MODEL", "go on from this folder or Hugging Face name")
    tokenizer: str | None = option(folder_or_name, "DIR", "use this tokenizer (default: learn one)")
    vocab_size: int | None = option(
        whole(8, LIMITS["vocab_size"]), "N", "size of the learned vocabulary (default: the preset's)"
    )
    byte_level: bool = option(
        bool, "", "learn GPT-2's kind of tokenizer, which keeps case and spacing", False
    )
    architecture: str | None = option(
        one_of("transformer", "lstm"), "NAME", "transformer, or the lstm baseline (default: transformer)"
    )
    units: int | None = option(whole(1), "N", "size of an LSTM's state (default: the preset's)")
    layers: int | None = option(whole(1), "N", "blocks (default: the preset's; 1 in an LSTM)")
    width: int | None = option(whole(1), "N", "size of a token's state (default: the preset's)")
    heads: int | None = option(whole(1), "N", "attention heads (default: the preset's)")
    context: int | None = option(whole(1), "N", "tokens in a span (default: the preset's)")
    batch_size: int | None = option(whole(1, LARGEST_BATCH), "N", "spans in a step (default: the preset's)")
    steps: int | None = option(whole(1), "N", "updates (default: the preset's)")
    epochs: float | None = option(POSITIVE, "N", "in place of --steps: so many times the corpus's tokens")
    lr: float | None = option(
        POSITIVE, "RATE", "peak learning rate (default: the preset's; less in a short run)"
    )
    warmup: int | None = option(whole(0), "N", "steps of warm-up (default: the preset's, up to half the run)")
    keep_every: int | None = option(
        whole(1), "N", "steps between kept snapshots of the weights (default: none)"
    )


@dataclass(frozen=True)
class Finetuning(Columns, Training):
    task: str | None = option(TASK, "NAME", ", ".join(TASKS))
    train: str | None = option(path, "FILE", "your own examples, in CSV, TSV or JSON Lines")
    dev: str | None = option(path, "FILE", "your own dev set (default: a tenth of --train)")
    similarity: bool = option(bool, "", "the order of a pair does not matter", False)
    regression: bool = option(bool, "", "the labels are scores, even if whole numbers", False)
    classes: bool = option(bool, "", "the labels name classes, even if they have fractions", False)
    model: str = option(folder_or_name, "MODEL", "a folder or Hugging Face name", GPT1)
    data_dir: str | None = option(path, "DIR", DATA_DIR)
    epochs: int = option(whole(1), "N", "passes over the training set; the best is kept", 3)
    batch_size: int = option(whole(1, LARGEST_BATCH), "N", "examples in a step", 32)
    lr: float | None = option(POSITIVE, "RATE", "peak learning rate (default: 6.25e-5; more below width 768)")
    warmup: int | None = option(whole(0), "N", "steps of warm-up (default: 0.2% of the run)")
    lm_weight: float = option(NOT_NEGATIVE, "W", "weight of the auxiliary loss", 0.5)
    max_train: int | None = option(whole(1), "N", "train on a seeded sample of this size (default: all)")
    max_dev: int | None = option(whole(1), "N", "evaluate on a seeded sample of this size (default: all)")
    transfer_layers: int | str | None = option(
        count_or_none, "K", "keep the embeddings and the first K blocks; none keeps nothing (default: all)"
    )


@dataclass(frozen=True)
class Inference(Columns, Machine):
    model: str | None = option(folder_or_name, "DIR", "the folder of a fine-tuning run")
    input: str | None = option(path, "FILE", "CSV, TSV or JSON Lines; to label, also plain lines of text")
    task: str | None = option(TASK, "NAME", "take the rows from this task")
    split: str = option(
        str, "NAME", "train, dev or test; for mnli also dev_mismatched, test_mismatched", "dev"
    )
    data_dir: str | None = option(path, "DIR", DATA_DIR)
    seed: int = option(whole(0), "N", "seed of any sample", 0)


@dataclass(frozen=True)
class Predicting(Inference):
    out: str | None = option(path, "FILE", "a .csv, .tsv or .jsonl file to write (default: print)")


@dataclass(frozen=True)
class Evaluation(Inference):
    model: str | None = option(folder_or_name, "MODEL", "a folder or Hugging Face name")
    zero_shot: bool = option(
        bool, "", "use the paper's rule for cola, sst2, race or dprd, and no head", False
    )
    data: list[str] | None = option(Many(path), "PATH", "measure the perplexity of these files and folders")
    max_examples: int | None = option(
        whole(1), "N", "a seeded sample's size; of --data, its first tokens (default: all)"
    )


@dataclass(frozen=True)
class Sampling:
    max_tokens: int = option(whole(0), "N", "most new tokens", 100)
    temperature: float = option(NOT_NEGATIVE, "T", "divides the logits; 0 takes the likeliest token", 1.0)
    top_k: int | None = option(whole(0), "K", "draw from the K likeliest tokens (default: all)")
    top_p: float | None = option(
        real(lambda x: 0 < x <= 1, "above 0 and at most 1"), "P", "draw from the fewest that add up to P"
    )
    stop: list[str] | None = option(Many(some_text), "TEXT", "end before any of these")
    seed: int = option(whole(0), "N", "seed of the draws", 0)


@dataclass(frozen=True)
class Generation(Machine, Sampling):
    model: str = option(folder_or_name, "MODEL", "a folder or Hugging Face name", GPT1)
    prompt: str = option(str, "TEXT", "the text to continue (default: none)", "")


@dataclass(frozen=True)
class Experiment(Machine):
    model: str | None = option(folder_or_name, "MODEL", f"a folder or Hugging Face name (default: {GPT1})")
    lstm: str | None = option(path, "DIR", "a pre-trained LSTM, for ablations and zero-shot")
    preset: str | None = option(
        one_of(*PRESETS), "NAME", "pre-train the models that are not given, at this size"
    )
    data: list[str] | None = option(Many(path), "PATH", "the text to pre-train on (default: Python's docs)")
    steps: int | None = option(whole(1), "N", "updates of pre-training (default: the preset's)")
    transfer_layers: list[int] | None = option(
        Many(whole(0)), "K", "for layers: the counts to try (default: all)"
    )
    tasks: list[str] | None = option(Many(TASK), "NAME", "the tasks to run (default: the paper's)")
    seeds: list[int] | None = option(Many(whole(0)), "N", "one run for each (default: 0)")
    out: str = option(
        path, "DIR", "for the runs and the tables; what is finished there is kept", "runs/results"
    )
    data_dir: str | None = option(path, "DIR", DATA_DIR)
    epochs: int = option(whole(1), "N", "passes over each training set", 3)
    lr: float | None = option(POSITIVE, "RATE", "peak learning rate (default: that of finetune)")
    max_train: int | None = option(whole(1), "N", "train on seeded samples of this size (default: all)")
    max_dev: int | None = option(whole(1), "N", "evaluate on seeded samples of this size (default: all)")
    micro_batch: int | None = option(whole(1), "N", "examples in memory at once (default: what fits)")


@dataclass(frozen=True)
class Selfcheck(Machine):
    seed: int = option(whole(0), "N", "seed of the short training run", 0)


@dataclass(frozen=True)
class Benchmark(Machine):
    shape: str = option(
        one_of("small", "gpt1", "paper"),
        "NAME",
        "small (16 x 256 tokens), gpt1 (4 x 512) or paper (64 x 512)",
        "small",
    )
    steps: int = option(whole(1), "N", "steps to take the median of, after one to warm up", 5)
    context: int | None = option(whole(1), "N", "another context, at the shape's tokens a step")
    by_op: bool = option(bool, "", "then time as many steps again, op by op", False)
    micro_batch: int | None = option(whole(1), "N", "spans in memory at once (default: what fits)")
    seed: int = option(whole(0), "N", "seed of the weights and the tokens", 0)


def settings_of(kind: type[Machine], settings: Machine) -> dict[str, Any]:
    """Those of `settings` that a more general `kind` has."""
    return {setting.name: getattr(settings, setting.name) for setting in fields(kind)}


def parse(kind: type[Machine | Sampling], given: Mapping[str, Any]) -> dict[str, Any]:
    """Check and convert the settings that were given. None means not given."""
    parsers = {setting.name: setting.metadata["parse"] for setting in fields(kind)}
    parsed = {}
    for name, value in given.items():
        if name not in parsers:
            raise UserError(f"There is no setting {name!r}. The settings are {', '.join(parsers)}.")
        if value is not None:
            try:
                parsed[name] = parsers[name](value)
            except ValueError as error:
                raise UserError(f"{flag(name)} must be {error}, not {value!r}.") from None
    return parsed
