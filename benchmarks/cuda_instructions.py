"""Count the registers and machine instructions of each CUDA kernel, for an H100 at the paper's shape.

    python benchmarks/cuda_instructions.py [--precision fp32] [FILE.cu ...]

It needs no GPU, but the `oracles` extra, and `nvdisasm` on the PATH (pip has nvidia-cuda-nvdisasm).
`loop` is the longest loop. `loads` is the most global loads that are issued together: with no branch
between them, and before any of their results is used. These are counts, and not times.
"""

import argparse
import re
import subprocess
import tempfile
from importlib import import_module
from importlib.resources import files
from pathlib import Path

from npgpt_kernels.cuda.programs import source

CUPY_OPTIONS = ["--std=c++17", "-ftz=true", "--device-as-default-execution-space"]
SHAPE = ["-DHEAD=64", "-DWIDTH=768", "-DRESIDUAL=1"]
TYPES = {"bf16": ["-DBF16=1", "-DPACK=8"], "fp32": ["-DBF16=0", "-DPACK=4"]}


def compiled(code: str, options: list[str]) -> tuple[str, str]:
    """The assembler's report, and the machine code as text."""
    nvrtc = import_module("cuda.bindings.nvrtc")
    flags = [flag.encode() for flag in (*options, *CUPY_OPTIONS, "--ptxas-options=-v", "--no-cache")]
    _, program = nvrtc.nvrtcCreateProgram(code.encode(), b"kernel.cu", 0, [], [])
    (status,) = nvrtc.nvrtcCompileProgram(program, len(flags), flags)
    log = bytearray(nvrtc.nvrtcGetProgramLogSize(program)[1])
    nvrtc.nvrtcGetProgramLog(program, log)
    if status:
        raise SystemExit(log.decode())
    cubin = bytearray(nvrtc.nvrtcGetCUBINSize(program)[1])
    nvrtc.nvrtcGetCUBIN(program, cubin)
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, "kernel.cubin")).write_bytes(cubin)
        return log.decode(), subprocess.check_output(["nvdisasm", "--print-code", path], text=True)


def parsed(listing: str) -> tuple[list[str], int]:
    """A kernel's instructions, and the most that a backward branch spans."""
    instructions, labels, loop = list[str](), dict[str, int](), 0
    for label, instruction in re.findall(r"^(\.L\w+):|/\*[0-9a-f]{4,}\*/\s+(.+?) ?;", listing, re.M):
        if label:
            labels[label] = len(instructions)
        elif instruction != "NOP":
            instructions.append(instruction)
            if (branch := re.match(r"@.*BRA.*\((\.L\w+)\)", instruction)) and branch[1] in labels:
                loop = max(loop, len(instructions) - labels[branch[1]])
    return instructions, loop


def loads_together(instructions: list[str]) -> int:
    most, loads, awaited = 0, 0, set[int]()
    for instruction in instructions:
        registers = list(map(int, re.findall(r"\bR(\d+)", instruction)))
        if "BRA" in instruction or awaited.intersection(registers[1:]):
            loads, awaited = 0, set()
        if load := re.search(r"\bLDG\.E\S*?(?:\.(64|128))?(?:\.CONSTANT)? ", instruction):
            awaited.update(range(registers[0], registers[0] + int(load[1] or 32) // 32))
            loads += 1
        most = max(most, loads)
    return most


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("files", nargs="*")
    parser.add_argument("--precision", choices=TYPES, default="bf16")
    flags = parser.parse_args()
    (other,) = TYPES.keys() - {flags.precision}
    every = sorted(file.name for file in files("npgpt_kernels.cuda").iterdir() if file.name.endswith(".cu"))
    print(
        f"{'':28}", *(f"{title:>12}" for title in ("registers", "spilled", "instructions", "loop", "loads"))
    )
    for file in flags.files or [name for name in every if other not in name and name != "adam.cu"]:
        log, code = compiled(source(file), [*SHAPE, *TYPES[flags.precision], "-arch=sm_90"])
        for name, listing in sorted(re.findall(r"^\.text\.(\w+):(.*?)(?=^//-|\Z)", code, re.M | re.S)):
            report = rf"properties for {name}\n.*?(\d+) bytes spill stores.*?Used (\d+) registers"
            ((spilled, registers),), (instructions, loop) = re.findall(report, log, re.S), parsed(listing)
            counts = registers, spilled, len(instructions), loop, loads_together(instructions)
            print(f"{name:28}", *(f"{count:>12}" for count in counts))


if __name__ == "__main__":
    main()
