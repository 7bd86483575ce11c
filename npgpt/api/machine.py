"""Getting a machine ready: its back end, checked against the plain ops, and what fits in its memory."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from importlib import import_module
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from npgpt.backend import Backend, choose_backend
from npgpt.compute import twins
from npgpt.compute.gpu import is_out_of_memory
from npgpt.config import Config
from npgpt.errors import UserError
from npgpt.experiments.lstm import LSTM
from npgpt.model import Transformer
from npgpt.params import Params
from npgpt.ranks import ALONE, Ranks
from npgpt.settings.machine import Machine
from npgpt.settings.options import settings_of
from npgpt.terminal.console import say

USABLE_MEMORY = 0.8  # of what is free


@contextmanager
def computing(machine: Machine, ranks: Ranks = ALONE, training: bool = False) -> Iterator[Backend]:
    """The back end. Meanwhile BLAS keeps to `--threads`, and NumPy leaves overflow to our own check."""
    backend = choose_backend(
        machine.backend, machine.kernels, machine.precision, machine.threads, ranks, training
    )
    advice = "Try a smaller --micro-batch, which changes the result only by rounding, or a smaller model."
    threads = machine.threads or (ranks.cores() if ranks.size > 1 else None)
    with threadpool_limits(threads, "blas"), np.errstate(all="ignore"), out_of_memory(advice):
        yield backend


def resumed(machine: Machine) -> Machine:
    """A run that has begun keeps its precision, on a CPU that can. Runs that stored none were in float32."""
    if machine.backend != "numpy":
        return machine
    if machine.precision == "bf16":
        if machine.kernels == "fused" and import_module("npgpt_kernels.cpu.bf16").is_available():
            return machine
        say("There is no bf16 with this CPU and these kernels, so the run goes on in float32.")
    return replace(machine, precision="fp32")


def for_inference(machine: Machine) -> dict[str, Any]:
    """The settings with which to open what a run has trained: on a CPU, in float32, as it was evaluated."""
    return settings_of(Machine, machine) | ({"precision": None} if machine.backend == "numpy" else {})


@contextmanager
def out_of_memory(advice: str) -> Iterator[None]:
    try:
        yield
    except (MemoryError, RuntimeError) as error:
        if not is_out_of_memory(error):
            raise
        raise UserError(f"Out of memory. {advice}") from None


def announce_compiling() -> None:
    say("Compiling the kernels. This happens once.")


def check_kernels(backend: Backend, machine: Machine, config: Config) -> None:
    """Stop if a kernel differs from its plain op. The first time, this is when they compile."""
    if machine.kernels == "reference":
        return
    with backend.ranks.leader_first(), backend.on_first_compile(announce_compiling):
        sizes = twins.Sizes(heads=config.heads, head_size=config.width // config.heads)
        errors = twins.compare(backend, sizes if config.architecture == "transformer" else twins.Sizes())
    if wrong := [name for name, error in errors.items() if error > twins.tolerance(backend)]:
        in_fp32 = "--precision fp32, or " if backend.precision == "bf16" else ""
        raise UserError(
            f"The fused kernels differ from the plain ops in ops.py: {', '.join(wrong)}. "
            f'Use {in_fp32}--kernels reference (in Python, kernels="reference"), which runs ops.py as it '
            "stands. If you have changed its maths, weights from before the change no longer suit it."
        )


def new_network(backend: Backend, config: Config) -> Transformer:
    return (LSTM if config.architecture == "lstm" else Transformer)(Params(backend), config)


def require_memory(backend: Backend, needed: int, what: str) -> int:
    """The bytes that are free, if they are enough."""
    if needed > (free := backend.free_memory()):
        raise UserError(
            f"{what} needs {needed / 1e9:,.1f} GB of memory, and {free / 1e9:,.1f} GB is free. "
            "Choose a smaller model, context or --micro-batch."
        )
    return free


def plan_memory(
    network: Transformer, batch_size: int, micro_batch: int | None, usual: float, longest: int
) -> tuple[int, str]:
    """The micro-batch for sequences of those lengths, and a line that states the plan."""
    backend, config = network.backend, network.config
    activation = np.dtype(backend.activation_dtype).itemsize
    # Weights, gradients and two moments, and maybe a narrow copy.
    fixed = network.params.count * (16 + activation % 4) + backend.workspace
    # What each block keeps for the backward pass, and about two blocks' worth while that pass runs.
    kept = 8 * config.width + (2 if config.architecture == "transformer" else 9) * config.feed_forward
    per_token = (config.layers + 2) * kept * activation
    free = require_memory(backend, fixed + per_token * longest, "Training this model")
    fitting = min((USABLE_MEMORY * free - fixed) / (per_token * longest), backend.useful_tokens / usual)
    micro_batch = min(batch_size, micro_batch or max(1, int(min(backend.ranks.gather(fitting)))))
    held = min(micro_batch, -(-batch_size // backend.ranks.size))
    require_memory(
        backend, int(fixed + per_token * usual * held), f"Training with --micro-batch {micro_batch}"
    )
    needed = (fixed + per_token * longest * held) / 1e9
    return (
        micro_batch,
        f"{backend.description}; micro-batches of {micro_batch}; about {needed:.1f} GB of memory",
    )


def describe(network: Transformer) -> str:
    config = network.config
    parts = (
        f"{config.feed_forward:,} LSTM units" if config.architecture == "lstm" else f"{config.heads} heads"
    )
    layers = f"{config.layers} layer{'s' * (config.layers > 1)}"
    return (
        f"{network.params.count:,} parameters: {layers}, width {config.width}, "
        f"{parts}, context {config.context}, vocabulary {config.vocab_size:,}"
    )
