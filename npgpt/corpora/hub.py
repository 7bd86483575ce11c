"""Corpora on the Hugging Face Hub: from a name or an address to the shards of one commit."""

import json
import re
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from functools import cache
from itertools import zip_longest
from pathlib import Path
from typing import Any
from urllib.parse import quote, unquote

from npgpt.corpora.downloads import Shard, explain, repository_folder
from npgpt.corpora.kinds import choose_kind, report_passed_over
from npgpt.errors import DownloadError, UserError
from npgpt.settings.corpus import HUB, NAMED, HubCorpus, is_on_hub
from npgpt.terminal.console import warn

ADDRESS = re.compile(
    r"hf://datasets/(?P<repository>\w[\w.-]*/\w[\w.-]*)"
    r"(?:@(?P<revision>refs/(?:convert|pr)/[^/]+|[^/]+))?(?:/(?P<files>.*))?"
)
TRAINING_SPLIT = re.compile(r"(?<![a-z])train(?:ing)?(?![a-z])", re.IGNORECASE)  # in a file's path
COMMIT = re.compile(r"[0-9a-f]{40}")
BYTES_PER_TOKEN = 4.5  # of English, at most; a small vocabulary has fewer
PATIENCE = 30  # seconds


@dataclass(frozen=True)
class Selection:
    shards: list[Shard]
    passed_over: list[Path]


def pin(data: list[str], tokens: float | None = None) -> list[str]:
    """The same corpus, with each name or address replaced by its first shards, each at a fixed commit.

    The entries take turns to give a shard, until there are about so many `tokens`. Each gives one at least.
    """
    selections = {entry: select(entry) for entry in data if is_on_hub(entry)}
    turns = text_bytes = 0
    for shards in zip_longest(*(selection.shards for selection in selections.values())):
        turns += 1
        text_bytes += sum(shard.text_bytes for shard in shards if shard)
        if tokens is not None and text_bytes >= tokens * BYTES_PER_TOKEN:
            break
    pinned = []
    for entry in data:
        if entry in selections:
            report_passed_over(selections[entry].passed_over)
            pinned += [shard.address for shard in selections[entry].shards[:turns]]
        else:
            pinned.append(entry)
    return pinned


def at_commit(entry: str) -> str:
    """An address, with the commit that its branch is now at. A name or a path stays as it is."""
    if not entry.startswith(HUB):
        return entry
    corpus = parse(entry)
    return f"{HUB}datasets/{corpus.repository}@{list_repository(corpus)['commit']}/{corpus.files}"


def select(entry: str) -> Selection:
    """The shards of a file, a pattern or a folder. Of a folder with splits, only the training split's."""
    corpus = parse(entry)
    listing = list_repository(corpus)
    files, passed_over = listing["files"], []
    if corpus.files in files:
        names = [corpus.files]
    elif any(mark in corpus.files for mark in "*?["):
        names = [name for name in files if fnmatchcase(name, corpus.files.replace("**/", "*"))]
    else:
        inside = [name for name in files if Path(name).is_relative_to(corpus.files) and name != "README.md"]
        chosen = choose_kind({Path(name): files[name]["size"] for name in inside})
        names = [name for name in inside if Path(name) in chosen]
        names = list(filter(TRAINING_SPLIT.search, names)) or names
        passed_over = [Path(name) for name in sorted(set(inside) - set(names))]
    if not names:
        raise UserError(f"{entry} names no text or table. The data set has {', '.join(files):.300}")
    licence = corpus.licence or listing["licence"]
    shards = [
        Shard(corpus.repository, listing["commit"], name, licence, **files[name]) for name in sorted(names)
    ]
    return Selection(shards, passed_over)


def is_hidden(name: str) -> bool:
    """True too for an absolute path or one with `..`, which would lead out of the cache's folder."""
    return bool(Path(name).anchor) or any(part.startswith(".") for part in Path(name).parts)


def parse(entry: str) -> HubCorpus:
    if entry in NAMED:
        return NAMED[entry]
    if not (parts := ADDRESS.fullmatch(entry)):
        raise UserError(f"{entry} must be {HUB}datasets/OWNER/NAME/PATH, with any @revision after NAME.")
    files = (parts["files"] or "").strip("/")
    corpus = HubCorpus(parts["repository"], unquote(parts["revision"] or "main"), files)
    for known in NAMED.values():
        if (known.repository, known.revision) == (corpus.repository, corpus.revision):
            return replace(corpus, licence=known.licence)
    return corpus


def list_repository(corpus: HubCorpus) -> dict[str, Any]:
    """A data set's commit, licence and files. The Hub is asked only once about a fixed commit."""
    from huggingface_hub import HfApi

    stored = read_listing(listing_path(corpus.repository, corpus.revision))
    if stored and COMMIT.fullmatch(corpus.revision):
        return stored
    try:
        info = HfApi().dataset_info(
            corpus.repository, revision=corpus.revision, files_metadata=True, timeout=PATIENCE
        )
    except Exception as error:  # the Hub's errors share no base class, and change with its HTTP library
        problem = f"The data set {corpus.repository} at {corpus.revision} cannot be listed: {explain(error)}"
        if not stored:
            raise DownloadError(problem) from None
        warn(f"{corpus.repository} is read as it was at commit {stored['commit'][:7]}. {problem}")
        return stored
    if not COMMIT.fullmatch(info.sha or ""):
        raise DownloadError(f"The Hub names no commit for {corpus.repository} at {corpus.revision}.")
    licences = [tag.removeprefix("license:") for tag in info.tags or [] if tag.startswith("license:")]
    listing = {
        "commit": info.sha,
        "licence": " and ".join(licences) or "not stated",
        "files": {
            file.rfilename: {"size": file.size or 0, "sha256": file.lfs.sha256 if file.lfs else None}
            for file in info.siblings or []
            if not is_hidden(file.rfilename)
        },
    }
    for revision in {corpus.revision, str(info.sha)}:
        write_listing(listing_path(corpus.repository, revision), listing)
    return listing


def listing_path(repository: str, revision: str) -> Path:
    return repository_folder(repository) / f"{quote(revision, safe='')}.json"


@cache  # a run may name thousands of its shards
def read_listing(path: Path) -> dict[str, Any] | None:
    """None if it is not there yet, or is damaged."""
    try:
        return json.loads(path.read_bytes())
    except (OSError, ValueError):
        return None


def write_listing(path: Path, listing: dict[str, Any]) -> None:
    read_listing.cache_clear()
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(listing))
    except OSError as error:
        raise UserError(f"Cannot keep a corpus there: {error}. Set $NPGPT_CACHE to another folder.") from None
