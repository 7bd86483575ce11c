"""y = x W + b for the few rows of decoding, where it is reading W that takes the time.

BLAS would copy W first. Here it is read once, where it lies, in float32 or bf16. A row's arithmetic is
the same whatever rows come with it, so a prompt's text does not depend on its batch mates.
"""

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
STREAMS = 8  # rows of W that are read side by side


@kernel
def by_rows(part: int, parts: int, x: Array, weight: Array, bias: Array, y: Array) -> None:
    """Four rows of y at a time gain their share of a few rows of W. The bias may be empty."""
    (rows, depth), (first, last) = x.shape, share(-(-y.shape[1] // LANES), part, parts)
    for row in range(rows):
        for j in range(first * LANES, last * LANES, LANES):
            store(y, (row, j), load(bias, (j,)))
    for start in range(0, depth, STREAMS):
        inner = range(start, min(start + STREAMS, depth))
        for j in range(first * LANES, last * LANES if rows % 4 == 1 else 0, LANES):  # a row by itself
            a = load(y, (rows - 1, j))
            for i in inner:
                a = multiply_add(each(x, (rows - 1, i)), load(weight, (i, j)), a)
            store(y, (rows - 1, j), a)
        for top in range(0, rows - 1, 4):
            n = four(top, rows)
            for j in range(first * LANES, last * LANES, LANES):
                a, b, c, d = load(y, (n[0], j)), load(y, (n[1], j)), load(y, (n[2], j)), load(y, (n[3], j))
                for i in inner:
                    w = load(weight, (i, j))
                    a, b = multiply_add(each(x, (n[0], i)), w, a), multiply_add(each(x, (n[1], i)), w, b)
                    c, d = multiply_add(each(x, (n[2], i)), w, c), multiply_add(each(x, (n[3], i)), w, d)
                store(y, (n[0], j), a)
                store(y, (n[1], j), b)
                store(y, (n[2], j), c)
                store(y, (n[3], j), d)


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
                u = load_whole(x, (row, i))
                a = multiply_add(u, load_whole(columns, (j[0], i)), a)
                b = multiply_add(u, load_whole(columns, (j[1], i)), b)
                c = multiply_add(u, load_whole(columns, (j[2], i)), c)
                d = multiply_add(u, load_whole(columns, (j[3], i)), d)
            for e, sums in enumerate((a, b, c, d)):
                if edge < depth:
                    sums = multiply_add(load(x, (row, edge)), load(columns, (j[e], edge)), sums)
                y[row, j[e]] = lane_sum(sums) + (bias[j[e]] if len(bias) else f32(0))
