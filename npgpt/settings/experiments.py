"""The paper's experiments."""

from dataclasses import dataclass

from npgpt.settings.corpus import CORPUS
from npgpt.settings.data import DATA_DIR, TASK, OwnData
from npgpt.settings.finetuning import SPECIAL_START
from npgpt.settings.machine import Machine
from npgpt.settings.options import COUNT, GPT1, MODEL, NUMBER, PATH, POSITIVE, one_of, option
from npgpt.settings.presets import PRESETS


@dataclass(frozen=True)
class Experiment(OwnData, Machine):
    model: str | None = option(MODEL, f"a folder or Hugging Face name (default: {GPT1})")
    lstm: str | None = option(PATH, "a pre-trained LSTM, for ablations and zero-shot")
    preset: str | None = option(one_of(*PRESETS), "pre-train the models that are not given, at this size")
    data: list[str] | None = option(CORPUS, "the text to pre-train on (default: Python's docs)", many=True)
    steps: int | None = option(COUNT, "steps of pre-training (default: the preset's)")
    transfer_layers: list[int] | None = option(
        NUMBER, "for the layers experiment, the numbers of blocks to keep (default: each in turn)", many=True
    )
    tasks: list[str] | None = option(TASK, "the tasks to run (default: the paper's)", many=True)
    seeds: list[int] | None = option(NUMBER, "repeat each run with these seeds (default: 0)", many=True)
    out: str = option(
        PATH, "the folder for the runs and tables; finished runs are not repeated", "runs/results"
    )
    data_dir: str | None = option(PATH, DATA_DIR)
    epochs: int = option(COUNT, "passes over each training set", 3)
    lr: float | None = option(POSITIVE, "peak learning rate (default: that of finetune)")
    special_tokens: str | None = option(
        SPECIAL_START, "what the special tokens' embeddings start as (default: that of finetune)"
    )
    max_train: int | None = option(COUNT, "train on seeded samples of this size (default: all)")
    max_dev: int | None = option(COUNT, "evaluate on seeded samples of this size (default: all)")
    micro_batch: int | None = option(
        COUNT, "micro-batch size, for gradient accumulation (default: what fits)"
    )
