"""Each Numba kernel against its plain op: odd sizes, packed, with dropout on."""

import numpy as np
import pytest
from threadpoolctl import threadpool_info

import npgpt
from helpers import assert_twins_are_compared
from npgpt import twins
from npgpt.backend import cpu_backend
from npgpt.ops import Ops
from npgpt_kernels.cpu import CpuKernels
from npgpt_kernels.cpu.buffers import Buffers

SIZES = [
    twins.Sizes(),
    twins.Sizes(lengths=[1], heads=1, head_size=1, vocab_size=1),
    twins.Sizes(lengths=[2], heads=1, head_size=3, vocab_size=2),
    twins.Sizes(lengths=[17, 129, 1, 64, 65], heads=3, head_size=13, vocab_size=1003, dropout=0.5),
    twins.Sizes(lengths=[200, 3], heads=5, head_size=32, vocab_size=77, dropout=0),
]


@pytest.mark.parametrize("threads", [1, 2, 6])
@pytest.mark.parametrize("sizes", SIZES, ids=lambda sizes: str(sizes.lengths))
def test_kernels_equal_the_plain_ops(sizes, threads, monkeypatch):
    monkeypatch.setattr("npgpt_kernels.cpu.threads.GRAIN", 1)  # split even the smallest work
    monkeypatch.setattr("npgpt_kernels.cpu.launchers.LOGITS_PER_CHUNK", 5000)
    errors = twins.compare(cpu_backend(threads), sizes)
    assert max(errors.values()) < 1e-5, errors


def test_every_kernel_is_compared_and_has_its_ops_parameters():
    assert_twins_are_compared(CpuKernels)


def test_extreme_values():
    fused, plain = cpu_backend(1).ops, Ops(np)
    x = np.array([[-1e6, -200, -12, -5, 0, 5, 12, 200, 1e6]], np.float32)
    zeros = np.zeros(9, np.float32)
    np.testing.assert_allclose(fused.bias_gelu(x, zeros), plain.bias_gelu(x, zeros), atol=1e-6)
    slopes = [ops.bias_gelu_backward(np.ones_like(x), x, zeros, zeros.copy()) for ops in (fused, plain)]
    np.testing.assert_allclose(*slopes, atol=1e-5)
    tokens, targets = np.eye(9, dtype=np.float32), np.array([1], np.int32)
    np.testing.assert_allclose(fused.lm_loss(x, tokens, targets), plain.lm_loss(x, tokens, targets))


@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_the_gradient_norm_carries_a_value_that_is_not_finite(bad):
    grads = np.ones(10_001, np.float32)
    grads[5000] = bad
    assert not np.isfinite(cpu_backend(2).ops.gradient_norm(grads))


def test_a_buffer_is_reused_only_after_its_last_view_dies():
    buffers = Buffers()
    first = buffers.empty(4, 6)
    address, view = first.ctypes.data, first.reshape(2, 12)[:, 3:]
    del first
    second = buffers.empty(4, 6)
    assert second.ctypes.data != address
    del view
    assert buffers.empty(5, 5).ctypes.data == address


def test_blas_keeps_its_threads():
    backend = cpu_backend(2)
    before = threadpool_info()
    twins.compare(backend, SIZES[0])
    assert threadpool_info() == before


def test_an_edit_to_a_plain_op_stops_a_fused_run(pretrained, monkeypatch):
    unedited = npgpt.load(pretrained).logits([1, 2])
    monkeypatch.setattr(Ops, "bias_gelu", lambda self, x, bias: np.maximum(x + bias, 0))
    with pytest.raises(npgpt.UserError, match=r"bias_gelu.*--kernels reference"):
        npgpt.load(pretrained)
    assert not np.allclose(npgpt.load(pretrained, kernels="reference").logits([1, 2]), unedited)
