"""A fine-tuned model as transformers' `...ForSequenceClassification`, with the same answers."""

import json
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from npgpt.batch import Array
from npgpt.errors import UserError
from npgpt.model import Transformer
from npgpt.runs.architectures import name_of
from npgpt.runs.model_files import FILES, PREFIX, format_config, is_standard, tensor_names
from npgpt.runs.replacement import replacing_files
from npgpt.runs.storage import write_json, write_tensors, write_text
from npgpt.runs.tokenizer_files import SPECIAL_NAMES, tokenizer_config, tokenizer_json
from npgpt.tasks.problem import Problem
from npgpt.text.tokenizer import Tokenizer

START, DELIMITER, EXTRACT, PADDING = ADDED = *SPECIAL_NAMES, "<|padding|>"
INEXPRESSIBLE = {
    "similarity": "it adds the states of a pair's two orders",
    "choice": "it compares one sequence for each answer",
}


def export_classifier(folder: Path, network: Transformer, tokenizer: Tokenizer, problem: Problem) -> None:
    config = replace(
        network.config, architecture=name_of(type(network)), vocab_size=len(tokenizer) + len(ADDED)
    )
    if not is_standard(config):
        raise UserError(f"transformers has no network like {network}, so it cannot be exported.")
    if reason := INEXPRESSIBLE.get(problem.kind):
        raise UserError(
            f"This model cannot be exported: {reason}, and transformers' classifier reads only one."
        )

    tensors = network.params.tensors()
    tokens, weight, bias = tensors["embedding.tokens"], tensors.pop("head.weight"), tensors.pop("head.bias")
    tensors["embedding.tokens"] = np.concatenate([tokens, np.zeros_like(tokens[:1])])  # for padding
    if not problem.labels:
        weight, bias = weight * problem.spread, bias.astype(float) * problem.spread + problem.mean
    last_norm = "final_norm" if config.norm_first else f"blocks.{config.layers - 1}.feed_forward"
    score = without_bias(tensors[f"{last_norm}.gain"], tensors[f"{last_norm}.shift"], weight, bias)
    tensors |= {f"{last_norm}.{part}": np.ones(config.width, np.float32) for part in ("gain", "shift")}
    tensors = {PREFIX + theirs: tensors[ours] for ours, theirs in tensor_names(config).items()}

    options = {"pad_token": PADDING, "padding_side": "right", "model_max_length": config.context}
    options |= tokenizer_config(tokenizer) | {"split_special_tokens": True}
    labels = list(problem.labels) or ["score"]
    head = {
        "architectures": [f"{'GPT2' if config.norm_first else 'OpenAIGPT'}ForSequenceClassification"],
        "problem_type": "single_label_classification" if problem.labels else "regression",
        "id2label": dict(enumerate(labels)),
        "label2id": {label: number for number, label in enumerate(labels)},
        "pad_token_id": config.vocab_size - 1,
        "npgpt_export": True,
    }
    with replacing_files(folder, FILES) as new:
        write_tensors(new / "model.safetensors", tensors | {"score.weight": score}, {"format": "pt"})
        write_text(new / "tokenizer.json", json.dumps(with_template(tokenizer)))
        write_json(new / "tokenizer_config.json", options)
        write_json(new / "config.json", format_config(config, tokenizer) | head)


def without_bias(gain: Array, shift: Array, weight: Array, bias: Array) -> Array:
    """transformers' head has no bias. This is its (C, D) matrix, for a last norm whose gain and shift are 1.

    That norm gives x̂ + 1, and Σ x̂ = 0. So a number that is added to all D weights of a score adds D times
    itself to the score. Unlike dividing by the trained shift, this is well conditioned for any model.
    """
    scaled = gain[:, None] * weight.astype(float)
    constant = shift @ weight.astype(float) + bias
    return np.ascontiguousarray((scaled + (constant - scaled.sum(axis=0)) / len(gain)).T, np.float32)


def with_template(tokenizer: Tokenizer) -> dict[str, Any]:
    """The input transformations of §3.3, as a post-processor."""
    ids, values = {token: len(tokenizer) + n for n, token in enumerate(ADDED)}, tokenizer_json(tokenizer)

    def template(*parts: str) -> list[dict[str, Any]]:
        return [{"SpecialToken" if part in ids else "Sequence": {"id": part, "type_id": 0}} for part in parts]

    values["model"]["vocab"] = tokenizer.vocab | ids
    values["post_processor"] = {
        "type": "TemplateProcessing",
        "single": template(START, "A", EXTRACT),
        "pair": template(START, "A", DELIMITER, "B", EXTRACT),
        "special_tokens": {
            token: {"id": token, "ids": [ids[token]], "tokens": [token]} for token in ADDED[:3]
        },
    }
    return values
