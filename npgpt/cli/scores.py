"""A model's scores on a labelled set, as `finetune` and `evaluate` print them."""

from collections.abc import Mapping
from typing import Any

MOST_CLASSES = 20  # the JSON has them all


def score_lines(metrics: Mapping[str, float], result: Mapping[str, Any]) -> list[str]:
    """Each metric beside the result's baseline and the paper's figure, and then each class's scores."""
    classes, lines = result.get("classes", {}), []
    labels = list(result.get("labels", classes))
    for name, value in metrics.items():
        beside = []
        if name == "f1" and len(labels) > 2 and value == metrics.get("macro_f1"):
            continue
        if name == "f1" and len(labels) == 2:
            beside.append(f"of {labels[1]!r}")
        if name in result.get("baseline", {}):
            beside.append(f"{'majority' if labels else 'constant'} baseline {result['baseline'][name]:.4f}")
        if name in result.get("paper", {}):
            beside.append(f"the paper {result['paper'][name]:.3f}, on the test set and from its own weights")
        lines.append(f"  {name} {value:.4f}" + (f"  ({'; '.join(beside)})" if beside else ""))
    return lines + class_table(classes)


def class_table(classes: Mapping[str, Mapping[str, float]]) -> list[str]:
    """Of many classes, those with the lowest F1."""
    if not classes:
        return []
    shown, lines = list(classes), ["  precision  recall      F1  examples  class"]
    if len(shown) > MOST_CLASSES:
        shown = sorted(shown, key=lambda label: (not classes[label]["examples"], classes[label]["f1"]))
    for label in shown[:MOST_CLASSES]:
        of = classes[label]
        lines.append(
            f"  {of['precision']:9.3f} {of['recall']:7.3f} {of['f1']:7.3f} {of['examples']:9,}  {label!r}"
        )
    if len(shown) > MOST_CLASSES:
        lines.append(
            f"  These are the {MOST_CLASSES} weakest of {len(shown):,} classes. --json gives them all."
        )
    return lines
