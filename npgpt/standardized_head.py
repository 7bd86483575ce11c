"""A task head for GPT-2's states, which are mostly a constant in a few huge dimensions.

A random head and its dropout turn that constant into noise, which a short run never recovers from.
"""

from npgpt.batch import Array
from npgpt.config import Config
from npgpt.heads import TaskHead
from npgpt.layers import Backward
from npgpt.params import Params

# Most dimensions spread by about a quarter, and have to be magnified: otherwise the task's gradient is
# lost beside the auxiliary loss's. This limit is for those that hardly vary at all.
LEAST_SPREAD = 0.1


class StandardizedHead(TaskHead):
    """The head reads (h - mean) / spread, for constants that are measured before training."""

    def __init__(
        self, params: Params, config: Config, outputs: int, multiple_choice: bool, summed: int
    ) -> None:
        super().__init__(params, config, outputs, multiple_choice)
        self.params, self.summed = params, summed  # how many states the head adds together
        self.mean = params.vector("head.mean", config.width)
        self.spread = params.vector("head.spread", config.width, fill=1.0)
        self.mean.frozen = self.spread.frozen = self.mean.temporary = self.spread.temporary = True
        params.merges.append(self.merge)

    def __call__(self, states: Array, keys: Array | None = None) -> tuple[Array, Backward]:
        mean, spread = self.mean.master, self.spread.master
        scores, head_backward = super().__call__((states.astype(mean.dtype) - mean) / spread, keys)
        return scores, lambda dscores: (head_backward(dscores) / spread).astype(states.dtype)

    def measure(self, states: Array) -> None:
        """From some (N, D) states on the host."""
        self.params.assign("head.mean", states.mean(axis=0))
        self.params.assign("head.spread", states.std(axis=0).clip(LEAST_SPREAD, None))

    def merge(self, tensors: dict[str, Array]) -> None:
        """A saved head is an ordinary one."""
        tensors["head.weight"] = tensors["head.weight"] / tensors["head.spread"][:, None]
        tensors["head.bias"] = (
            tensors["head.bias"] - self.summed * tensors["head.mean"] @ tensors["head.weight"]
        )
