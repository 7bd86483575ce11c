"""One update, for any objective."""

from collections.abc import Callable
from dataclasses import dataclass

from npgpt.batch import Array
from npgpt.optim import Adam

# Given some members of the batch, by number, an objective adds their share of the gradient to the
# parameters' buffers and returns their share of the loss.
Objective = Callable[[range], Array]


@dataclass(frozen=True)
class Recipe:
    steps: int
    batch_size: int
    rate: float  # at its peak
    warmup: int  # steps
    seed: int
    micro_batch: int  # members that are in memory at once; changes the result only by rounding


@dataclass(frozen=True)
class Step:
    """What one update did. The loss and the norm stay on the device until someone asks for them."""

    number: int  # from 1
    tokens: int
    rate: float
    loss: Array
    norm: Array


def micro_batches(members: range, most: int) -> list[range]:
    """Split the members into the fewest even parts of at most `most`."""
    size, parts = len(members), -(-len(members) // most)
    return [members[size * part // parts : size * (part + 1) // parts] for part in range(parts)]


def train_step(
    optimizer: Adam, objective: Objective, size: int, micro_batch: int, tokens: int, rate: float
) -> Step:
    """Gather the gradient of a batch of `size`, over micro-batches and ranks, and apply it."""
    backend = optimizer.params.backend
    loss = backend.ops.xp.zeros((), backend.dtype)
    for members in micro_batches(backend.ranks.share(size), micro_batch):
        loss += objective(members)
    backend.ranks.add_up(optimizer.params.grads)
    backend.ranks.add_up(loss)
    norm = optimizer.update(rate)
    return Step(optimizer.steps, tokens, rate, loss, norm)
