"""Planning a pre-training run: from the settings that were given to a network, a text and a recipe."""

import math
import time
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

from npgpt.api.machine import check_kernels
from npgpt.api.memory import plan_memory
from npgpt.api.model import load_tokenizer
from npgpt.api.pretraining import minutes
from npgpt.api.pretraining.continuing import (
    EarlierRun,
    earlier_run,
    new_order,
    require_longer,
    warn_if_trained_on,
)
from npgpt.api.pretraining.corpora import Text, read_more, read_text
from npgpt.api.pretraining.portions import Supply, adds_text
from npgpt.api.pretraining.recipes import with_recipe
from npgpt.api.pretraining.sizes import new_config, work_out_sizes
from npgpt.api.training import new_network
from npgpt.compute.devices import Device
from npgpt.errors import UserError
from npgpt.model import Transformer
from npgpt.runs.architectures import Architecture
from npgpt.runs.folder import RunFolder, stored_settings
from npgpt.runs.model_files import ModelFolder
from npgpt.settings.corpus import Portion
from npgpt.settings.options import with_defaults
from npgpt.settings.presets import DEFAULT_PRESET
from npgpt.settings.pretraining import Pretraining
from npgpt.terminal.commands import flag
from npgpt.terminal.console import say, warn
from npgpt.training.step import Recipe


@dataclass(frozen=True)
class Plan:
    settings: Pretraining  # with every default worked out
    start: ModelFolder | None  # the model that the run goes on from
    text: Text
    network: Transformer  # with no weights yet
    recipe: Recipe
    machine: str  # a line that says where it runs, and in how much memory
    seconds: float  # that planning and tokenizing took
    deadline: float | None  # when training should end, on `time.perf_counter`, if --minutes chose the steps
    extends: dict[str, Any] | None  # the result of the finished run that this one makes longer

    @property
    def step_tokens(self) -> int:
        return self.recipe.batch_size * self.text.context

    @property
    def flags(self) -> str:
        """What --minutes has chosen. With these flags in its place, the same run is made again."""
        names = ["preset", "layers", "width", "heads", "units", "context", "vocab_size"]
        names += ["batch_size", "steps", "lr", "warmup", "dropout"]
        chosen = {name: getattr(self.settings, name) for name in names}
        chosen["max_characters"] = self.text.portions[-1]["max_characters"]
        return " ".join(f"{flag(name)} {value}" for name, value in chosen.items() if value is not None)

    def store_in(self, run: RunFolder) -> None:
        run.begin(self.settings, self.text.fingerprint, extends=self.extends)


