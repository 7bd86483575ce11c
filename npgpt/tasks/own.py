"""The user's own data: from a table to a problem and its rows."""

from collections.abc import Callable, Sequence
from typing import Any

from npgpt.errors import UserError
from npgpt.settings.data import Columns
from npgpt.settings.finetuning import Finetuning
from npgpt.tables.items import DEV_SPLITS
from npgpt.tables.reader import rereadable
from npgpt.tasks.holdout import FEW_EXAMPLES, Start, choose_dev_rows, divide
from npgpt.tasks.layout import open_for
from npgpt.tasks.own_labels import settle_labels, spelled
from npgpt.tasks.own_tables import open_later, placed_rows, read_training_tables
from npgpt.tasks.problem import Dataset, Problem, Row
from npgpt.terminal.console import say, warn


def read_own(
    train: Any,
    dev: Any,
    settings: Finetuning,
    find_start: Callable[[], Start] = Start,
    old: Problem | None = None,
) -> Dataset:
    """`train` is a table or a list of paths. `find_start` may download a model, so it is called late.

    `old` is the problem of a model that was trained on a user's table, and is being updated.
    """
    problem, parts = read_training_tables(train, settings, old)
    with rereadable(dev) as source:
        dev_part = [] if dev is None else placed_rows(*open_later(source, problem, settings, DEV_SPLITS))
    start = find_start()
    problem, rows = settle_labels(problem, parts, start, settings)
    if dev is None:
        rows, dev_rows = split_off_dev(rows, problem, settings, parts[0][0].table.name, start)
    else:
        dev_rows = spelled(dev_part, problem, keep_unseen=True)
        if overlap := len(start.trained_on(dev_rows, problem, rows)):
            where = "the training set too, or in an earlier one" if start.trained else "the training set too"
            warn(f"{overlap:,} of the {len(dev_rows):,} dev examples are in {where}.")
    return Dataset(problem.name, problem, rows, {"": dev_rows})


def split_off_dev(
    rows: list[Row], problem: Problem, settings: Finetuning, source: str, start: Start
) -> tuple[list[Row], list[Row]]:
    held, groups = choose_dev_rows(rows, problem, start, settings, bool(problem.labels))
    if not held:
        raise UserError(
            f"{source} has too few different rows to hold any out. Rows count as one if they are alike "
            "as far as the model's context reaches. Give more, or a --dev file."
        )
    say(f"No --dev was given, so {len(held):,} rows are held out, with the labels in proportion.")
    if len(groups) < len(rows):
        say(f"        {len(rows) - len(groups):,} rows repeat another's text, and stay on its side.")
    different = sum(group[0] in held for group in groups)
    if different < min(FEW_EXAMPLES, len(held) / 2):
        warn(
            f"the {len(held):,} dev rows are copies of only {different} examples, "
            "so their scores are largely chance. Give more examples, or a --dev file."
        )
    return divide(rows, held)


def read_labelled(source: Any, problem: Problem, given: Columns, splits: Sequence[str] = ()) -> list[Row]:
    """Rows to score a model on. One whose label the model has never seen is kept."""
    with rereadable(source) as path:
        placed = placed_rows(*open_for(path, problem, given, labelled=True, splits=splits))
    return spelled(placed, problem, keep_unseen=True)
