"""How the kernels are compiled, and the scalar functions that they share.

A kernel takes `(part, parts, ...)` and does its share of the work without the GIL. Numba widens
float32 and uint32 to 64 bits at any excuse, which halves a loop's speed: hence the casts everywhere.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

import numba
import numpy as np
from numba.core import event
from numba.extending import intrinsic

Function = TypeVar("Function", bound=Callable[..., Any])
Float = Any  # a float32 inside a kernel
Bits = Any  # a uint32 inside a kernel

f32, u32 = np.float32, np.uint32
GOLDEN = u32(0x9E3779B9)
SMALLEST_EXPONENT = f32(-40)  # below it exp gives 0, so no slow subnormal number reaches a product
NATIVE: dict[str, Any] = {"error_model": "numpy", "no_cpython_wrapper": True, "no_cfunc_wrapper": True}


def kernel(function: Function) -> Function:
    """Compiled into whatever calls it. `fastmath` assumes that no value is NaN or infinite."""
    return numba.njit(fastmath=True, **NATIVE)(function)


def careful_kernel(function: Function) -> Function:
    """A kernel that may reorder sums, but carries NaN and infinity through."""
    return numba.njit(fastmath={"reassoc"}, **NATIVE)(function)


def cached(function: Function) -> Function:
    """A function that Python calls. It runs without the GIL, and is compiled once and kept on disk."""
    return numba.njit(nogil=True, cache=True)(function)


def inlined(function: Function) -> Function:
    """A scalar function for use in a kernel's inner loop."""
    return numba.njit(forceinline=True, fastmath={"contract", "nnan", "nsz"}, **NATIVE)(function)


def llvm(function: Callable[..., Any]) -> Callable[..., Any]:
    """A function written in LLVM instructions."""
    return intrinsic(function)


@contextmanager
def on_first_compile(notify: Callable[[], None]) -> Iterator[None]:
    """Call `notify` once if a kernel has to be compiled rather than read from the cache."""
    pending = [notify]

    class Listener(event.Listener):  # type: ignore[misc]
        def on_start(self, _: object) -> None:
            while pending:
                pending.pop()()

        def on_end(self, _: object) -> None:
            pass

    with event.install_listener("numba:compile", Listener()):
        yield


@inlined
def share(size: int, part: int, parts: int) -> tuple[int, int]:
    """Where one of `parts` even pieces of range(size) starts and stops."""
    return size * part // parts, size * (part + 1) // parts


@llvm
def float_from_bits(_: Any, bits: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.bitcast(arguments[0], context.get_value_type(numba.float32))

    return numba.float32(numba.int32), generate


@inlined
def exp(x: Float) -> Float:
    """eˣ = 2ⁿ · eʳ with |r| ≤ ln 2 / 2, for x ≤ 88. Unlike a call to libm, this vectorises."""
    n = np.floor(x * f32(1.44269504) + f32(0.5))
    r = x - n * f32(0.693359375) + n * f32(2.12194440e-4)  # ln 2 in two parts, the first exact
    series = f32(1 / 120) + r * f32(1 / 720)
    series = f32(1 / 2) + r * (f32(1 / 6) + r * (f32(1 / 24) + r * series))
    power = float_from_bits(np.int32((np.int32(n) + 127) << 23))
    return (f32(1) + r * (f32(1) + r * series)) * power if x > SMALLEST_EXPONENT else f32(0)


@llvm
def larger(_: Any, a: Any, b: Any) -> Any:
    """max(a, b), in the one form that LLVM vectorises as a reduction."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        greater = builder.fcmp_ordered(">", *arguments, flags=("fast",))
        return builder.select(greater, *arguments, flags=("fast",))

    return numba.float32(numba.float32, numba.float32), generate


@inlined
def mix(x: Bits) -> Bits:
    x = u32(u32(x ^ (x >> u32(16))) * u32(0x85EBCA6B))
    x = u32(u32(x ^ (x >> u32(13))) * u32(0xC2B2AE35))
    return u32(x ^ (x >> u32(16)))


@inlined
def row_key(key: Bits, site: Bits) -> Bits:
    return mix(u32(key ^ site))


@inlined
def keep(key: Bits, element: int, threshold: Bits, scale: Float) -> Float:
    """What dropout multiplies one element of a row by."""
    return scale if mix(u32(key + u32(u32(element) * GOLDEN))) >= threshold else f32(0)
