"""Planning a fine-tuning run: from the settings that were given to a network, its examples and a recipe."""

import math
import time
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from npgpt.api.datasets import read_answers, read_dataset
from npgpt.api.finetuning.answers import Answers
from npgpt.api.finetuning.labels import Labels, with_metric
from npgpt.api.finetuning.objective import Objective, fingerprint
from npgpt.api.finetuning.updating import Origin
from npgpt.api.memory import plan_memory
from npgpt.api.training import new_network
from npgpt.backend import Backend
from npgpt.compute.devices import Device
from npgpt.model import Transformer
from npgpt.runs.architectures import Architecture, name_of
from npgpt.runs.folder import RunFolder
from npgpt.runs.model_files import ModelFolder
from npgpt.settings.finetuning import Finetuning
from npgpt.settings.options import with_defaults
from npgpt.tasks.answers import Conversations
from npgpt.tasks.problem import Dataset
from npgpt.training.step import Recipe
from npgpt.transforms import SPECIAL_TOKENS


@dataclass(frozen=True)
class Plan:
    settings: Finetuning  # with every default worked out
    origin: Origin
    data: Dataset | Conversations
    objective: Objective
    network: Transformer  # with no weights yet
    recipe: Recipe
    epoch_steps: int
    machine: str  # a line that says where it runs, and in how much memory
    seconds: float  # that tokenizing took


def make_plan(
    run: RunFolder,
    settings: Finetuning,
    backend: Device,
    own_class: Architecture | None,
    lists: Mapping[str, list[Any]],
) -> Plan:
    """`lists` are the training and dev rows, if they were given in Python."""
    origin = Origin(run, settings)
    with run.ranks.leader_first():  # these may download
        data = read_data(run, settings, lists, origin)
        source = origin.source

    started = time.perf_counter()
    network = network_to_tune(backend, source, own_class, settings)
    run.require_same_class(name_of(type(network)))
    objective: Objective
    if isinstance(data, Conversations):
        objective = Answers(network, source, data, settings)
    else:
        objective = Labels(network, source, data, settings, resuming=run.has_weights)
    seconds = time.perf_counter() - started
    run.require_same_data(fingerprint(data), objective.title)

    settings = with_defaults(objective.settings, precision=backend.precision)
    assert settings.epochs and settings.batch_size and settings.lr and settings.warmup is not None
    lengths = [sum(map(len, sequences)) for part in objective.inputs for sequences in part]
    mean_length = sum(lengths) / len(lengths)
    batch_size = settings.batch_size
    micro_batch, machine = plan_memory(network, batch_size, settings.micro_batch, mean_length, max(lengths))
    epoch_steps = math.ceil(len(objective.inputs[0]) / batch_size)
    steps = settings.epochs * epoch_steps
    recipe = Recipe(steps, batch_size, settings.lr, settings.warmup, settings.seed, micro_batch)
    settings = replace(settings, micro_batch=micro_batch)
    return Plan(settings, origin, data, objective, network, recipe, epoch_steps, machine, seconds)


def read_data(
    run: RunFolder, settings: Finetuning, lists: Mapping[str, list[Any]], origin: Origin
) -> Dataset | Conversations:
    """A new run finds out whether its table holds answers. One that has begun has stored that as --answer."""
    if run.has_weights:  # its columns were accepted when it began, and its fingerprint guards the rows
        settings = replace(settings, allow_unused=True)
    if settings.answer or run.manifest.data is None:
        conversations = read_answers(settings, lists, lambda: origin.for_answers, origin.posed)
        if conversations:
            return conversations
    data = read_dataset(settings, lists, lambda: origin.for_labels, origin.posed)
    return with_metric(data, settings)


def network_to_tune(
    backend: Backend, source: ModelFolder, own_class: Architecture | None, settings: Finetuning
) -> Transformer:
    """A network like the source's, with rows for the special tokens, and no weights yet."""
    config = replace(source.config, vocab_size=len(source.tokenizer) + SPECIAL_TOKENS)
    return new_network(backend, config, own_class, settings)
