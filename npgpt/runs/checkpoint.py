"""The state to resume from, in one file: the weights, Adam's moments, the step and the run's progress.

Nothing random needs saving, because the data order and dropout are functions of the seed and the step.
Tensors are stored by name, so the file does not depend on the layout of the flat buffers.
"""

import json
from pathlib import Path
from typing import Any

from npgpt.batch import Array
from npgpt.optim import Adam
from npgpt.runs.storage import TensorFile, reading, write_tensors


def write_checkpoint(path: Path, optimizer: Adam, progress: dict[str, Any]) -> None:
    params, tensors = optimizer.params, dict[str, Array]()
    for kind, flat in {
        "weights": params.weights,
        "mean": optimizer.mean,
        "variance": optimizer.variance,
    }.items():
        on_host = params.backend.download(flat)
        tensors |= {f"{kind}/{name}": param.view(on_host) for name, param in params.named.items()}
    write_tensors(path, tensors, {"steps": str(optimizer.steps), "progress": json.dumps(progress)})


def read_checkpoint(path: Path, optimizer: Adam) -> dict[str, Any]:
    """Restore the optimiser and its parameters in place, and return the run's progress."""
    file, params, xp = TensorFile(path), optimizer.params, optimizer.ops.xp
    for name, param in params.named.items():
        params.assign(name, file.read(f"weights/{name}", param.shape))
        param.view(optimizer.mean)[...] = xp.asarray(file.read(f"mean/{name}", param.shape))
        param.view(optimizer.variance)[...] = xp.asarray(file.read(f"variance/{name}", param.shape))
    with reading(path):
        optimizer.steps = int(file.metadata["steps"])
        return json.loads(file.metadata["progress"])
