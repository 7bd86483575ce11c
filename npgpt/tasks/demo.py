"""The demo task: is a sentence from Python's documentation as it was written, or scrambled?

Both classes have the same words, so only a sense of English helps, and pre-training supplies it.
The dev sentences come from documents that the built-in pre-training corpus leaves out.
"""

import random
import re

from npgpt.text.python_docs import python_docs

SENTENCE = re.compile(r"(?:^|(?<=\. ))[A-Z][a-z]*(?: [a-z]+){5,15}(?=\.(?: |$))", re.MULTILINE)
SIZES = {"train": 2000, "dev": 500}


def demo_rows(split: str) -> list[tuple[str, str]]:
    sentences = find_sentences(withheld=False)
    if split == "dev":
        sentences = find_sentences(withheld=True) - sentences
    rng = random.Random(0)
    rows = []
    for sentence in rng.sample(sorted(sentences), min(len(sentences), SIZES[split] // 2)):
        first, *middle, last = sentence.split()
        scrambled = " ".join([first, *rng.sample(middle, len(middle)), last])
        if scrambled != sentence:
            rows += [(sentence + ".", "original"), (scrambled + ".", "scrambled")]
    return rows


def find_sentences(withheld: bool) -> set[str]:
    return {sentence for document in python_docs(withheld) for sentence in SENTENCE.findall(document)}
