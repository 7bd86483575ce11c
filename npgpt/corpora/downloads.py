"""Fetching a corpus's shards from the Hugging Face Hub, so that a broken download goes on where it broke."""

import hashlib
import os
from dataclasses import dataclass
from http import HTTPStatus
from itertools import groupby
from pathlib import Path
from typing import Any

from npgpt.corpora.kinds import likely_text
from npgpt.errors import DownloadError, first_line
from npgpt.terminal.console import progress_bar, say
from npgpt.terminal.renaming import rename

MEGABYTE = 10**6
LOG_IN = "log in with `hf auth login`, or set HF_TOKEN"


def cache_folder() -> Path:
    from platformdirs import user_cache_path  # which checking a GPU does not need

    return Path(os.environ.get("NPGPT_CACHE") or user_cache_path("npgpt")).expanduser()


def repository_folder(repository: str) -> Path:
    return cache_folder() / "corpora" / repository


@dataclass(frozen=True)
class Shard:
    repository: str
    commit: str
    name: str
    licence: str
    size: int
    sha256: str | None  # the Hub lists it for large files

    @property
    def address(self) -> str:
        return f"hf://datasets/{self.repository}@{self.commit}/{self.name}"

    @property
    def path(self) -> Path:
        return repository_folder(self.repository) / self.commit / self.name

    @property
    def text_bytes(self) -> int:
        """About how much text it holds, judged by its name and size."""
        return likely_text(Path(self.name), self.size)

    @property
    def is_fetched(self) -> bool:
        return self.path.is_file() and self.path.stat().st_size == self.size


def fetch(shards: list[Shard]) -> None:
    """Download the shards that the cache lacks, after stating every size and licence."""
    missing = [shard for shard in dict.fromkeys(shards) if not shard.is_fetched]
    for repository, group in groupby(missing, lambda shard: shard.repository):
        first, *others = group
        size = first.size + sum(shard.size for shard in others)
        files = f"{first.name} and {len(others):,} more" if others else first.name
        say(f"Fetching {size / MEGABYTE:,.1f} MB of {repository}: {files}. Licence: {first.licence}.")
        say(f"It is kept in {repository_folder(repository)}.")
    for shard in missing:
        try:
            download(shard)
        except Exception as error:  # the Hub's errors share no base class, and change with its HTTP library
            raise DownloadError(
                f"{shard.address} could not be fetched: {explain(error)} The same command goes on from there."
            ) from None


def download(shard: Shard) -> None:
    """`hf_hub_download` would throw away a part-fetched file, so this calls the function beneath it."""
    from huggingface_hub import hf_hub_url
    from huggingface_hub.file_download import http_get
    from huggingface_hub.utils import WeakFileLock, build_hf_headers  # type: ignore[attr-defined]

    url = hf_hub_url(shard.repository, shard.name, repo_type="dataset", revision=shard.commit)
    partial = shard.path.with_name(f".{shard.path.name}.partial")
    partial.parent.mkdir(parents=True, exist_ok=True)
    with WeakFileLock(partial.with_suffix(".lock")):
        if shard.is_fetched:  # by the process that held the lock
            return
        with partial.open("ab") as file:
            start = file.tell()
            progress: Any = Progress(shard, start)
            with progress.bar:
                if start < shard.size:
                    http_get(
                        url,
                        file,
                        resume_size=start,
                        headers=build_hf_headers(),
                        expected_size=shard.size,
                        _tqdm_bar=progress,
                    )
        is_whole = partial.stat().st_size == shard.size
        if not is_whole or (shard.sha256 and file_checksum(partial) != shard.sha256):
            partial.unlink()
            raise DownloadError("what came is not the file that the Hub lists, and was deleted.")
        rename(partial, shard.path)


class Progress:
    """What `http_get` takes for a progress bar. It is told of bytes, and shows megabytes."""

    def __init__(self, shard: Shard, done: int) -> None:
        self.done = done
        self.bar = progress_bar(shard.path.name, shard.size // MEGABYTE, "MB", done // MEGABYTE)

    def update(self, more: int) -> None:
        self.done += more
        self.bar.update(self.done // MEGABYTE - self.bar.n)


def file_checksum(path: Path) -> str:
    digest = hashlib.sha256()
    with path.open("rb") as file:
        while block := file.read(2**16):
            digest.update(block)
    return digest.hexdigest()


def explain(error: Exception) -> str:
    """Why a data set could not be had, as the end of a sentence."""
    if HTTPStatus.UNAUTHORIZED in statuses(error) or HTTPStatus.FORBIDDEN in statuses(error):
        return f"it does not exist, or is private or gated. Check its name, or accept its terms and {LOG_IN}."
    if HTTPStatus.NOT_FOUND in statuses(error):
        return "the Hub has no such data set, revision or file."
    return first_line(error).rstrip(".") + "."


def statuses(error: Exception) -> list[int | None]:
    """The HTTP statuses of one of the Hub's errors and of its cause."""
    responses = (getattr(each, "response", None) for each in (error, error.__cause__))
    return [getattr(each, "status_code", None) for each in responses]
