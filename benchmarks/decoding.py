"""Time greedy decoding beside transformers' `generate`, taking turns."""

import argparse
import time
from collections.abc import Callable
from statistics import median
from typing import Any

import torch
from transformers import AutoModelForCausalLM

import npgpt

PROMPT, TOKENS, ROUNDS = "It was a dark and stormy night, and", 64, 5


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="distilbert/distilgpt2")
    ours = npgpt.load(parser.parse_args().model)
    theirs: Any = AutoModelForCausalLM.from_pretrained(ours.folder)
    ids = torch.tensor([ours.tokenizer.encode(PROMPT)])
    contenders: dict[str, Callable[[], str]] = {
        "npgpt": lambda: ours.generate(PROMPT, max_tokens=TOKENS, temperature=0),
        "transformers": lambda: ours.tokenizer.decode(
            theirs.generate(ids, max_new_tokens=TOKENS, do_sample=False)[0, ids.shape[1] :]
        ),
    }
    texts = {generate() for generate in contenders.values()}
    rates: dict[str, list[float]] = {name: [] for name in contenders}
    for _ in range(ROUNDS):
        for name, generate in contenders.items():
            time.sleep(0.5)  # for the other's threads to fall asleep
            start = time.perf_counter()
            generate()
            rates[name].append(TOKENS / (time.perf_counter() - start))
    for name, each in rates.items():
        print(f"{name}: {median(each):.1f} tokens/s ({min(each):.1f} to {max(each):.1f})")
    print("The texts are the same." if len(texts) == 1 else "The texts differ.")


if __name__ == "__main__":
    main()
