"""Finding a model: a folder on disk, or a name on the Hugging Face Hub."""

import os
import re
from http import HTTPStatus
from pathlib import Path

from npgpt.errors import DownloadError, UserError

TOKENIZER_FILES = [
    "config.json",
    "tokenizer_config.json",
    "added_tokens.json",
    "tokenizer.json",
    "vocab.json",
    "merges.txt",
]
MODEL_FILES = [*TOKENIZER_FILES, "model.safetensors"]
HUB_NAME = re.compile(r"\w[\w.-]*(/\w[\w.-]*)?")
PATIENCE = 15  # seconds


def find_folder(model: str | os.PathLike[str], files: list[str] = MODEL_FILES) -> Path:
    """The folder itself, or the Hub's copy in the local cache, downloaded if it is not there yet."""
    path, name = Path(model).expanduser(), str(model)
    if path.is_dir():
        return path
    if path.exists():
        raise UserError(f"{path} is a file. Give the folder that holds the model.")
    if not HUB_NAME.fullmatch(name) or name.startswith("runs/"):
        raise UserError(f"There is no folder {path}.")

    import huggingface_hub as hub

    cached = {file: hub.try_to_load_from_cache(name, file) for file in files}
    # Each file is there, or is known not to exist.
    if all(cached.values()) and isinstance(config := cached["config.json"], str):
        return Path(config).parent
    url = hub.hf_hub_url(name, "config.json")
    try:
        hub.get_hf_file_metadata(url, timeout=PATIENCE)  # the download itself would retry for a long time
        return download(name, files)
    except Exception as error:  # the Hub's errors share no base class, and change with its HTTP library
        if isinstance(config := cached["config.json"], str) and isinstance(cached[files[-1]], str):
            return Path(config).parent
        reason = (str(error).strip() or type(error).__name__).splitlines()[0]
        raise DownloadError(
            f"{name} is not a folder here, and {url} could not be fetched: {reason}"
        ) from None


def download(name: str, files: list[str]) -> Path:
    """Each file by its name, since a mirror may serve a repository's files and not its listing."""
    from huggingface_hub import errors, hf_hub_download

    folder = Path(hf_hub_download(name, "config.json")).parent
    for file in files:
        try:
            hf_hub_download(name, file, revision=folder.name)
        except errors.EntryNotFoundError as error:  # which a lost connection raises too
            responses = (getattr(each, "response", None) for each in (error, error.__cause__))
            if HTTPStatus.NOT_FOUND not in (getattr(each, "status_code", None) for each in responses):
                raise
    return folder
