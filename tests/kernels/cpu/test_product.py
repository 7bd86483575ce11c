"""The matrix product in each precision, with the instructions of this CPU and of others."""

import math
import os
import platform
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from llvmlite.binding import llvm_version_info
from ml_dtypes import bfloat16

from helpers import ROOT
from npgpt.compute import twins
from npgpt_kernels.cpu import CpuKernels, int8
from npgpt_kernels.cpu.bf16 import Bf16Tile, WideningTile
from npgpt_kernels.cpu.tiles import Tile

EDGES = st.sampled_from([1, 2, 3, 4, 5, 15, 16, 17, 31, 33, 63, 64, 65, 129, 193, 769, 1601])
SIZES = st.tuples(EDGES, EDGES, EDGES)  # the rows, the depth and the columns
if os.environ.get("NPGPT_EMULATED"):  # where the largest would take hours
    SIZES = SIZES.filter(lambda sizes: math.prod(sizes) < 2**24)
THREADS = st.sampled_from([1, 2, 7, 64])
on_x86 = pytest.mark.skipif(platform.machine() not in ("x86_64", "AMD64"), reason="needs an x86 CPU")


@pytest.fixture(autouse=True, scope="module")
def small_pieces():
    """Even the smallest work is split among threads, and cut into slabs."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("npgpt_kernels.cpu.threads.GRAIN", 1)
        patch.setattr("npgpt_kernels.cpu.product.SLAB", 1)
        yield


def draw(*shapes):
    rng = np.random.default_rng(0)
    return [rng.standard_normal(shape, np.float32) for shape in shapes]


def rounded(x, precision):
    return x.astype(bfloat16 if precision == "bf16" else np.float32).astype(np.float64)


def assert_close(actual, expected):
    assert twins.relative_error(actual, expected) < 5e-6


@pytest.mark.parametrize("precision", ["fp32", "bf16"])
@settings(max_examples=40)
@given(SIZES, st.booleans(), THREADS)
def test_products_are_exact_for_the_rounded_operands(precision, sizes, transposed, threads):
    rows, depth, columns = sizes
    ops = CpuKernels(threads, precision)
    x, dy, bias, (weight, dweight) = draw((rows, depth), (rows, columns), columns, (2, depth, columns))
    if transposed:  # as the token table is
        weight, dweight = np.asfortranarray(weight), np.asfortranarray(dweight)
    X, W, dY = (rounded(each, precision) for each in (x, weight, dy))
    expected = dweight + X.T @ dY
    assert_close(y := ops.linear(x, weight, bias), X @ W + bias)
    assert_close(ops.linear_backward(dy, x, weight, dweight), dY @ W.T)
    assert_close(dweight, expected)
    assert np.array_equal(y, ops.linear(x, weight, bias))

    packed = ops.product.pack_for(ops.product.tile, weight, is_table=False)
    assert_close(ops.linear(x, packed, bias), X @ W + bias)
    assert np.array_equal(packed.unpack(), W)


def test_bf16_rounds_to_nearest_even_and_keeps_what_is_not_finite():
    ops, one = CpuKernels(1, "bf16"), np.ones((1, 1), np.float32)
    x = np.array([1 + n * 2.0**-9 for n in range(16)] + [np.inf, -np.inf, np.nan], np.float32)[:, None]
    np.testing.assert_array_equal(ops.linear(x, one), x.astype(bfloat16).astype(np.float32))


def quantized(x):
    """The activations as the int8 tile takes them, in plain NumPy."""
    padded = np.pad(x, [(0, 0), (0, -x.shape[1] % int8.GROUP)]).astype(np.float64)
    groups = (padded.reshape(-1, 16) @ int8.HADAMARD).reshape(-1, int8.GROUP)
    bounded = np.hstack([groups, groups[:, ::2] + groups[:, 1::2]]) if int8.SUMS_PAIRS else groups
    scales = np.abs(bounded).max(axis=1, keepdims=True) / (126 if int8.SUMS_PAIRS else 127)
    return ((np.rint(groups / scales) * scales).reshape(-1, 16) @ int8.HADAMARD / 16).reshape(len(x), -1)


@settings(max_examples=40)
@given(SIZES, THREADS)
def test_an_int8_product_is_that_of_the_quantized_operands(sizes, threads):
    rows, depth, columns = sizes
    ops = CpuKernels(threads, "int8")
    x, weight, bias = draw((rows, depth), (depth, columns), columns)
    packed = ops.product.pack(np.pad(weight, [(0, -depth % 16), (0, 0)]), is_table=False)
    y = ops.linear(np.pad(x, [(0, 0), (0, -depth % 16)]), packed, bias)
    expected = quantized(x)[:, : packed.shape[0]] @ packed.unpack() + bias
    # An activation that lies halfway between two steps may be rounded either way.
    assert np.median(np.abs(y - expected)) < 1e-5 * depth**0.5 + 1e-6
    assert np.abs(ops.linear(x, ops.product.pack(weight, False)) - x @ weight).max() < 0.08 * depth**0.5


def test_an_outlier_coarsens_only_its_own_group():
    ops = CpuKernels(1, "int8")
    x, weight = draw((8, 512), (512, 64))
    x[:, 0], weight[: int8.GROUP] = 1e4, 0
    assert twins.relative_error(ops.linear(x, ops.product.pack(weight, False)), x @ weight) < 0.02


def test_int8_takes_zeros_and_the_largest_sums_and_carries_a_nan():
    ops = CpuKernels(1, "int8")
    spikes = np.zeros((128, 1), np.float32)
    spikes[::16] = 1  # rotated, every value is the largest, which is where 16-bit sums would saturate
    x = np.concatenate([spikes.T, -spikes.T, 0 * spikes.T, np.nan * spikes.T])
    y = ops.linear(x, ops.product.pack(np.hstack([spikes, -spikes, 0 * spikes]), False))
    np.testing.assert_allclose(y, [[8, -8, 0], [-8, 8, 0], [0, 0, 0], [np.nan] * 3], rtol=5e-3)


def test_no_pair_of_int8_products_overflows():
    ops, rng = CpuKernels(1, "int8"), np.random.default_rng(0)
    rotated = rng.choice([-1, -0.5, 0, 0.5, 1], (64, 8, 16))  # halves make both of a pair round up
    x = (rotated @ int8.HADAMARD).reshape(64, 128).astype(np.float32)
    weight = (np.sign(rotated) @ int8.HADAMARD).reshape(64, 128).T.astype(np.float32)
    assert twins.relative_error(ops.linear(x, ops.product.pack(weight, False)), x @ weight) < 0.02


@settings(max_examples=25)
@given(SIZES, THREADS)
def test_the_widening_tile_rounds_only_the_weights(sizes, threads):
    rows, depth, columns = sizes
    ops = CpuKernels(threads)
    x, table = draw((rows, depth), (columns, depth))
    packed = ops.product.pack_for(WideningTile(), table, is_table=True)
    assert_close(ops.logits(x, packed), x.astype(np.float64) @ rounded(table, "bf16").T)


def test_packing_an_unpacked_int8_matrix_changes_nothing():
    product, (weight,) = CpuKernels(1, "int8").product, draw((256, 70))
    once = product.pack(weight, False)
    assert product.pack(once.unpack(), False).panels.tobytes() == once.panels.tobytes()


@pytest.mark.parametrize(
    "tile", [Tile(), Bf16Tile(), WideningTile(), int8.Int8Tile()], ids=lambda tile: type(tile).__name__
)
def test_a_row_does_not_depend_on_the_rows_that_come_with_it(tile):
    ops = CpuKernels(3)
    x, weight, bias = draw((200, 1601), (1601, 131), 131)
    packed = ops.product.pack_for(tile, weight, is_table=False)
    whole = ops.linear(x, packed, bias)
    for rows in [*range(1, 14), 33]:
        np.testing.assert_array_equal(ops.linear(x[-rows:], packed, bias), whole[-rows:])


@pytest.mark.parametrize("order", ["C", "F"])
def test_nor_does_one_of_a_few_rows_with_a_plain_matrix(order):
    ops = CpuKernels(3)
    x, weight, bias = draw((16, 70), (70, 131), 131)
    weight = np.asarray(weight, order=order)
    np.testing.assert_array_equal(ops.linear(x[-1:], weight, bias), ops.linear(x, weight, bias)[-1:])


@pytest.mark.parametrize("precision", ["fp32", "bf16"])
@pytest.mark.parametrize("shape", [(4096, 256), (448, 3072), (1, 50257)])
def test_a_product_is_cut_for_many_cores(precision, shape, monkeypatch):
    monkeypatch.setattr("npgpt_kernels.cpu.product.SLAB", 2**30)
    ops, parts = CpuKernels(1, precision), []
    ops.threads.count = 128
    monkeypatch.setattr(ops.threads, "run", lambda kernel, count, *_, **__: parts.append(count))
    ops.linear(np.empty((shape[0], 768), np.float32), np.empty((768, shape[1]), np.float32))
    assert parts[-1] >= 64


# Compiles one tile of each kind that is named, and prints its code. With "run", it checks the sums too.
PROGRAM = """
import sys, numba, numpy as np
from npgpt_kernels.cpu import amx, bf16, int8, product, tiles
if "emulated" in sys.argv:
    import amx_on_cpu

