"""transformers' side of answers.py: the same steps on the same batches. Prints one JSON line.

A batch is padded to its longest row, and the label of a prompt's token or of padding is -100. The padding is
on the right, where causal attention needs no mask for it.
"""

import argparse
import json
import resource
import time
from pathlib import Path
from typing import Any

import torch
from torch.nn.utils.rnn import pad_sequence
from transformers import AutoModelForCausalLM

IGNORED = -100


def padded(rows: list[Any]) -> dict[str, Any]:
    ids = [torch.tensor(tokens) for tokens, _ in rows]
    labels = [
        torch.tensor(tokens).masked_fill(torch.tensor(weights) == 0, IGNORED) for tokens, weights in rows
    ]
    return {
        "input_ids": pad_sequence(ids, batch_first=True),
        "labels": pad_sequence(labels, batch_first=True, padding_value=IGNORED),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("job", type=Path, help="what `train` in answers.py returns, as JSON")
    parser.add_argument("--bf16", action="store_true", help="with autocast")
    parser.add_argument("--parts", type=int, default=1, help="split each batch by length, to save padding")
    parser.add_argument("--threads", type=int)
    flags = parser.parse_args()
    job = json.loads(flags.job.read_text())
    torch.set_num_threads(flags.threads or torch.get_num_threads())

    dropouts = dict.fromkeys(["embd_pdrop", "attn_pdrop", "resid_pdrop"], job["dropout"])
    model = AutoModelForCausalLM.from_pretrained(job["model"], **dropouts).train()
    model.resize_token_embeddings(job["vocab_size"])
    params, recipe = list(model.parameters()), job["recipe"]
    groups = [
        {"params": [param for param in params if param.ndim > 1], "weight_decay": 0.01},
        {"params": [param for param in params if param.ndim == 1], "weight_decay": 0.0},
    ]
    optimizer = torch.optim.AdamW(groups, recipe["rate"], fused=True)
    warmup, steps = recipe["warmup"], recipe["steps"]  # transformers' own warm-up would be a step behind
    schedule = torch.optim.lr_scheduler.LambdaLR(
        optimizer, lambda step: min((step + 1) / warmup, (steps - step) / (steps - warmup))
    )

    losses, times = [], []
    for batch in job["batches"]:
        batch.sort(key=lambda row: len(row[0]))
        count, size, total = sum(sum(weights) for _, weights in batch), -(-len(batch) // flags.parts), 0.0
        for start in range(0, len(batch), size):
            with torch.autocast("cpu", torch.bfloat16, enabled=flags.bf16):
                loss = model(
                    **padded(batch[start : start + size]), num_items_in_batch=count, use_cache=False
                ).loss
            loss.backward()
            total += loss.item()
        torch.nn.utils.clip_grad_norm_(params, 1.0)
        optimizer.step()
        optimizer.zero_grad()
        schedule.step()
        losses.append(total)
        times.append(time.perf_counter())
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024
    print(json.dumps({"losses": losses, "times": times, "peak_mb": peak}))


if __name__ == "__main__":
    main()
