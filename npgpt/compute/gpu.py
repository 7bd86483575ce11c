"""Finding the GPU. Nothing falls back: whatever is missing is named, with the way to get it."""

from dataclasses import dataclass
from importlib.metadata import packages_distributions
from types import ModuleType

import numpy as np

from npgpt.backend import ALONE, Ranks
from npgpt.errors import UserError, first_line
from npgpt.terminal.commands import pip

OR_USE_THE_CPU = "or use --backend numpy."
OUT_OF_MEMORY = ("cudaErrorMemoryAllocation", "CUDA_ERROR_OUT_OF_MEMORY", "CUBLAS_STATUS_ALLOC_FAILED")


@dataclass(frozen=True)
class Gpu:
    cupy: ModuleType
    name: str
    capability: tuple[int, int]
    identity: tuple[object, ...]  # the same in every process that uses this card

    def __str__(self) -> str:
        major, minor = self.capability
        return f"{self.name} (compute capability {major}.{minor})"

    @property
    def best_precision(self) -> str:
        return "bf16" if self.capability >= (8, 0) else "fp32"

    def bfloat16(self) -> type:
        """The bf16 type, which CuPy takes from ml-dtypes."""
        if self.best_precision != "bf16":
            raise UserError(f"bf16 needs compute capability 8.0, and this is a {self}. Use --precision fp32.")
        if np.lib.NumpyVersion(self.cupy.__version__) < "14.0.0":
            raise UserError(
                "bf16 needs CuPy 14 or later. Upgrade the CuPy you have, or use --precision fp32."
            )
        if np.lib.NumpyVersion(np.__version__) < "2.1.2":
            raise UserError("bf16 needs NumPy 2.1.2 or later. Upgrade NumPy, or use --precision fp32.")
        import ml_dtypes

        return ml_dtypes.bfloat16

    def free_memory(self) -> int:
        """What the driver has left, and what CuPy's pool holds idle."""
        unallocated, _ = self.cupy.cuda.runtime.memGetInfo()
        return unallocated + self.cupy.get_default_memory_pool().free_bytes()

    def versions(self) -> dict[str, str]:
        cuda = self.cupy.cuda
        return {
            "CuPy": self.cupy.__version__,
            "CUDA driver": dotted(cuda.runtime.driverGetVersion()),
            "CUDA runtime": dotted(cuda.runtime.runtimeGetVersion()),
            "NVRTC": ".".join(map(str, cuda.nvrtc.getVersion())),
            "cuBLAS": str(cuda.cublas.getVersion(cuda.device.get_cublas_handle())),
        }


def find_gpu(ranks: Ranks = ALONE) -> Gpu:
    """This rank's card, ready for use. The ranks compare their cards, so all must call this together."""
    gpu = choose_card(import_cupy(), ranks)
    require_own_card(gpu, ranks)
    if gpu.capability < (7, 5) and gpu.cupy.cuda.runtime.runtimeGetVersion() >= 13000:
        raise UserError(
            f"CUDA 13 does not support the {gpu}. "
            f"Run {pip('uninstall', 'cupy-cuda13x')}, then {pip('install', 'cupy-cuda12x[ctk]')}."
        )
    load_libraries(gpu.cupy)
    return gpu


def install_command() -> str:
    """Two CuPy packages break each other, so if one is there, this gets CUDA's libraries for that one."""
    if present := packages_distributions().get("cupy"):
        return pip("install", f"{present[0]}[ctk]")
    return f"{pip('install', 'cupy-cuda13x[ctk]')} (cupy-cuda12x if nvidia-smi shows CUDA 12)"


def import_cupy() -> ModuleType:
    try:
        import cupy
    except ImportError as error:
        if error.name == "cupy":
            problem = "CuPy is not installed"
        else:
            problem = f"CuPy does not load ({first_line(error.__cause__ or error)})"
        raise UserError(f"{problem}. Run {install_command()}, {OR_USE_THE_CPU}") from None
    return cupy


def choose_card(cupy: ModuleType, ranks: Ranks) -> Gpu:
    """A machine's ranks take its cards in turn. A launcher may also show each rank only its own card."""
    runtime = cupy.cuda.runtime
    try:
        cards = runtime.getDeviceCount()
        if ranks.local_size > 1:
            runtime.setDevice(ranks.local_rank % cards)
        card = runtime.getDeviceProperties(runtime.getDevice())
    except runtime.CUDARuntimeError as error:
        if "InsufficientDriver" in str(error):
            raise UserError(
                "There is no NVIDIA driver, or it is too old for this CuPy's CUDA. Install a driver that "
                f"nvidia-smi can see, then {install_command()}, {OR_USE_THE_CPU}"
            ) from None
        raise UserError(
            f"CUDA finds no GPU ({first_line(error)}). "
            f"Check nvidia-smi and CUDA_VISIBLE_DEVICES, {OR_USE_THE_CPU}"
        ) from None
    # CuPy reads the UUID's 16 bytes as a C string, which may end early or late, so the address is added.
    identity = card["uuid"][:16], card["pciDomainID"], card["pciBusID"], card["pciDeviceID"]
    return Gpu(cupy, card["name"].decode(), (card["major"], card["minor"]), identity)


def require_own_card(gpu: Gpu, ranks: Ranks) -> None:
    """NCCL refuses ranks that share a card too, but only at the first step, as an "invalid usage"."""
    identities = ranks.gather(gpu.identity)
    for rank, identity in enumerate(identities):
        first_user = identities.index(identity)
        if first_user != rank:
            raise UserError(
                f"Ranks {first_user} and {rank} would share one GPU. Start one rank for each GPU, "
                "and check that CUDA_VISIBLE_DEVICES hides none of them."
            )


def load_libraries(cupy: ModuleType) -> None:
    """CuPy loads each of CUDA's libraries at its first use, so use them all now."""
    try:
        cupy.cuda.nvrtc.getVersion()
        cupy.cuda.cublas.getVersion(cupy.cuda.device.get_cublas_handle())
        cupy.arange(1)  # compiles a kernel, so it needs CUDA's headers too
    except (ImportError, OSError, RuntimeError, MemoryError, cupy.cuda.compiler.CompileException) as error:
        if is_out_of_memory(error):
            raise UserError(
                f"The GPU has no memory to spare. See what is using it with nvidia-smi, {OR_USE_THE_CPU}"
            ) from None
        raise UserError(
            f"CuPy cannot use CUDA's libraries ({first_line(error)}). "
            f"Run {install_command()}, {OR_USE_THE_CPU}"
        ) from None


def is_out_of_memory(error: Exception) -> bool:
    """CuPy's pool raises a MemoryError. The runtime, the driver and cuBLAS each have their own status."""
    return isinstance(error, MemoryError) or any(status in str(error) for status in OUT_OF_MEMORY)


def dotted(cuda_version: int) -> str:
    """12040 is 12.4."""
    major, rest = divmod(cuda_version, 1000)
    return f"{major}.{rest // 10}"
