"""Finding the GPU. Nothing falls back: whatever is missing is named, with the way to get it."""

from dataclasses import dataclass
from types import ModuleType

import numpy as np

from npgpt.errors import UserError

INSTALL = 'pip install -e ".[cuda13]" in npgpt\'s folder (".[cuda12]" if nvidia-smi shows CUDA 12)'
OTHERWISE = "or use --backend numpy."


@dataclass(frozen=True)
class Gpu:
    cupy: ModuleType
    name: str
    capability: tuple[int, int]

    def __str__(self) -> str:
        return f"{self.name} (compute capability {self.capability[0]}.{self.capability[1]})"

    @property
    def best_precision(self) -> str:
        return "bf16" if self.capability >= (8, 0) else "fp32"

    def bfloat16(self) -> type:
        """CuPy has this type only by way of ml-dtypes."""
        if self.best_precision != "bf16":
            raise UserError(f"bf16 needs compute capability 8.0, and this is a {self}. Use --precision fp32.")
        if np.lib.NumpyVersion(np.__version__) < "2.1.2":
            raise UserError(f"bf16 needs NumPy 2.1.2 or later. Run {INSTALL}, or use --precision fp32.")
        import ml_dtypes

        return ml_dtypes.bfloat16

    def free_memory(self) -> int:
        """What the driver has left, and what CuPy's pool holds idle."""
        return self.cupy.cuda.runtime.memGetInfo()[0] + self.cupy.get_default_memory_pool().free_bytes()

    def versions(self) -> dict[str, str]:
        cuda = self.cupy.cuda
        driver, runtime = cuda.runtime.driverGetVersion(), cuda.runtime.runtimeGetVersion()
        return {
            "CuPy": self.cupy.__version__,
            "CUDA driver": f"{driver // 1000}.{driver % 1000 // 10}",
            "CUDA runtime": f"{runtime // 1000}.{runtime % 1000 // 10}",
            "NVRTC": ".".join(map(str, cuda.nvrtc.getVersion())),
            "cuBLAS": str(cuda.cublas.getVersion(cuda.device.get_cublas_handle())),
        }


def find_gpu(rank: int = 0, ranks: int = 1) -> Gpu:
    """Of a machine's `ranks`, each takes the card of its number, unless it is shown only one."""
    try:
        import cupy
    except ImportError as error:
        state = (
            "is not installed"
            if error.name == "cupy"
            else f"does not load ({gist(error.__cause__ or error)})"
        )
        raise UserError(f"CuPy {state}. Run {INSTALL}, {OTHERWISE}") from None

    runtime = cupy.cuda.runtime
    try:
        cards = runtime.getDeviceCount()
        if 1 < cards < ranks:
            raise UserError(f"This machine has {ranks} ranks and {cards} GPUs. Start one rank for each GPU.")
        if ranks > 1 and cards > 1:
            runtime.setDevice(rank)
        properties = runtime.getDeviceProperties(runtime.getDevice())
    except runtime.CUDARuntimeError as error:
        if "InsufficientDriver" not in str(error):
            raise UserError(
                f"CUDA finds no GPU ({gist(error)}). Check nvidia-smi and CUDA_VISIBLE_DEVICES, {OTHERWISE}"
            ) from None
        raise UserError(
            "There is no NVIDIA driver, or it is too old for this CuPy's CUDA. Install a driver that "
            f"nvidia-smi can see, then {INSTALL}, {OTHERWISE}"
        ) from None

    gpu = Gpu(cupy, properties["name"].decode(), (properties["major"], properties["minor"]))
    if gpu.capability < (7, 5) and runtime.runtimeGetVersion() >= 13000:
        raise UserError(
            f"CUDA 13 does not support the {gpu}. "
            'Run pip uninstall cupy-cuda13x, then pip install -e ".[cuda12]".'
        )

    try:  # CuPy loads its libraries only when it first needs them
        cupy.cuda.nvrtc.getVersion()
        cupy.cuda.cublas.getVersion(cupy.cuda.device.get_cublas_handle())
        cupy.arange(1)  # compiles, so it needs CUDA's headers too
    except (ImportError, OSError, RuntimeError, MemoryError, cupy.cuda.compiler.CompileException) as error:
        if is_out_of_memory(error):
            raise UserError(
                f"The GPU has no memory to spare. See what is using it with nvidia-smi, {OTHERWISE}"
            ) from None
        raise UserError(
            f"CuPy cannot use CUDA's libraries ({gist(error)}). Run {INSTALL}, {OTHERWISE}"
        ) from None
    return gpu


def is_out_of_memory(error: Exception) -> bool:
    """CuPy's pool raises a MemoryError. The runtime, the driver and cuBLAS each have their own status."""
    statuses = ("cudaErrorMemoryAllocation", "CUDA_ERROR_OUT_OF_MEMORY", "CUBLAS_STATUS_ALLOC_FAILED")
    return isinstance(error, MemoryError) or any(status in str(error) for status in statuses)


def gist(error: BaseException) -> str:
    return str(error).strip().partition("\n")[0][:120]
