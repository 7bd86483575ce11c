"""Predicting and evaluating."""

from dataclasses import dataclass

from npgpt.settings.corpus import CORPUS
from npgpt.settings.data import ANSWER, COLUMN, DATA_DIR, TASK, Columns
from npgpt.settings.machine import Machine
from npgpt.settings.options import (
    COUNT,
    MODEL,
    NUMBER,
    PATH,
    SWITCH,
    TEXT,
    Values,
    absolute,
    option,
)

INPUT = Values("PATH", "a path", lambda path: path if path == "-" else absolute(path))


@dataclass(frozen=True)
class Inference(Columns, Machine):
    """The model and its input."""

    model: str | None = option(MODEL, "the folder of a fine-tuning run")
    input: str | None = option(
        INPUT, "a table, such as CSV or Excel; to label, also lines of text; - for stdin"
    )
    task: str | None = option(TASK, "take the rows from this task")
    split: str = option(TEXT, "train, dev or test; for mnli also dev_mismatched, test_mismatched", "dev")
    data_dir: str | None = option(PATH, DATA_DIR)
    seed: int = option(NUMBER, "seed of any sample", 0)


@dataclass(frozen=True)
class Predicting(Inference):
    out: str | None = option(PATH, "a .csv, .tsv or .jsonl file to write (default: print)")
    overwrite: bool = option(SWITCH, "replace --out if it exists", False)


@dataclass(frozen=True)
class Evaluation(Inference):
    model: str | None = option(MODEL, "a folder or Hugging Face name")
    answer: str | None = option(COLUMN, ANSWER)
    zero_shot: bool = option(SWITCH, "use the paper's rule for cola, sst2, race or dprd, and no head", False)
    data: list[str] | None = option(
        CORPUS, "measure the perplexity of this text, named as for pretrain", many=True
    )
    max_examples: int | None = option(
        COUNT, "a seeded sample's size; of --data, its first tokens (default: all)"
    )
