"""Fine-tuning."""

from dataclasses import dataclass

from npgpt.settings.data import DATA_DIR, TASK, TASK_NAMES, OwnData
from npgpt.settings.options import (
    COUNT,
    GPT1,
    MODEL,
    NOT_NEGATIVE,
    NUMBER,
    NUMBER_OR_NONE,
    PATH,
    POSITIVE,
    SWITCH,
    one_of,
    option,
    stored_switch,
    whole,
)
from npgpt.settings.training import BATCH_SIZE, MOST_EPOCHS, Training

METRIC = one_of("accuracy", "balanced_accuracy", "f1", "macro_f1", "matthews", "pearson", "spearman", "loss")
SPECIAL_START = one_of("line-break", "mean", "noise")


@dataclass(frozen=True)
class Finetuning(OwnData, Training):
    task: str | None = option(TASK, ", ".join(TASK_NAMES))
    model: str = option(MODEL, "a folder or Hugging Face name", GPT1)
    data_dir: str | None = option(PATH, DATA_DIR)
    epochs: int | None = option(
        whole(1, MOST_EPOCHS),
        "passes over the training set, of which the best is kept (default: 3; for answers, 1 to 10)",
    )
    batch_size: int | None = option(BATCH_SIZE, "examples in a step (default: 32; for answers, 8 to 32)")
    lr: float | None = option(
        POSITIVE, "peak learning rate (default: 6.25e-5; higher for a narrower model, LoRA or answers)"
    )
    warmup: int | None = option(NUMBER, "steps of warm-up (default: 0.2% of the run; 5% for answers)")
    lm_weight: float = option(NOT_NEGATIVE, "weight of the auxiliary language-modelling loss", 0.5)
    metric: str | None = option(
        METRIC,
        f"the metric that picks the best epoch: {METRIC.description} (default: the task's, or macro_f1)",
    )
    class_weights: str | None = option(one_of("balanced"), "balanced weighs each class equally in the loss")
    max_train: int | None = option(COUNT, "train on a seeded sample of this size (default: all)")
    max_dev: int | None = option(COUNT, "evaluate on a seeded sample of this size (default: all)")
    transfer_layers: int | str | None = option(
        NUMBER_OR_NONE, "keep the embeddings and the first N blocks; none keeps nothing (default: all)"
    )
    special_tokens: str | None = option(
        SPECIAL_START,
        "what the special tokens' embeddings start as: line-break, mean, or the paper's noise "
        "(default: line-break; mean for GPT-2, unless its embeddings are frozen)",
    )
    new_head: bool = option(SWITCH, "start a new head, even if the model is fine-tuned already", False)
    plain_head: bool = stored_switch()  # GPT-2 gets the paper's head too, not a standardized one
    uncapped_dev: bool = stored_switch()  # rounding each class's share may hold out more than 5,000 rows
    fixed_columns: bool = stored_switch()  # the run's columns hold in each of its tables, whatever its shape
