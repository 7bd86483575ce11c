"""What an experiment will cost, estimated before it starts."""

from collections.abc import Iterable, Sequence
from functools import cache

from npgpt.api.sizes import work_out_sizes
from npgpt.console import say
from npgpt.errors import UserError
from npgpt.experiments.jobs import Base, Job
from npgpt.settings import Experiment, Pretraining
from npgpt.tasks.download import find_task
from npgpt.tasks.readers import read_split
from npgpt.tasks.table import TASKS

CHARACTERS_PER_TOKEN = 4
RATES = {
    "numpy": (1e11, "100 GFLOP/s, as on two CPU cores"),
    "cupy": (2e14, "200 TFLOP/s, as on a large GPU"),
}


@cache
def split_size(name: str, split: str, data_dir: str | None) -> tuple[int, float]:
    """The number of rows, and about how many tokens their texts have on average."""
    task = TASKS[name]
    rows = read_split(task, find_task(task, data_dir), split)
    return len(rows), sum(len(text) for row in rows for text in row.texts) / CHARACTERS_PER_TOKEN / len(rows)


def tokens_in(task: str, split: str, most: int | None, settings: Experiment) -> float:
    rows, tokens = split_size(task, split, settings.data_dir)
    return min(rows, most or rows) * (tokens + 2)


def finetuning_flop(job: Job, settings: Experiment) -> float:
    task, config = TASKS[job.task], job.base.config
    sequences = {"similarity": 2, "choice": len(task.labels)}.get(task.kind, 1)
    train = 6 * config.weights_used(job.changes.get("lm_weight") != 0)
    train_flop = train * tokens_in(job.task, "train", settings.max_train, settings)
    dev_flop = 2 * config.weights_used(False) * tokens_in(job.task, "dev", settings.max_dev, settings)
    return settings.epochs * sequences * (train_flop + dev_flop)


def pretraining_flop(base: Base) -> float:
    assert base.settings is not None
    sizes = work_out_sizes(Pretraining(**base.settings), None)
    return 6 * base.config.weights_used() * sizes["steps"] * sizes["batch_size"] * sizes["context"]


def state_cost(settings: Experiment, bases: Iterable[Base], runs: int, left: Sequence[float]) -> None:
    """`left` has the FLOP of each of the `runs` that is not finished."""
    pretraining = [pretraining_flop(base) for base in bases if not base.finished]
    flop, (rate, like) = sum(pretraining) + sum(left), RATES[settings.backend]
    minutes = flop / rate / 60
    unit, size = ("days", 1440) if minutes > 2880 else ("hours", 60) if minutes > 120 else ("minutes", 1)
    say(
        f"To do in {settings.out}: {len(left):,} of {runs:,} runs, and {len(pretraining)} of pre-training. "
        f"That is roughly {flop:.1e} FLOP, or {minutes / size:,.1f} {unit} at {like}."
    )


def prepare(settings: Experiment, jobs: Sequence[Job]) -> None:
    """State the cost, and pre-train whatever the jobs start from."""
    bases, left = {job.base.model: job.base for job in jobs}.values(), []
    for job in jobs:
        job.check(settings)
    for job in (job for job in jobs if not job.finished):
        try:
            left.append(finetuning_flop(job, settings))
        except UserError as error:  # the runs before it can still be done
            say(f"The estimate leaves out {job.folder.name}: {error}")
            left.append(0)
    state_cost(settings, bases, len(jobs), left)
    for base in bases:
        base.run()
