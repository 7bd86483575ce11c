"""Where the arithmetic runs: an array module and a set of ops, picked once and passed down as a value."""

import os
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import psutil

from npgpt.batch import Array
from npgpt.ops import Ops


@dataclass(frozen=True)
class Backend:
    """By default, the plain ops on NumPy in float32."""

    ops: Ops = field(default_factory=lambda: Ops(np))
    dtype: Any = np.float32  # of weights, gradients and losses
    activation_dtype: Any = np.float32  # of activations, and of matrices as the ops read them
    upload: Callable[[Array], Array] = np.asarray  # host to device, without waiting for it
    download: Callable[[Array], Array] = np.asarray  # device to host
    free_memory: Callable[[], int] = lambda: psutil.virtual_memory().available
    useful_tokens: int = 2048  # a larger micro-batch than this is no faster
    on_first_compile: Callable[[Callable[[], None]], AbstractContextManager[object]] = nullcontext
    description: str = "NumPy with the plain ops"


def choose_backend(name: str, kernels: str, threads: int | None = None) -> Backend:
    return cpu_backend(threads or available_cores()) if kernels == "fused" else Backend()


def cpu_backend(threads: int) -> Backend:
    """NumPy arrays, with the Numba kernels ahead of the plain ops."""
    from npgpt_kernels.cpu import CpuKernels, on_first_compile

    class CpuOps(CpuKernels, Ops):
        xp = np

    description = f"NumPy with fused kernels on {threads} thread{'s' * (threads > 1)}"
    return Backend(
        CpuOps(threads),
        useful_tokens=max(2048, 256 * threads),
        on_first_compile=on_first_compile,
        description=description,
    )


def available_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
