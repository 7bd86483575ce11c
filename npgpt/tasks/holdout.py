"""Holding out a dev set whose examples the model does not train on."""

import hashlib
import html
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from npgpt.errors import UserError
from npgpt.settings.finetuning import Finetuning
from npgpt.tasks.problem import Item, Problem, Row
from npgpt.terminal.console import say, warn
from npgpt.transforms import Tokenizer, Transformation

DEV_SHARE, MOST_DEV = 0.1, 5000
FEW_EXAMPLES = 30  # for a dev set
SPACES_AND_QUOTES = re.compile(r"""[\s\u200b\ufeff"'`´\u0301‘’‚‛“”„‟«»‹›]+""")
DASHES = str.maketrans("‐–—―", "----")

Group = list[int]  # the indices of an example's copies


@dataclass
class Start:
    """What is known of the model that a run starts from, as far as it bears on the run's data."""

    problem: Problem | None = None  # of a head that the run may keep
    trained: Collection[str] | None = ()  # the keys of its training examples; None if they were not recorded
    held_out: Collection[str] = ()  # the keys of its dev examples
    tokenizer: Tokenizer | None = None
    context: int = 0
    known_keys: dict[tuple[str, ...], list[str]] = field(default_factory=dict)

    def for_labels(self, problem: Problem | None, tokenizer: Tokenizer, context: int) -> "Start":
        """With what a classifier's rows need too: texts that become the same tokens are copies."""
        return replace(self, problem=problem, tokenizer=tokenizer, context=context, known_keys={})

    def keys(self, rows: Iterable[Row], problem: Problem) -> list[list[str]]:
        """Each row's keys: a hash of its plain texts, and one of its tokens. Copies share at least one."""
        transform = Transformation(self.tokenizer, self.context, problem.kind) if self.tokenizer else None
        texts = [row.texts for row in rows]
        for each in set(texts) - self.known_keys.keys():
            forms: list[object] = [plain_texts(each, problem)]
            if transform:
                forms.append(sorted(ids.tolist() for ids in transform(each)))
            self.known_keys[each] = [hashlib.sha256(ascii(form).encode()).hexdigest()[:16] for form in forms]
        return [self.known_keys[each] for each in texts]

    def all_keys(self, rows: Iterable[Row], problem: Problem) -> set[str]:
        return {key for keys in self.keys(rows, problem) for key in keys}

    def trained_on(self, rows: Sequence[Row], problem: Problem, more: Iterable[Row] = ()) -> set[int]:
        """The indices of the rows that the model has trained on, or that are copies of `more`."""
        return self.among(rows, problem, self.all_keys(more, problem).union(self.trained or ()))

    def among(self, rows: Sequence[Row], problem: Problem, keys: set[str]) -> set[int]:
        """The indices of the rows that have one of these keys."""
        return {index for index, own in enumerate(self.keys(rows, problem)) if not keys.isdisjoint(own)}


