"""Holding out a dev set whose examples the model does not train on."""

import html
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence

import numpy as np

from npgpt.tasks.problem import Problem, Row

DEV_SHARE, MOST_DEV = 0.1, 5000
SPACES_AND_QUOTES = re.compile(r"""[\s\u200b\ufeff"'`´\u0301‘’‚‛“”„‟«»‹›]+""")
DASHES = str.maketrans("‐–—―", "----")


def example_key(row: Row, problem: Problem) -> tuple[str, ...]:
    """Copies of an example have one key: they differ only in what a tokenizer or the head may ignore."""
    texts = [unicodedata.normalize("NFKC", html.unescape(text)).casefold() for text in row.texts]
    texts = [SPACES_AND_QUOTES.sub("", text).translate(DASHES) for text in texts]
    ordered = {"similarity": 0, "choice": 2}.get(problem.kind, len(texts))
    return *texts[:ordered], *sorted(texts[ordered:])


def group_copies(rows: Sequence[Row], problem: Problem) -> list[list[int]]:
    groups = defaultdict(list)
    for index, row in enumerate(rows):
        groups[example_key(row, problem)].append(index)
    return list(groups.values())


def count_overlap(rows: Iterable[Row], training: Iterable[Row], problem: Problem) -> int:
    seen = {example_key(row, problem) for row in training}
    return sum(example_key(row, problem) in seen for row in rows)


def hold_out(
    rows: list[Row], groups: list[list[int]], by_class: bool, seed: int, legacy: bool, most: int | None = None
) -> set[int]:
    """The indices of a stratified share of the groups. Each class keeps one; scores go by their rank."""
    sizes = Counter(row.label for row in rows)
    labels = [min((rows[index].label for index in group), key=sizes.__getitem__) for group in groups]
    order = np.random.default_rng(seed).permutation(len(groups)).tolist()
    strata = defaultdict(list)
    for number in order if by_class else sorted(order, key=lambda number: float(labels[number])):
        strata[labels[number] if by_class else ""].append(groups[number])

    most = most or MOST_DEV
    share, counts = min(DEV_SHARE, most / len(rows)), {}
    for label, members in strata.items():
        # An example with so many copies that it would be most of its class's dev rows stays in training.
        largest = max(share * sum(map(len, members)), 2 * min(map(len, members)))
        spare = len(members) - 1
        members[:] = [group for group in members if len(group) <= largest]
        counts[label] = min(spare, len(members), max(1 if by_class else 2, round(share * len(members))))
    excess = 0 if legacy else max(0, sum(counts.values()) - most)  # from rounding up many small classes
    for label in sorted(counts, key=lambda label: share * len(strata[label]) - counts[label])[:excess]:
        counts[label] -= 1

    held = set()
    for members, count in zip(strata.values(), counts.values(), strict=True):
        for n in range(count):
            held.update(members[(2 * n + 1) * len(members) // (2 * count)])
    return held
