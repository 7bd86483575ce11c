"""Append finished runs to docs/results/runs.jsonl, and draw the plot of the paper's tasks again.

    python benchmarks/record.py runs/results/cola-seed-* --section "The paper's results" --machine "Zen 5"

A line has the run's `section` of the docs, its `machine`, `command`, `settings` and `result`. The tests hold
that section's table to its lines. Test scores come from the folder's test.json, which `experiments results`
writes. For any other run: npgpt evaluate --model RUN --split test --json > RUN/test.json
"""

import argparse
import json
from pathlib import Path
from typing import Any

from npgpt.experiments.results import plot, read_result, tabulate
from npgpt.runs.folder import stored_settings
from npgpt.runs.storage import read_json

RECORDS = Path(__file__).resolve().parent.parent / "docs/results/runs.jsonl"
PLOTTED_SECTION = "The paper's results"
DETAILS = ("labels", "classes", "warnings")  # the parts of a result that are left out


def without_folders(value: Any) -> Any:
    """A local path means nothing to a reader, so only its last part is kept."""
    if isinstance(value, list):
        return [without_folders(item) for item in value]
    if isinstance(value, str) and Path(value).is_absolute():
        return Path(value).name
    return value


def record_of(folder: Path, section: str, machine: str) -> dict[str, Any]:
    settings = {
        name: without_folders(value)
        for name, value in stored_settings(folder).items()
        if value is not None and value is not False
    }
    return {
        "section": section,
        "machine": machine,
        "command": "npgpt " + read_json(folder / "run.json")["command"],
        "settings": settings,
        "result": {name: value for name, value in read_result(folder).items() if name not in DETAILS},
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("runs", nargs="+", type=Path, metavar="RUN", help="the folders of finished runs")
    parser.add_argument("--section", required=True, help="the heading under which the docs give them")
    parser.add_argument("--machine", required=True, help="what they ran on")
    parser.add_argument("--records", type=Path, default=RECORDS, help="another file to append to")
    flags = parser.parse_args()
    for folder in flags.runs:
        if not (folder / "result.json").exists():
            parser.error(f"{folder} is not the folder of a finished run")

    new = [record_of(folder, flags.section, flags.machine) for folder in flags.runs]
    with flags.records.open("a+", encoding="utf-8", newline="\n") as file:
        file.seek(0)
        records = [json.loads(line) for line in file]
        for record in new:
            if record not in records:
                records.append(record)
                file.write(json.dumps(record) + "\n")

    if flags.section == PLOTTED_SECTION:
        runs = [each["settings"] | each["result"] for each in records if each["section"] == PLOTTED_SECTION]
        runs.sort(key=lambda run: run["task"])  # so that a task's recipes stand together
        plot(tabulate(runs), flags.records.with_name("results.png"))


if __name__ == "__main__":
    main()