class Planner:
    """Works out whatever the settings leave open. A resumed run's stored settings leave nothing open."""

    def __init__(
        self,
        run: RunFolder,
        backend: Device,
        start: ModelFolder | None,
        own_class: Architecture | None,
        supply: Supply,
    ) -> None:
        self.run = run
        self.backend = backend
        self.start = start
        self.own_class = own_class
        self.supply = supply
        self.started = time.perf_counter()

    def plan(self, settings: Pretraining) -> Plan:
        run = self.run
        settings, text = self.read_corpus(settings)

        sizes, deadline, extends = self.sizes(settings), None, run.manifest.extends
        if settings.epochs and not settings.steps:
            if extends:  # a pass is over the whole corpus
                text = self.grow(settings, text, math.inf)
            sizes["steps"] = text.corpus.steps_for(settings.epochs, sizes["batch_size"])
        elif settings.minutes and not settings.steps:
            sizes["steps"], deadline = self.steps_in_time(settings, sizes, text)
        require_longer(run, sizes["steps"])

        if extends and sizes["steps"] != stored_settings(run.path)["steps"]:  # the total is new
            assert settings.skip is not None
            text = self.grow(settings, text, settings.skip + sizes["steps"] * sizes["batch_size"])
        settings = replace(
            settings, portions=text.portions, pinned=self.supply.pinned, corpus_size=text.source.size
        )
        settings = with_recipe(settings, sizes, text.corpus.training_tokens)

        network = self.network(settings, len(text.tokenizer))
        batch_size, context = sizes["batch_size"], sizes["context"]
        micro_batch, machine = plan_memory(network, batch_size, settings.micro_batch, context, context)
        settings = replace(settings, micro_batch=micro_batch, precision=self.backend.precision)
        assert settings.lr is not None and settings.warmup is not None
        recipe = Recipe(sizes["steps"], batch_size, settings.lr, settings.warmup, settings.seed, micro_batch)
        seconds = time.perf_counter() - self.started
        return Plan(settings, self.start, text, network, recipe, machine, seconds, deadline, extends)

    def sizes(self, settings: Pretraining) -> dict[str, Any]:
        return work_out_sizes(settings, self.start.config if self.start else None)

    def network(self, settings: Pretraining, vocab_size: int | None = None) -> Transformer:
        if self.start:
            config = self.start.config
        else:
            config = new_config(self.sizes(settings), settings.preset)
            config = replace(config, vocab_size=vocab_size or settings.vocab_size or config.vocab_size)
        network = new_network(self.backend, config, self.own_class, settings)
        if not network.params.trainable:
            raise UserError(f"With --freeze {settings.freeze}, nothing is left to learn.")
        return network

    @cached_property
    def earlier(self) -> EarlierRun | None:
        """The run that made the model of --init, if its folder tells."""
        return earlier_run(self.start) if self.start else None

    # The text

    def read_corpus(self, settings: Pretraining) -> tuple[Pretraining, Text]:
        run = self.run
        if run.manifest.data is None:
            settings, text = self.first_text(settings)
            settings = with_defaults(settings, order=new_order(settings.seed, self.start), skip=0)
        else:
            self.require_memory(settings)
            assert settings.portions
            text = self.read(settings, settings.portions)

        run.require_same_data(text.fingerprint, text.name)
        if not run.has_weights and self.earlier:
            warn_if_trained_on(text, settings, self.earlier)
        return settings, text

    def first_text(self, settings: Pretraining) -> tuple[Pretraining, Text]:
        """A new run first settles its sizes, since they decide how much text it reads."""
        likely = self.run_to_follow()
        if likely:
            settings = with_defaults(settings, context=likely.context)
        settings, tokens = self.settle_sizes(settings)
        self.require_memory(settings)

        text = self.read(settings, likely.portions if likely else self.own_portions(settings, tokens))
        if likely and not likely.has_read(text):  # it is another corpus after all
            text = self.read(settings, self.own_portions(settings, tokens))
        earlier = self.earlier
        if earlier and earlier.portions == text.portions and earlier.has_read(text):
            return self.follow(earlier, settings, text, tokens / text.context)
        return settings, text

    def own_portions(self, settings: Pretraining, tokens: float) -> list[Portion]:
        with self.run.ranks.leader_first():
            return settings.portions or [self.supply.portion_for(tokens)]

    def run_to_follow(self) -> EarlierRun | None:
        """The earlier run, if this seems to be its corpus, and --max-characters allows what it read."""
        earlier = self.earlier
        if earlier is None:
            return None
        with self.run.ranks.leader_first():
            can_follow = self.supply.may_be_that_of(earlier) and self.supply.allows(earlier.portions[-1])
        return earlier if can_follow else None

    def follow(
        self, earlier: EarlierRun, settings: Pretraining, text: Text, spans: float
    ) -> tuple[Pretraining, Text]:
        """Take so many more spans from where the earlier run left off, reading on if they run out."""
        if settings.order is not None or not earlier.has_spans_of(text):
            return settings, self.grow(settings, text, spans)
        seen = min(earlier.spans, text.corpus.spans_in_a_pass)  # a second pass saw nothing new
        grown = self.grow(settings, text, seen + spans)
        has_grown = grown.corpus.spans_in_a_pass > text.corpus.spans_in_a_pass
        return with_defaults(settings, order=earlier.order, skip=seen if has_grown else earlier.spans), grown

    def grow(self, settings: Pretraining, text: Text, spans: float) -> Text:
        """The text with a further portion, if it has fewer than so many spans and the corpus has more."""
        if spans <= text.corpus.spans_in_a_pass:
            return text
        with self.run.ranks.leader_first():
            portion = self.supply.portion_for(spans * text.context)
            if not adds_text(portion, text.portions[-1]):
                return text
            return read_more(text, portion, settings, self.supply.texts)

    def require_memory(self, settings: Pretraining) -> None:
        """If even the smallest vocabulary would not fit, say so before a long read."""
        context = self.sizes(settings)["context"]
        plan_memory(self.network(settings, settings.vocab_size or 1), 1, 1, context, context)

    def read(self, settings: Pretraining, portions: list[Portion]) -> Text:
        tokenizer = self.start.tokenizer if self.start else None
        with self.run.ranks.leader_first():
            return read_text(
                settings, portions, self.supply.texts, tokenizer, self.sizes(settings)["context"]
            )

    def settle_sizes(self, settings: Pretraining) -> tuple[Pretraining, float]:
        """The settings with their sizes or their preset, and about how many tokens the run will train on."""
        if settings.minutes:
            settings, tokens_in_time = self.sizes_in_time(settings)
            if not settings.steps and not settings.epochs:
                return settings, tokens_in_time
        else:
            settings = with_defaults(settings, preset=DEFAULT_PRESET)
        sizes = self.sizes(settings)
        if settings.epochs:
            return settings, math.inf
        return settings, sizes["steps"] * sizes["batch_size"] * sizes["context"]

    # --minutes

    def sizes_in_time(self, settings: Pretraining) -> tuple[Pretraining, int]:
        """The sizes for --minutes, and about how many tokens they will take."""
        assert settings.minutes
        if settings.steps or settings.epochs:
            warn("--steps or --epochs sets this run's length, so --minutes chooses only its sizes.")
        with self.run.ranks.leader_first():
            corpus_bytes = self.supply.bytes
            vocab_size = len(load_tokenizer(settings.tokenizer)) if settings.tokenizer else None
        if settings.max_characters:
            corpus_bytes = min(corpus_bytes, settings.max_characters)

        build = partial(self.network, vocab_size=vocab_size)
        has_sizes = settings.preset or settings.init
        network = build(settings if has_sizes else minutes.rungs_for(settings)[0])
        check_kernels(network, settings)  # so that they compile before anything is timed
        say("Timing this machine.")
        if not has_sizes:
            return minutes.choose_sizes(settings, build, corpus_bytes)
        context = self.sizes(settings)["context"]
        tokens = math.ceil(60 * settings.minutes / minutes.measure_pace(network, settings, context).token)
        if not settings.preset:
            settings = with_defaults(settings, batch_size=minutes.batch_size_for(tokens, context))
        return settings, tokens

    def steps_in_time(
        self, settings: Pretraining, sizes: dict[str, Any], text: Text
    ) -> tuple[int, float | None]:
        """The run's total of steps, and the time by which they should be done.

        Setting up counts against the minutes, but takes no more than half of them from training.
        """
        assert settings.minutes
        done = self.run.manifest.extends or {"steps": 0, "seconds": 0}
        seconds = 60 * settings.minutes - done["seconds"]
        if seconds <= 0:
            return done["steps"], None

        def estimate(guess: int, timing_seconds: float) -> tuple[int, float]:
            """Time the recipe of a run of `guess` steps."""
            trial = with_recipe(settings, sizes | {"steps": guess}, text.corpus.training_tokens)
            network = self.network(trial, len(text.tokenizer))
            pace = minutes.measure_pace(network, trial, sizes["context"], timing_seconds)
            spent = max(self.run.ranks.gather(time.perf_counter() - self.started))
            left = max(seconds - spent, seconds / 2) - minutes.CLOSING_SECONDS
            step_tokens = sizes["batch_size"] * sizes["context"]
            steps = minutes.steps_in(left, pace, settings, step_tokens, text.held_out)
            return steps, time.perf_counter() + left

        # Dropout takes time, and whether it is on depends on the steps. So a rough estimate comes first.
        rough_steps, _ = estimate(1, timing_seconds=0)
        steps, deadline = estimate(rough_steps, timing_seconds=min(max(seconds / 100, 1.5), 10))
        minutes_in_all = (done["seconds"] + deadline - self.started) / 60
        if minutes_in_all > 1.1 * settings.minutes:
            warn(f"setting up took over half of the time, so this will take {minutes_in_all:,.1f} minutes.")
        return done["steps"] + steps, deadline
