"""The model that a fine-tuning run starts from, and the weights that it keeps."""

from collections.abc import Iterator

import numpy as np

from npgpt.api.alternatives import offering_alternatives
from npgpt.batch import Array
from npgpt.config import Config
from npgpt.errors import UserError
from npgpt.extensions.conversations import marker_rows
from npgpt.params import Params
from npgpt.runs.folder import RunFolder
from npgpt.runs.hub import find_folder
from npgpt.runs.model_files import ModelFolder
from npgpt.settings.finetuning import Finetuning
from npgpt.text.tokenizer import END_OF_TEXT
from npgpt.transforms import SPECIAL_TOKENS, special_rows


def starting_point(run: RunFolder, settings: Finetuning) -> ModelFolder:
    """Once a run has a checkpoint, it no longer needs the model that it began from."""
    with offering_alternatives(settings, data_is_missing=False):
        folder = run.path if run.checkpoint.exists() else find_folder(settings.model)
        source = ModelFolder(folder)
    blocks, kept = source.config.layers, blocks_kept(source, settings)
    if kept is not None and kept > blocks:
        raise UserError(f"--transfer-layers is {kept}, but the model has {blocks}.")
    frozen = blocks if settings.lora else settings.freeze
    if frozen is not None and (kept is None or kept < min(frozen, blocks)):
        raise UserError("--freeze and --lora would hold weights still that --transfer-layers starts afresh.")
    return source


def blocks_kept(source: ModelFolder, settings: Finetuning) -> int | None:
    """How many blocks keep their pre-trained weights (§5). None if not even the embeddings do."""
    if settings.transfer_layers is None:
        return source.config.layers
    if settings.transfer_layers == "none":
        return None
    return int(settings.transfer_layers)


def transferred(source: ModelFolder, params: Params, settings: Finetuning) -> Iterator[tuple[str, Array]]:
    """The pre-trained tensors to keep: the embeddings and the first blocks, but no head."""
    kept = blocks_kept(source, settings)
    if kept is None:
        return
    afresh = ("head.", *(f"blocks.{block}." for block in range(kept, source.config.layers)))
    source.require_all_used(params.named)
    source.check_maths()
    for name, param in params.saved.items():
        if name == "embedding.tokens":
            yield name, token_table(source, params, settings)
        elif not name.startswith(afresh):
            yield name, source.read(name, param.shape)


def token_table(source: ModelFolder, params: Params, settings: Finetuning) -> Array:
    """The source's, with new rows for the special tokens unless it has learned them for the same use."""
    tokens = source.read("embedding.tokens", (source.config.vocab_size, source.config.width))
    same_use = source.answering if settings.answer else source.problem
    if same_use:
        return tokens

    tokenizer = source.tokenizer
    tokens = tokens[: len(tokenizer)]
    line_break = tokenizer.vocab.get(tokenizer.NEWLINE, 0)
    noise = params.initial_value("embedding.tokens", settings.seed)[-SPECIAL_TOKENS:]
    if settings.answer:
        rows = marker_rows(tokens, line_break, tokenizer.vocab.get(END_OF_TEXT)) + noise
    else:
        start = special_start(source, settings)
        if start == "line-break" and params.saved["embedding.tokens"].frozen:
            noise = np.zeros_like(noise)  # frozen rows could never learn to correct it
        rows = special_rows(start, tokens, line_break, noise)
    return np.concatenate([tokens, rows])


def special_start(source: ModelFolder, settings: Finetuning) -> str:
    can_learn = settings.freeze is None and settings.lora is None
    return settings.special_tokens or default_start(source.config, can_learn)


def default_start(config: Config, can_learn: bool = True) -> str:
    """The special tokens start as the line break, except in GPT-2, if its embeddings can learn.

    GPT-2 learns as well from the mean row, and copies of its line break raise its loss on ordinary text.
    """
    return "mean" if config.norm_first and can_learn else "line-break"


def describe_transfer(kept: int | str, blocks: int) -> str:
    if isinstance(kept, str):
        return "Only its shape and tokenizer are kept: every weight starts afresh"
    return f"The embeddings are kept; {blocks - kept} of its {blocks} blocks start afresh"