@numba.njit
def one_tile(tile, x, band, panels, sums):
    for row in range(len(x)):
        for group in range(256 // tile.group):
            tiles.pack_group(tile, x, (row, group * tile.group), band, (row, group * tile.band_words))
    tiles.begin(tile)
    tiles.multiply_tile(tile, band, panels, (0, len(x), 0, 256 // tile.group), (0, 0), sums)
    tiles.end(tile)

for name in sys.argv[1].split(","):
    tile, rng = eval(name)(), np.random.default_rng(0)
    x, weight = (rng.standard_normal(shape, np.float32) for shape in [(tile.rows, 256), (256, tile.columns)])
    band, sums = np.empty((tile.rows, 256), np.float32), np.empty((tile.rows, tile.columns), np.float32)
    panels = np.empty(product.panels_shape(tile, weight), np.float32)
    if "int8" in name:
        tile.quantize(weight, panels)
    else:
        bits = weight.view(np.uint32).reshape(-1, 2, 16, tile.columns) >> 16
        panels[0] = (bits[:, 0] | bits[:, 1] << 16).view(np.float32).reshape(-1, tile.columns)
    types = tuple(map(numba.typeof, (tile, x, band, panels, sums)))
    one_tile.compile(types)
    print(one_tile.inspect_asm(types))
    if "run" in sys.argv:
        one_tile(tile, x, band, panels, sums)
        assert np.abs(sums - x @ weight).max() < 0.02 * np.abs(sums).max(), name
"""


def words_of_code(cpu, features, *arguments):
    paths = os.pathsep.join(map(str, [ROOT / "kernels", ROOT / "tests/kernels/cpu"]))
    target = os.environ | {"NUMBA_CPU_NAME": cpu, "NUMBA_CPU_FEATURES": features, "PYTHONPATH": paths}
    command = [sys.executable, "-c", PROGRAM, *arguments]
    return set(subprocess.check_output(command, env=target, text=True).split())


@on_x86
def test_the_avx2_tiles_are_right_and_use_no_later_instruction():
    code = words_of_code("haswell", "+avx2,+fma", "bf16.Bf16Tile,int8.Int8Tile", "run")
    assert "vpmaddubsw" in code and not {"vdpbf16ps", "vpdpbusd"} & code


@on_x86
def test_the_portable_int8_tile_is_right():
    assert "vpmaddubsw" not in words_of_code("x86-64", "+sse2", "int8.Int8Tile", "run")


@on_x86
def test_the_amx_tile_is_right_with_its_instructions_emulated():
    assert "tdpbf16ps" not in words_of_code("haswell", "+avx2,+fma", "amx.AmxTile", "run", "emulated")


@on_x86
@pytest.mark.skipif(llvm_version_info < (16,), reason="needs a later LLVM")
def test_the_newest_instructions_are_compiled_for_a_cpu_that_has_them():
    """These are never run."""
    features = "+avx512f,+avx512bw,+avx512bf16,+avx512vnni,+amx-tile,+amx-bf16"
    code = words_of_code("sapphirerapids", features, "bf16.Bf16Tile,amx.AmxTile,int8.Int8Tile")
    assert {"vdpbf16ps", "tdpbf16ps", "vpdpbusd"} <= code


@pytest.mark.parametrize("precision", ["fp32", "bf16"])
def test_a_layer_that_gets_no_tokens_adds_no_gradient(precision):
    ops, (x, dy, weight) = CpuKernels(2, precision), draw((0, 4), (0, 5), (4, 5))
    dweight = np.ones_like(weight)
    assert ops.linear(x, weight).shape == (0, 5)
    assert (ops.linear(x.T, dy, weight[0]) == weight[0]).all()
    assert ops.linear_backward(dy, x, weight, dweight).shape == (0, 4) and (dweight == 1).all()


@pytest.mark.parametrize("precision", ["fp32", "bf16"])
@pytest.mark.parametrize("is_table", [False, True])
def test_a_packed_matrix_is_right_either_way_round(precision, is_table):
    ops = CpuKernels(2, precision)
    x, weight = (rounded(each, "bf16").astype(np.float32) for each in draw((3, 70), (70, 33)))
    packed = ops.product.pack(weight, is_table) or ops.product.pack_for(Tile(), weight, is_table)
    assert_close(ops.linear(x, packed), x @ weight)
    assert_close(ops.linear(x[:, :33], packed.T), x[:, :33] @ weight.T)
    assert np.array_equal(packed.rows(np.array([69, 2])), weight[[69, 2]])
