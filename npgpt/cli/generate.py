"""Continue a prompt with a language model."""

from argparse import ArgumentParser
from typing import Any

import npgpt
from npgpt.cli.common import Report, add_settings
from npgpt.settings.generation import Generation
from npgpt.settings.machine import Machine
from npgpt.settings.options import parse, settings_of


def add_flags(parser: ArgumentParser) -> None:
    add_settings(parser, Generation)


def run(flags: dict[str, Any], as_json: bool) -> Report:
    from npgpt.api.generation import Continuations

    settings = Generation(**parse(Generation, flags))
    model = npgpt.load(settings.model, **settings_of(Machine, settings))
    opening = settings.prompt + (model.tokenizer.GAP if settings.prompt[-1:].strip() else "")
    with model._computing():
        continuations = Continuations(model.network, model.tokenizer, [settings.prompt], settings)
        if as_json or settings.samples:
            texts = continuations.texts()
            samples = [{"text": text, "ids": ids} for text, ids in zip(texts, continuations.ids, strict=True)]
            summary = "\n\n".join(f"--- Sample {n}\n{opening}{text}" for n, text in enumerate(texts, 1))
            return Report({"samples": samples} if settings.samples else samples[0], summary)
        print(opening, end="", flush=True)
        for piece in continuations.stream():
            print(piece, end="", flush=True)
    print(flush=True)
    return Report(None, "")
