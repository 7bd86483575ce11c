"""Time decoding beside transformers' `generate`, taking turns: one greedy text, and a batch of samples."""

import argparse
import time
from collections.abc import Callable
from functools import partial
from statistics import median
from typing import Any

import torch
from transformers import AutoModelForCausalLM

import npgpt

PROMPT, TOKENS, SAMPLES = "It was a dark and stormy night, and", 48, 16


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="distilbert/distilgpt2")
    parser.add_argument("--precision", default="fp32", help="npgpt's")
    parser.add_argument("--rounds", type=int, default=3)
    flags = parser.parse_args()
    ours = npgpt.load(flags.model, precision=flags.precision)
    theirs: Any = AutoModelForCausalLM.from_pretrained(ours.folder)
    ids = torch.tensor([ours.tokenizer.encode(PROMPT)])

    def our_tokens(**settings: Any) -> int:
        """A sample that ends early counts only for its length."""
        texts = ours.generate(PROMPT, max_tokens=TOKENS, **settings)
        return sum(min(TOKENS, len(ours.tokenizer.encode(text))) for text in texts)

    def their_ids(**settings: Any) -> Any:
        return theirs.generate(ids, max_new_tokens=TOKENS, **settings)[:, ids.shape[1] :]

    def their_tokens(**settings: Any) -> int:
        return their_ids(min_new_tokens=TOKENS, **settings).numel()

    contenders: dict[str, Callable[[], int]] = {
        "npgpt, greedy": partial(our_tokens, samples=1, temperature=0),
        "transformers, greedy": partial(their_tokens, do_sample=False),
        "npgpt, 1 sample": partial(our_tokens, samples=1),
        f"npgpt, {SAMPLES} samples": partial(our_tokens, samples=SAMPLES),
        f"transformers, {SAMPLES} samples": partial(
            their_tokens, do_sample=True, top_k=0, num_return_sequences=SAMPLES
        ),
    }
    same = ours.generate(PROMPT, max_tokens=TOKENS, temperature=0) == ours.tokenizer.decode(
        their_ids(do_sample=False)[0]
    )
    rates: dict[str, list[float]] = {name: [] for name in contenders}
    for _ in range(flags.rounds):
        for name, generate in contenders.items():
            time.sleep(0.3)  # for the other's threads to fall asleep
            start = time.perf_counter()
            rates[name].append(generate() / (time.perf_counter() - start))
    for name, each in rates.items():
        print(f"{name}: {median(each):.1f} tokens/s ({min(each):.1f} to {max(each):.1f})")
    print("The greedy texts are the same." if same else "The greedy texts differ.")


if __name__ == "__main__":
    main()
