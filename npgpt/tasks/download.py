"""Where a task's files are, and fetching them from their publisher when they are missing."""

import os
from pathlib import Path
from tempfile import TemporaryDirectory

from npgpt.console import say
from npgpt.errors import DownloadError, UserError
from npgpt.tasks.table import Task

PATIENCE = 5  # seconds


def find_split(task: Task, split: str, data_dir: str | None) -> Path:
    """A split's file, plain or gzipped. A missing task is downloaded into the user's cache."""
    import pooch

    if data_dir and not Path(data_dir).is_dir():
        raise UserError(f"There is no folder {data_dir} (--data-dir).")
    cache = Path(pooch.os_cache("npgpt")) / task.folder
    folders = [cache]
    if root := data_dir or os.environ.get("NPGPT_DATA"):
        # The data directory itself may be the one that GLUE's download script makes, or the task's own.
        folders[:0] = [Path(root, task.folder), Path(root, cache.name)]
        folders[:0] = [Path(root)] if Path(root).name.lower() == cache.name.lower() else []

    def look() -> Path | None:
        files = (folder / f"{split}.tsv{ending}" for folder in folders for ending in ("", ".gz"))
        return next(filter(Path.is_file, files), None)

    if look() is None and not cache.exists():
        try:
            download(task, cache)
        except (OSError, ValueError) as error:
            reason = "no connection" if "Connection" in type(error).__name__ else str(error).split(". ")[0]
            raise DownloadError(
                f"{task.title} is not in {folders[0]}, and {task.url} could not be fetched: {reason}."
            ) from None
    if (found := look()) is None:
        raise UserError(f"{cache} lacks {split}.tsv. Remove the folder, and it will be downloaded again.")
    return found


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
