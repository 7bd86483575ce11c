"""Numba kernels in float32. `CpuKernels` launches them; each of the other files holds one op."""

from npgpt_kernels.cpu.jit import on_first_compile
from npgpt_kernels.cpu.launchers import CpuKernels

__all__ = ["CpuKernels", "on_first_compile"]
