"""The tasks. Each is a row of data."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Task:
    title: str
    labels: tuple[str, ...]  # as the files spell them
    folder: str = ""  # under the data directory, with a file for each split; none for a task that is built in
    text_column: str = ""
    label_column: str = ""
    url: str = ""  # the publisher's archive
    checksum: str | None = None


TASKS = {
    "sst2": Task(
        "SST-2",
        labels=("0", "1"),
        folder="glue/SST-2",
        text_column="sentence",
        label_column="label",
        url="https://dl.fbaipublicfiles.com/glue/data/SST-2.zip",
        checksum="md5:9f81648d4199384278b86e315dac217c",
    ),
    "demo": Task("word order in Python's documentation", labels=("forwards", "backwards")),
}
