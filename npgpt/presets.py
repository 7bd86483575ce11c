"""The model sizes, and how the paper's recipe is scaled down to the small ones."""

from typing import Any

PRESETS: dict[str, dict[str, Any]] = {
    "tiny": {
        "layers": 2,
        "width": 128,
        "heads": 2,
        "context": 128,
        "batch_size": 16,
        "steps": 700,
        "lr": 3e-3,
    },
    "small": {
        "layers": 4,
        "width": 256,
        "heads": 4,
        "context": 256,
        "batch_size": 16,
        "steps": 3000,
        "lr": 1e-3,
    },
    # 100 epochs of a billion tokens.
    "gpt1": {
        "layers": 12,
        "width": 768,
        "heads": 12,
        "context": 512,
        "batch_size": 64,
        "steps": 3_000_000,
        "lr": 2.5e-4,
    },
}
VOCABULARIES = {"tiny": {"vocab_size": 2048}, "small": {"vocab_size": 8192}, "gpt1": {"merges": 40_000}}

PRETRAINING_RATE, FINETUNING_RATE = 2.5e-4, 6.25e-5  # the paper's, at its width of 768


def rate_for_width(paper_rate: float, width: int) -> float:
    """Adam moves a layer's output in proportion to its width, so a narrower model takes a higher rate."""
    return paper_rate * max(1, 768 / width)


def pretraining_warmup(steps: int) -> int:
    """The paper's 2,000 updates, or a tenth of a shorter run."""
    return min(2000, steps // 10)


def finetuning_warmup(steps: int) -> int:
    return round(0.002 * steps)
