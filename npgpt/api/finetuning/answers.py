"""Fine-tuning on prompts and answers. The loop itself is in extensions/answering.py."""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from npgpt.api.answerer import Answerer
from npgpt.api.finetuning.objective import Inputs
from npgpt.api.generation import check_kv_cache
from npgpt.config import Config
from npgpt.extensions.answering import learn_answers, total_weight
from npgpt.extensions.conversations import Conversation
from npgpt.model import Transformer
from npgpt.optim import Adam
from npgpt.runs.model_files import ModelFolder
from npgpt.runs.monitor import Monitor
from npgpt.settings.finetuning import Finetuning
from npgpt.settings.options import with_defaults
from npgpt.settings.presets import lr_for_width
from npgpt.tasks.answers import Conversations
from npgpt.terminal.console import say, warn
from npgpt.training.step import Recipe, Step

# For up to this many examples: the batch size, and the peak learning rate at width 768.
RECIPES = {2000: (8, 1.5e-4), 20_000: (16, 3e-4), math.inf: (32, 3e-4)}
POST_NORM_LR = 1.5e-4  # the most for GPT-1's block, which is less stable
LORA_LR = 1e-3
WARMUP_SHARE = 0.05
MOST_EPOCHS = 10
SHOWN_ANSWERS = 3


class Answers:
    """The `Objective` of a language model whose loss is on the answers alone."""

    def __init__(
        self, network: Transformer, source: ModelFolder, data: Conversations, settings: Finetuning
    ) -> None:
        self.network = network
        self.data = data
        answerer = Answerer(network, source.tokenizer, data.answering)
        self.train, self.dev = answerer.examples(data.train, data.dev)
        self.inputs: list[Inputs] = [[[example.ids] for example in part] for part in (self.train, self.dev)]

        if source.problem:
            warn(f"the model's head, for {source.problem.summary}, is dropped: this run learns answers.")
        longest = max(int(example.weights.sum()) for example in self.train)
        if source.answering:
            longest = max(longest, source.answering.longest)
        self.problem = replace(data.answering, longest=longest)
        self.answerer = replace(answerer, answering=self.problem)

        self.title = data.answering.name
        self.summary = f"answers of {total_weight(self.train):,.0f} tokens in all"
        settings = replace(settings, answer=data.answering.answer)
        self.settings = with_recipe(settings, len(self.train), network.config)

    def prepare(self) -> None:
        """A user's network that cannot generate is refused now, and not after it has trained."""
        check_kv_cache(self.network)

    def before_training(self, monitor: Monitor) -> None:
        if monitor.progress.initial_loss is None:
            loss = monitor.measure_initial_loss(lambda: self.measure(monitor))
            say(f"Before training: dev loss {loss:.4f}")

    def updates(self, optimizer: Adam, recipe: Recipe) -> Iterator[Step]:
        return learn_answers(self.network, optimizer, self.train, recipe)

    def end_epoch(self, monitor: Monitor, epoch: int) -> None:
        loss = monitor.evaluate(lambda: self.measure(monitor))["valid_loss"]
        say(f"Epoch {epoch}: dev loss {loss:.4f}")
        best = monitor.progress.best
        if best is None or loss < best["loss"]:
            with monitor.evaluating():
                answers = self.some_answers()
            monitor.keep_as_best({"loss": loss}, {"best_epoch": epoch, "dev_loss": loss, "answers": answers})

    def measure(self, monitor: Monitor) -> dict[str, float]:
        return {"valid_loss": self.answerer.loss(self.dev, monitor.watch)}

    def some_answers(self) -> list[dict[str, str]]:
        """A few different dev prompts, each with the table's answer and the model's."""
        expected: dict[Conversation, str] = {}
        for turns in self.data.dev:
            first_answer = [turn.role for turn in turns].index("assistant")
            if first_answer > 0:
                expected.setdefault(tuple(turns[:first_answer]), turns[first_answer].text)
        spacing = max(1, len(expected) // SHOWN_ANSWERS)
        prompts = list(expected)[::spacing][:SHOWN_ANSWERS]
        answerer = self.answerer
        answers = answerer.prompted(answerer.transformation(), prompts, answerer.sampling({})).texts()
        return [
            {"prompt": prompt[-1].text, "expected": expected[prompt], "answer": answer}
            for prompt, answer in zip(prompts, answers, strict=True)
        ]

    def conclude(self, monitor: Monitor) -> dict[str, Any]:
        progress = monitor.progress
        assert progress.initial_loss is not None
        if progress.best_details["dev_loss"] > progress.initial_loss:
            warn("the dev loss was lower before training. Try a lower --lr, or more examples.")
        return {
            "task": self.title,
            "train_examples": len(self.data.train),
            "dev_examples": len(self.data.dev),
            "dev": progress.best,
            "initial_dev_loss": progress.initial_loss,
            **progress.best_details,
            "tokens_per_s": round(monitor.tokens_per_s),
        }


def with_recipe(settings: Finetuning, examples: int, config: Config) -> Finetuning:
    """Few examples need several epochs of small batches to make enough steps. Thousands need one."""
    batch_size, lr = next(recipe for most, recipe in RECIPES.items() if examples <= most)
    if settings.lora:
        lr = LORA_LR
    elif not config.norm_first:
        lr = min(lr, POST_NORM_LR)
    batch_size = settings.batch_size or batch_size
    epochs = settings.epochs or min(MOST_EPOCHS, max(1, round(math.sqrt(5000 / examples))))
    warmup = math.ceil(WARMUP_SHARE * epochs * examples / batch_size)
    lr = lr_for_width(lr, config.width)
    return with_defaults(settings, epochs=epochs, batch_size=batch_size, lr=lr, warmup=warmup)
