"""A run's record of which examples it trained on and held out, so that later scores stay honest."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

from npgpt.runs.storage import read_json, reading, write_json
from npgpt.tasks.holdout import Start

NAME = "trained.json"


@dataclass(frozen=True)
class Record:
    """Hashes of examples: a run's own, and those of the earlier runs that made its starting model."""

    own: Sequence[str] = ()
    own_dev: Sequence[str] = ()
    earlier: Sequence[str] = ()
    earlier_dev: Sequence[str] = ()


def read_record(folder: Path) -> Record | None:
    if not (folder / NAME).exists():
        return None
    with reading(folder / NAME):
        return Record(**read_json(folder / NAME))


def write_record(folder: Path, start: Start, train: set[str], dev: set[str]) -> None:
    record = Record(sorted(train), sorted(dev), sorted(start.trained or ()), sorted(start.held_out))
    if record.own or record.earlier:
        write_json(folder / NAME, asdict(record))


def seen_before(folder: Path) -> Start:
    """What the model had seen when the run in this folder began."""
    record = read_record(folder) or Record()
    return Start(trained=record.earlier, held_out=record.earlier_dev)


def seen_after(folder: Path) -> Start | None:
    """What the model in this folder has seen, if that is recorded."""
    record = read_record(folder)
    if record is None:
        return None
    return Start(trained={*record.earlier, *record.own}, held_out={*record.earlier_dev, *record.own_dev})
