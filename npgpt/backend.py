"""Where the arithmetic runs: an array module and a set of ops, picked once and passed down as a value."""

import sys
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from npgpt.batch import Array
from npgpt.ops import Ops
from npgpt.ranks import ALONE, Ranks


@dataclass(frozen=True)
class Backend:
    """By default, the plain ops on NumPy in float32. compute/devices.py makes the fast kinds."""

    ops: Ops = field(default_factory=lambda: Ops(np))
    dtype: Any = np.float32  # of weights, gradients and losses
    activation_dtype: Any = np.float32
    matrix_dtype: Any = None  # of matrices as the ops read them, if that is not the activations' type
    upload: Callable[[Array], Array] = np.asarray  # host to device, without waiting for it
    download: Callable[[Array], Array] = np.asarray  # device to host, after waiting for it
    ranks: Ranks = ALONE  # the processes that share each batch

    # The rest is for planning and describing a run. The maths uses none of it.
    description: str = "NumPy with the plain ops"
    precision: str = "fp32"  # of the large products
    in_float32: Callable[[], AbstractContextManager[object]] = nullcontext  # a CPU evaluates so
    versions: Callable[[], dict[str, str]] = dict
    wait: Callable[[], None] = lambda: None
    on_first_compile: Callable[[Callable[[], None]], AbstractContextManager[object]] = nullcontext
    free_memory: Callable[[], int] = lambda: sys.maxsize
    release_memory: Callable[[], None] = lambda: None  # give back what is kept for reuse
    workspace: int = 2**28  # bytes that the ops may take, mostly for a chunk of logits
    useful_tokens: int = 4096  # a larger micro-batch than this is no faster
    inference_tokens: int = 1024  # the same with no backward pass, whose products need fewer rows
    decoding_rows: int = 16  # sequences that are decoded as one batch
