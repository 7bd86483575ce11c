"""Plot what some heads attend to.  python examples/attention_maps.py [MODEL [TEXT]]

Training never stores the attention weights, so they are rebuilt from the queries and keys in the cache.
"""

import sys

import numpy as np
from matplotlib.figure import Figure

import npgpt
from npgpt.layers import Attention
from npgpt.sampling import Reader

name = sys.argv[1] if len(sys.argv) > 1 else "openai-community/openai-gpt"
text = sys.argv[2] if len(sys.argv) > 2 else "The cat sat down because it was tired."
model = npgpt.load(name)
network, ids = model._network, model.tokenizer.encode(text)
ops, reader = network.backend.ops, Reader(network)
reader.states(ids, 0)

attentions = [layer.sublayer for layer in network.layers if isinstance(layer.sublayer, Attention)]
if not attentions:
    sys.exit(f"{name} has no attention.")
shown = sorted({0, len(attentions) // 2, len(attentions) - 1})  # the first, middle and last blocks
heads, words = min(4, network.config.heads), [model.tokenizer.decode([number]).strip() for number in ids]
figure = Figure(figsize=(1 + 2.4 * heads, 1 + 2.4 * len(shown)), layout="constrained")
for block, row in zip(
    shown, figure.subplots(len(shown), heads, squeeze=False, sharex=True, sharey=True), strict=True
):
    q, k, _ = reader.cache.buffers[attentions[block]][: len(ids)].transpose(1, 2, 0, 3)  # each (H, T, E)
    scores = ops.causal_scores(q, k)
    weights = np.exp(scores - ops.log_sum_exp(scores))
    for head, axes in enumerate(row):
        image = axes.imshow(weights[head], vmin=0, vmax=1, cmap="Blues")
        axes.set_title(f"Block {block + 1}, head {head + 1}", fontsize="medium")
        axes.set_xticks(range(len(ids)), words, rotation=90, parse_math=False)
        axes.set_yticks(range(len(ids)), words, parse_math=False)
figure.colorbar(image, ax=figure.axes, shrink=0.5, label="Weight that a row's token gives to a column's")
figure.savefig("attention.png")
print("Wrote attention.png")
