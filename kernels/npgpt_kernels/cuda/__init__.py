"""CUDA C kernels, one op to a file, and `CudaKernels`, which launches them through CuPy."""

from npgpt_kernels.cuda.launchers import WORKSPACE, CudaKernels

__all__ = ["WORKSPACE", "CudaKernels"]
