"""Plot what some heads attend to.  python examples/attention_maps.py [MODEL [TEXT]]"""

import sys

from matplotlib.figure import Figure

import npgpt

model = npgpt.load(sys.argv[1] if len(sys.argv) > 1 else "openai-community/openai-gpt")
text = sys.argv[2] if len(sys.argv) > 2 else "The cat sat down because it was tired."
weights = model.attention(text)  # (layers, heads, tokens, tokens)
words = [model.tokenizer.decode([number]).strip() for number in model.tokenizer.encode(text)]

shown, heads = sorted({0, len(weights) // 2, len(weights) - 1}), min(4, weights.shape[1])
figure = Figure(figsize=(1 + 2.4 * heads, 1 + 2.4 * len(shown)), layout="constrained")
grid = figure.subplots(len(shown), heads, squeeze=False, sharex=True, sharey=True)
for block, row in zip(shown, grid, strict=True):
    for head, axes in enumerate(row):
        image = axes.imshow(weights[block, head], vmin=0, vmax=1, cmap="Blues")
        axes.set_title(f"Block {block + 1}, head {head + 1}", fontsize="medium")
        axes.set_xticks(range(len(words)), words, rotation=90, parse_math=False)
        axes.set_yticks(range(len(words)), words, parse_math=False)
figure.colorbar(image, ax=figure.axes, shrink=0.5, label="Weight that a row's token gives to a column's")
figure.savefig("attention.png")
print("Wrote attention.png")
