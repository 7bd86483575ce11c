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
    from npgpt.api.generation import Continuation

    settings = Generation(**parse(Generation, flags))
    model = npgpt.load(settings.model, **settings_of(Machine, settings))
    continuation = Continuation(model._network, model.tokenizer, settings.prompt, settings)
    if as_json:
        return Report({"text": "".join(continuation), "ids": continuation.ids}, "")
    print(settings.prompt, end=model.tokenizer.GAP if settings.prompt[-1:].strip() else "", flush=True)
    for piece in continuation:
        print(piece, end="", flush=True)
    print()
    return Report(None, "")
