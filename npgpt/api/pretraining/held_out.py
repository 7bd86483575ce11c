"""Measuring the held-out loss during pre-training, showing a sample, and keeping the best weights."""

import math
from dataclasses import dataclass

from npgpt.api.generation import Continuations
from npgpt.batch import Array
from npgpt.errors import UserError
from npgpt.model import Transformer
from npgpt.runs.monitor import Monitor
from npgpt.settings.generation import Sampling
from npgpt.settings.pretraining import Pretraining
from npgpt.terminal.console import QUIET, say
from npgpt.text.tokenizer import Tokenizer
from npgpt.training.pretraining import held_out_loss

SAMPLING = Sampling(max_tokens=20, temperature=0.7)
PROMPT_WORDS = 3
TRAINED_PER_MEASURED = 8  # tokens, at the least
LONGEST_INTERVAL = 2000  # steps


def steps_between_measurements(settings: Pretraining, steps: int, step_tokens: int, held_out: Array) -> int:
    """A tenth of the run, unless measuring so often would take a large share of its time."""
    if settings.eval_every:
        return settings.eval_every
    affordable = math.ceil(TRAINED_PER_MEASURED * held_out.size / step_tokens)
    return min(max(math.ceil(steps / 10), affordable), LONGEST_INTERVAL)


@dataclass
class HeldOut:
    monitor: Monitor
    network: Transformer
    tokenizer: Tokenizer
    spans: Array

    def measure(self) -> dict[str, float]:
        backend = self.network.backend
        size = backend.ranks.size * max(1, backend.inference_tokens // self.spans.shape[1])
        batches = [self.spans[start : start + size] for start in range(0, len(self.spans), size)]
        total = 0.0
        for spans in self.monitor.watch(batches):
            total += len(spans) * held_out_loss(self.network, spans)
        return {"valid_loss": total / len(self.spans)}

    def before_training(self) -> None:
        say(f"Before training: held-out loss {self.monitor.measure_initial_loss(self.measure):.3f}")

    def after(self, step: int) -> None:
        monitor, best = self.monitor, self.monitor.progress.best
        loss = monitor.evaluate(self.measure)["valid_loss"]
        if best is None or loss < best["valid_loss"]:
            monitor.keep_as_best({"valid_loss": loss}, {"best_step": step})
        if monitor.run.ranks.leads and not QUIET.get():  # otherwise nobody would see the sample
            with monitor.timing("other_seconds"):
                say(f"Step {step:,}: held-out loss {loss:.3f}  {self.sample()}")

    def sample(self) -> str:
        """A few held-out words, and the model's continuation of them."""
        words = self.tokenizer.decode(self.spans[0][:32]).split()[1:]  # the first may be a word's end
        prompt = " ".join(words[:PROMPT_WORDS])
        try:
            (text,) = Continuations(self.network, self.tokenizer, [prompt], SAMPLING).texts()
        except UserError:  # a user's own network can be trained without being able to generate
            return ""
        return repr(f"[{prompt}]{self.tokenizer.GAP}{text}")
