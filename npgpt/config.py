"""The dimensions of a model."""

import math
from dataclasses import dataclass

from npgpt.errors import UserError

LIMITS = {
    "vocab_size": 2**24,
    "context": 2**20,
    "layers": 2**10,
    "width": 2**20,
    "heads": 2**10,
    "feed_forward": 2**22,
}


@dataclass(frozen=True)
class Config:
    """The defaults are the paper's (§4.1)."""

    vocab_size: int = 40478
    context: int = 512
    layers: int = 12
    width: int = 768
    heads: int = 12
    feed_forward: int = 3072
    dropout: float = 0.1
    epsilon: float = 1e-5  # LayerNorm's
    norm_first: bool = False  # GPT-2's order: the residual stream passes the norms by
    architecture: str = "transformer"  # or "lstm", which has `feed_forward` units and no heads

    def __post_init__(self) -> None:
        for name, most in LIMITS.items():
            size = getattr(self, name)
            if not isinstance(size, int) or not 1 <= size <= most:
                raise UserError(
                    f"The model's {name} must be a whole number from 1 to {most:,}, not {size!r}."
                )
        if not 0 <= self.epsilon < math.inf:
            raise UserError(f"The norm's epsilon must be a number from 0, not {self.epsilon}.")
        if self.width % self.heads:
            raise UserError(f"The width, {self.width}, must be a multiple of the heads, {self.heads}.")

    def weights_used(self, output_layer: bool = True) -> int:
        """The weights that multiply a token. Each costs two FLOP forward, and four more backward."""
        width, hidden = self.width, self.feed_forward
        lstm, transformer = hidden * (4 * hidden + 5 * width), width * (4 * width + 2 * hidden)
        block = lstm if self.architecture == "lstm" else transformer
        return self.layers * block + output_layer * width * self.vocab_size
