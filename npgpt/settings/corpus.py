"""Where a corpus comes from, and how much of it is read."""

import os
from dataclasses import dataclass
from typing import TypedDict

from npgpt.settings.data import Documents
from npgpt.settings.options import COUNT, SWITCH, Values, absolute, option, stored_switch

HUB = "hf://"


@dataclass(frozen=True)
class HubCorpus:
    repository: str
    revision: str
    files: str  # a file, a folder or a pattern
    licence: str | None = None  # None if it has to be read from the data set's card


NAMED = {
    "tinystories": HubCorpus(
        "roneneldan/TinyStories",
        "f54c09fd23315a6f9c86f9dc80f725de7d8f9c64",
        "data/train-*.parquet",
        "CDLA-Sharing-1.0",
    ),
    "wikitext": HubCorpus(
        "Salesforce/wikitext",
        "b08601e04326c79dfdd32d625aee71d232d685c3",
        "wikitext-103-raw-v1/train-*.parquet",
        "CC BY-SA 3.0 and GFDL",
    ),
    "fineweb-edu": HubCorpus(
        "HuggingFaceFW/fineweb-edu",
        "87f09149ef4734204d70ed1d046ddc9ca3f2b8f9",
        "sample/10BT/*.parquet",
        "ODC-By 1.0",
    ),
    "gutenberg": HubCorpus(
        "common-pile/project_gutenberg_filtered",
        "3cdf6879c807f4e4e063f2ceb23bc268d8c29ab7",
        "project_gutenberg-dolma-*.json.gz",
        "public domain in the United States",
    ),
}


def is_on_hub(entry: str) -> bool:
    return entry in NAMED or entry.startswith(HUB)


def corpus_entry(value: str | os.PathLike[str]) -> str:
    """A name or an address on the Hub, or else an absolute path. An existing path wins over a name."""
    if isinstance(value, str) and not os.path.exists(value):
        if value.lower() in NAMED:
            return value.lower()
        if value.startswith(HUB):
            return value
    return absolute(value)


CORPUS = Values("CORPUS", f"a path, {', '.join(NAMED)} or {HUB}datasets/OWNER/NAME/PATH", corpus_entry)


class Portion(TypedDict):
    """How far a corpus is read."""

    shards: list[str] | None  # the data, with a corpus on the Hub replaced by some files of one commit
    max_characters: int | None


PORTION = Values("", "as a run stores it", dict, lambda given: given.keys() == Portion.__required_keys__)


@dataclass(frozen=True)
class Reading(Documents):
    """Reading a corpus."""

    max_characters: int | None = option(
        COUNT, "read only about this many characters, spread over the files (default: all)"
    )
    verbatim: bool = option(
        SWITCH,
        "keep <|endoftext|> lines as text, allow mixed encodings, and unpack only .gz in folders",
        False,
    )
    join_documents: bool = stored_switch()  # with a line break, in place of the end-of-text token
    records_only: bool = stored_switch()  # only JSON Lines and Parquet are tables, and a CSV is plain text
    unused_prose: bool = stored_switch()  # a guessed column is read even if another holds prose too
