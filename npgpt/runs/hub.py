"""Finding a model: a folder on disk, or a name on the Hugging Face Hub."""

import os
from http import HTTPStatus
from pathlib import Path

from npgpt.corpora.downloads import LOG_IN, statuses
from npgpt.errors import DownloadError, UserError, first_line
from npgpt.runs.replacement import recover

TOKENIZER_FILES = [
    "config.json",
    "tokenizer_config.json",
    "added_tokens.json",
    "tokenizer.json",
    "vocab.json",
    "merges.txt",
]
MODEL_FILES = [*TOKENIZER_FILES, "model.safetensors"]
PATIENCE = 15  # seconds


def find_folder(model: str | os.PathLike[str], files: list[str] = MODEL_FILES) -> Path:
    """The folder itself, or the Hub's copy in the local cache, downloaded if it is not there yet."""
    path, name = Path(model).expanduser(), str(model)
    if path.is_dir():
        recover(path)
        return path
    if path.exists():
        raise UserError(f"{path} is a file. Give the folder that holds the model.")
    if name.startswith("runs/") or not is_hub_name(name):
        raise UserError(f"There is no folder {path}.")
    return fetch(name, files)


def fetch(name: str, files: list[str]) -> Path:
    """A model's folder in the cache. The last of the `files` is the one that the caller needs most."""
    import huggingface_hub as hub

    # For each file: its path, or a mark that the repository lacks it, or None if that is not known.
    cached = {file: hub.try_to_load_from_cache(name, file) for file in files}
    config = cached["config.json"]
    if isinstance(config, str) and all(cached.values()):
        return Path(config).parent
    url = hub.hf_hub_url(name, "config.json")
    try:
        hub.get_hf_file_metadata(url, timeout=PATIENCE)  # the download itself would retry for a long time
        return download(name, files)
    except Exception as error:  # the Hub's errors share no base class, and change with its HTTP library
        if isinstance(config, str) and isinstance(cached[files[-1]], str):  # enough to work offline
            return Path(config).parent
        raise DownloadError(why_unavailable(name, url, error)) from None


def is_hub_name(name: str) -> bool:
    from huggingface_hub import errors, hf_hub_url

    try:
        hf_hub_url(name, "config.json")  # checks the name, and asks no server
    except errors.HFValidationError:
        return False
    return name.isascii()


def why_unavailable(name: str, url: str, error: Exception) -> str:
    from huggingface_hub import constants, errors

    if any(isinstance(each, errors.GatedRepoError) for each in (error, error.__cause__)):
        return f"{name} is gated. Ask for access at {constants.ENDPOINT}/{name}, and then {LOG_IN}."
    if isinstance(error, errors.RepositoryNotFoundError) or HTTPStatus.UNAUTHORIZED in statuses(error):
        return f"There is no folder {name}, and no public model of that name. If it is private, {LOG_IN}."
    return f"There is no folder {name}, and {url} could not be fetched: {first_line(error)}"


def download(name: str, files: list[str]) -> Path:
    """Fetch each file by its name, since a mirror may serve a repository's files and not its listing."""
    from huggingface_hub import errors, hf_hub_download

    folder = Path(hf_hub_download(name, "config.json")).parent
    for file in files:
        try:
            hf_hub_download(name, file, revision=folder.name)
        except errors.EntryNotFoundError as error:  # which a lost connection raises too
            if HTTPStatus.NOT_FOUND not in statuses(error):
                raise
    return folder