@dataclass
class Quota:
    """How many of some groups are to be held out."""

    groups: list[Group]
    due: float  # before rounding
    count: int

    def chosen(self) -> list[Group]:
        """Evenly spaced, so that scores come from their whole range."""
        return [self.groups[(2 * n + 1) * len(self.groups) // (2 * self.count)] for n in range(self.count)]


def plain_texts(texts: Sequence[str], problem: Problem) -> tuple[str, ...]:
    """The texts without case, spacing and quotes, and sorted where their order does not matter."""
    texts = [unicodedata.normalize("NFKC", html.unescape(text)).casefold() for text in texts]
    texts = [SPACES_AND_QUOTES.sub("", text).translate(DASHES) for text in texts]
    if problem.kind == "similarity":
        return tuple(sorted(texts))
    document_and_question, answers = texts[:2], texts[2:]  # only multiple choice has more than two
    return *document_and_question, *sorted(answers)


def group_copies(keys: Sequence[Sequence[str]]) -> list[Group]:
    """The indices of the rows, in groups that shared keys link together, by union-find."""
    links = list(range(len(keys)))
    first_with: dict[str, int] = {}

    def root(index: int) -> int:
        while links[index] != index:
            links[index] = links[links[index]]
            index = links[index]
        return index

    for index, own in enumerate(keys):
        for key in own:
            links[root(index)] = root(first_with.setdefault(key, index))
    groups = defaultdict(list)
    for index in range(len(keys)):
        groups[root(index)].append(index)
    return list(groups.values())


def barred_rows(rows: Sequence[Row], problem: Problem, start: Start) -> set[int]:
    """The rows that cannot be held out, since the starting model has trained on them."""
    if start.trained is None:
        warn(
            "the model's folder does not record what it trained on. "
            "If this data has any of that, the dev scores are too high: give a --dev file."
        )
    barred = start.trained_on(rows, problem)
    if len(barred) == len(rows):
        raise UserError("The model has trained on every row, so none can be held out. Give more, or --dev.")
    if barred:
        say(f"The model has trained on {len(barred):,} of the rows before, so they are not held out.")
    return barred


def choose_dev_rows(
    rows: list[Row],
    problem: Problem,
    start: Start,
    settings: Finetuning,
    by_class: bool,
    most: int = MOST_DEV,
) -> tuple[set[int], list[Group]]:
    """The indices of the rows to hold out, and the groups of copies, none of which they split."""
    if settings.split_copies:
        groups = [[index] for index in range(len(rows))]
    else:
        groups = group_copies(start.keys(rows, problem))
    barred = barred_rows(rows, problem, start)
    held_before = start.among(rows, problem, set(start.held_out))
    share = min(DEV_SHARE, most / len(rows))
    least = 1 if by_class else 2  # a correlation needs two

    quotas = []
    for members in stratify(rows, groups, by_class, settings.seed).values():
        quotas += quotas_of(members, share, least, barred, held_before)
    if not settings.uncapped_dev:  # rounding up many small classes can pass `most`
        excess = max(0, sum(quota.count for quota in quotas) - most)
        for quota in sorted(quotas, key=lambda quota: quota.due - quota.count)[:excess]:
            quota.count -= 1
    held = {index for quota in quotas for group in quota.chosen() for index in group}
    if barred and 0 < len(held) < min(FEW_EXAMPLES, share * len(rows) / 2):
        warn(
            f"the model has trained on most of the rows, so only {len(held)} are held out, "
            "and their scores are largely chance. Give a --dev file."
        )
    return held, groups


def quotas_of(
    members: list[Group], share: float, least: int, barred: set[int], held_before: set[int]
) -> list[Quota]:
    """A class's dev rows are a share of its new rows, and a share of its old ones from an earlier dev set."""
    # An example with so many copies that it would be most of its class's dev rows stays in training.
    largest = max(share * sum(map(len, members)), 2 * min(map(len, members)))
    small = [group for group in members if len(group) <= largest]
    untrained = [group for group in small if barred.isdisjoint(group)]
    old = [group for group in untrained if not held_before.isdisjoint(group)]
    new = [group for group in untrained if held_before.isdisjoint(group)]

    most = len(members) - 1  # one is left to train on
    old_due, new_due = share * (len(small) - len(new)), share * len(new)
    old_count = min(max(least, round(old_due)), len(old), most)
    new_count = min(max(least - old_count, round(new_due)), len(new), most - old_count)
    return [Quota(old, old_due, old_count), Quota(new, new_due, new_count)]


def stratify(rows: list[Row], groups: list[Group], by_class: bool, seed: int) -> dict[str, list[Group]]:
    """Each class's groups in a random order, or for scores, all the groups in order of score."""
    class_sizes = Counter(row.label for row in rows)
    # Copies may have different labels. Their group goes with the rarest.
    labels = [min((rows[index].label for index in group), key=class_sizes.__getitem__) for group in groups]
    order = np.random.default_rng(seed).permutation(len(groups)).tolist()
    if not by_class:
        order.sort(key=lambda number: float(labels[number]))
        return {"": [groups[number] for number in order]}
    strata = defaultdict(list)
    for number in order:
        strata[labels[number]].append(groups[number])
    return strata


def divide(rows: list[Item], held: set[int]) -> tuple[list[Item], list[Item]]:
    """The training rows and the dev rows, each in their first order."""
    train = [row for index, row in enumerate(rows) if index not in held]
    return train, [rows[index] for index in sorted(held)]
