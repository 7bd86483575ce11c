"""A classifier from plain lists.  python examples/classifier.py [MODEL]"""

import sys
from itertools import product

import npgpt

VERDICTS = {
    "liked": ["wonderful", "a delight", "superb", "well worth it", "lovely"],
    "disliked": ["dreadful", "a bore", "awful", "a waste of money", "dull"],
}
examples = [
    (f"The {thing} was {verdict}.", label)
    for label, verdicts in VERDICTS.items()
    for thing, verdict in product(["film", "book", "meal", "concert"], verdicts)
]

base = sys.argv[1] if len(sys.argv) > 1 else "openai-community/openai-gpt"
model = npgpt.finetune(train=examples, model=base, batch_size=8)  # a tenth is held out as the dev set

texts = ["The play was a joy.", "The hotel was terrible."]
for text, prediction in zip(texts, model.predict(texts), strict=True):
    label = prediction["label"]
    print(f"{text} -> {label} ({prediction['probabilities'][label]:.2f})")
print(f"To use it again: npgpt.load({str(model.folder)!r})")
