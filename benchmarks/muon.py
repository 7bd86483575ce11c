"""The optimiser's share of a step at `small`, and the peak memory of a whole run, with Muon and with Adam."""

import argparse
import json
import multiprocessing
import statistics
import time
from concurrent.futures import ProcessPoolExecutor
from itertools import pairwise
from tempfile import TemporaryDirectory
from unittest.mock import patch

import npgpt
from npgpt.batch import Array
from npgpt.compute.benchmark import peak_memory


def measure(data: str, optimizer: str, steps: int) -> dict[str, object]:
    update, starts, durations = npgpt.Adam.update, [], []

    def timed_update(self: npgpt.Adam, rate: float) -> Array:
        starts.append(time.perf_counter())
        norm = update(self, rate)
        durations.append(time.perf_counter() - starts[-1])
        return norm

    with TemporaryDirectory() as out, patch.object(npgpt.Adam, "update", timed_update):
        npgpt.pretrain(data, preset="small", optimizer=optimizer, steps=steps, out=out, quiet=True)
    step = statistics.median(later - earlier for earlier, later in pairwise(starts))
    return {
        "optimizer": optimizer,
        "step_ms": round(1e3 * step),
        "update_share": round(statistics.median(durations) / step, 3),
        "peak_rss_mb": peak_memory() // 2**20,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", help="a corpus")
    parser.add_argument("--steps", type=int, default=20)
    settings = parser.parse_args()
    context = multiprocessing.get_context("spawn")
    for optimizer, steps in [("adam", 2), ("adam", settings.steps), ("muon", settings.steps)]:
        with ProcessPoolExecutor(1, context) as process:
            result = process.submit(measure, settings.data, optimizer, steps).result()
        if steps == settings.steps:  # the first run only fills the caches
            print(json.dumps(result), flush=True)


if __name__ == "__main__":
    main()
