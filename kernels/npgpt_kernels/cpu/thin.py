"""y = x W + b for the few rows of decoding, where it is reading W that takes the time.

BLAS would copy W first. Here it is read once, where it lies, in float32 or bf16. A row's arithmetic is
the same whatever rows come with it, so a prompt's text does not depend on its batch mates.
"""

from typing import Any

from npgpt_kernels.cpu.jit import f32, inlined, kernel, share
from npgpt_kernels.cpu.vectors import (
    LANES,
    each,
    lane_sum,
    load,
    load_whole,
    multiply_add,
    prefetch,
    splat,
    store,
)
from npgpt_kernels.interface import Array

MOST_ROWS = 16
STREAMS = 16  # rows of W that are read side by side
WIDE = 2 * LANES
Two = tuple[Any, Any]  # vectors, side by side in a row


@kernel
def by_rows(part: int, parts: int, x: Array, weight: Array, bias: Array, y: Array) -> None:
    """Four rows of y at a time gain their share of a few rows of W. The bias may be empty."""
    (rows, depth), (first, last) = x.shape, share(-(-y.shape[1] // WIDE), part, parts)
    left, right = first * WIDE, last * WIDE
    for row in range(rows):
        for j in range(left, right, LANES):
            store(y, (row, j), load(bias, (j,)))
    for start in range(0, depth, STREAMS):
        inner = range(start, min(start + STREAMS, depth))
        for j in range(left, right if rows % 4 == 1 else left, WIDE):  # a row by itself
            a = load_two(y, rows - 1, j)
            for i in inner:
                prefetch(weight, (i + STREAMS, j))
                a = gain(a, each(x, (rows - 1, i)), load_two(weight, i, j))
            store_two(y, rows - 1, j, a)
        for top in range(0, rows - 1, 4):
            n, ahead = four(top, rows), start + STREAMS + top * STREAMS // MOST_ROWS
            for j in range(left, right, WIDE):
                for i in range(ahead, ahead + STREAMS // 4):  # a quarter of the next rows of W
                    prefetch(weight, (i, j))
                    prefetch(weight, (i, j + LANES))
                a, b = load_two(y, n[0], j), load_two(y, n[1], j)
                c, d = load_two(y, n[2], j), load_two(y, n[3], j)
                for i in inner:
                    w = load_two(weight, i, j)
                    a, b = gain(a, each(x, (n[0], i)), w), gain(b, each(x, (n[1], i)), w)
                    c, d = gain(c, each(x, (n[2], i)), w), gain(d, each(x, (n[3], i)), w)
                store_two(y, n[0], j, a)
                store_two(y, n[1], j, b)
                store_two(y, n[2], j, c)
                store_two(y, n[3], j, d)


@inlined
def load_two(array: Array, i: int, j: int) -> Two:
    return load(array, (i, j)), load(array, (i, j + LANES))


@inlined
def store_two(array: Array, i: int, j: int, vectors: Two) -> None:
    store(array, (i, j), vectors[0])
    store(array, (i, j + LANES), vectors[1])


@inlined
def gain(sums: Two, factor: Any, w: Two) -> Two:
    return multiply_add(factor, w[0], sums[0]), multiply_add(factor, w[1], sums[1])


@inlined
def four(first: int, stop: int) -> tuple[int, int, int, int]:
    """Four numbers in a row. Past the end the last is repeated, and its work with it."""
    return first, min(first + 1, stop - 1), min(first + 2, stop - 1), min(first + 3, stop - 1)


@kernel
def by_columns(part: int, parts: int, x: Array, columns: Array, bias: Array, y: Array) -> None:
    """The same from Wᵀ, such as the token table: each row of x against four of its rows at a time."""
    (start, stop), depth = share(len(columns), part, parts), x.shape[1]
    edge, pitch = depth - depth % LANES, -(-depth // (4 * LANES)) * LANES
    for first in range(start, stop, 4):
        j = four(first, stop)
        for row in range(len(x)):
            for i in range(row // 4 * pitch, (row // 4 + 1) * pitch, LANES):  # a sixteenth of the next four
                prefetch(columns, (first + 4 + row % 4, i))
            a = b = c = d = splat(f32(0))
            for i in range(0, edge, LANES):
                if row == 0 and len(x) <= 4:  # so few sixteenths would leave most of them to be waited for
                    for ahead in range(first + 4, first + 8):
                        prefetch(columns, (ahead, i))
                u = load_whole(x, (row, i))
                a = multiply_add(u, load_whole(columns, (j[0], i)), a)
                b = multiply_add(u, load_whole(columns, (j[1], i)), b)
                c = multiply_add(u, load_whole(columns, (j[2], i)), c)
                d = multiply_add(u, load_whole(columns, (j[3], i)), d)
            for e, sums in enumerate((a, b, c, d)):
                if edge < depth:
                    sums = multiply_add(load(x, (row, edge)), load(columns, (j[e], edge)), sums)
                y[row, j[e]] = lane_sum(sums) + (bias[j[e]] if len(bias) else f32(0))
