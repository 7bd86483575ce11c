"""Where a task's files are, and fetching them from their publisher when they are missing."""

import os
from pathlib import Path
from tempfile import TemporaryDirectory

from npgpt.console import say
from npgpt.errors import DownloadError, UserError
from npgpt.tasks.table import Task

PATIENCE = 5  # seconds


def find_task(task: Task, data_dir: str | None) -> Path:
    """The one folder that all of a task's splits come from. A missing task is downloaded into the cache."""
    import pooch

    cache = Path(pooch.os_cache("npgpt")) / task.folder
    tried = cache
    if root := data_dir or os.environ.get("NPGPT_DATA"):
        if not Path(root).is_dir():
            raise UserError(f"There is no folder {root} ({'--data-dir' if data_dir else '$NPGPT_DATA'}).")
        tried = Path(root, task.folder)
        # It may also be the folder that GLUE's download script makes, or the task's own.
        for folder in (tried, Path(root, cache.name), Path(root)):
            if any(folder.glob("train.tsv*")) or any(folder.glob("dev.tsv*")):
                return folder
        say(f"{task.title} is not in {tried}, so it comes from {cache}.")
    if not cache.exists():
        try:
            download(task, cache)
        except (OSError, ValueError) as error:
            reason = "no connection" if "Connection" in type(error).__name__ else str(error).split(". ")[0]
            raise DownloadError(
                f"{task.title} is not in {tried}, and {task.url} could not be fetched: {reason}."
            ) from None
    return cache


def find_split(folder: Path, split: str) -> Path:
    for name in (f"{split}.tsv", f"{split}.tsv.gz"):
        if (folder / name).is_file():
            return folder / name
    raise UserError(f"{folder} lacks {split}.tsv.")


def download(task: Task, folder: Path) -> None:
    """The folder appears only when the whole archive has arrived, matched its checksum and been unpacked."""
    import pooch

    say(f"Downloading {task.title} from {task.url}")
    folder.parent.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(dir=folder.parent) as scratch:
        level = pooch.get_logger().level
        pooch.get_logger().setLevel("WARNING")
        try:
            downloader = pooch.HTTPDownloader(progressbar=True, timeout=PATIENCE)
            unzip = pooch.Unzip(extract_dir="unpacked")
            pooch.retrieve(task.url, task.checksum, path=scratch, processor=unzip, downloader=downloader)
        finally:
            pooch.get_logger().setLevel(level)
        Path(scratch, "unpacked", folder.name).rename(folder)
