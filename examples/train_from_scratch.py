"""Build a GPT, train it on characters with a loop of our own, and sample from it.

python examples/train_from_scratch.py [TEXT_FILE]
"""

import sys
from pathlib import Path
from pydoc_data.topics import topics

import numpy as np

from npgpt import Adam, Config, Transformer, cosine_schedule, language_model_loss

STEPS, WARMUP, PEAK_LEARNING_RATE, BATCH_SIZE, CONTEXT = 400, 100, 4e-3, 16, 64

text = Path(sys.argv[1]).read_text("utf-8") if len(sys.argv) > 1 else "".join(topics.values())
characters, ids = np.unique(list(text), return_inverse=True)
rng = np.random.default_rng(0)

network = Transformer.random(Config(vocab_size=len(characters), context=CONTEXT, layers=2, width=64, heads=2))
adam = Adam(network.params)
for step in range(STEPS):
    starts = rng.integers(len(ids) - CONTEXT, size=(BATCH_SIZE, 1))
    spans = ids[starts + np.arange(CONTEXT + 1)]  # (B, T + 1)
    states, backward = network(network.pack(spans[:, :-1]))  # no dropout keys, so no dropout
    loss, dstates = language_model_loss(network, states, spans[:, 1:])
    backward(dstates)
    adam.update(PEAK_LEARNING_RATE * cosine_schedule(step, STEPS, WARMUP))
    if step % 100 == 0 or step == STEPS - 1:
        print(f"Step {step}: loss {loss:.3f}")

sample = list(ids[:1])
for _ in range(200):
    logits = network.logits(network.states([sample[-CONTEXT:]]))[-1]
    sample.append(np.argmax(logits / 0.8 + rng.gumbel(size=len(logits))))  # a draw from softmax(logits / 0.8)
print("".join(characters[sample]))
