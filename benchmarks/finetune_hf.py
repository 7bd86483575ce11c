#!/usr/bin/env python3
"""Fine-tune on SST-2 with the paper's recipe in transformers: the accuracy and time to match.

Batches are padded to their longest member, as transformers' users do. Prints one JSON line.
The token ids are npgpt's, since transformers' fast tokenizer splits "it 's" as GPT-1 never saw it.
"""

import argparse
import json
import os
import random
import resource
import time
from pathlib import Path

import torch
from torch.nn import functional as F
from transformers import AutoModelForCausalLM

import npgpt

BATCH, RATE, WARM_UP = 32, 6.25e-5, 0.002


def read(path: Path) -> list[tuple[str, int]]:
    rows = (line.split("\t") for line in path.read_text(encoding="utf-8").splitlines()[1:])
    return [(text.strip(), int(label)) for text, label in rows]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="distilbert/distilgpt2")
    parser.add_argument(
        "--data-dir", type=Path, default=os.environ.get("NPGPT_DATA"), help="holds glue/SST-2"
    )
    parser.add_argument("--max-train", type=int, default=2000)
    parser.add_argument("--epochs", type=int, default=1)
    parser.add_argument("--lm-weight", type=float, default=0.5)
    parser.add_argument(
        "--micro-batch", type=int, default=BATCH, help="split each batch by length, which saves padding"
    )
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    if args.data_dir is None:
        parser.error("give --data-dir, or set $NPGPT_DATA")
    random.seed(args.seed)
    torch.manual_seed(args.seed)

    tokenizer = npgpt.load_tokenizer(args.model)
    model = AutoModelForCausalLM.from_pretrained(args.model)
    start, extract = len(tokenizer), len(tokenizer) + 1
    model.resize_token_embeddings(len(tokenizer) + 2)  # the new rows start near the mean row
    head = torch.nn.Linear(model.config.n_embd, 2)
    torch.nn.init.normal_(head.weight, std=0.02)
    torch.nn.init.zeros_(head.bias)

    def forward(rows):
        sequences = [torch.tensor([start, *tokenizer.encode(text), extract]) for text, _ in rows]
        ids = torch.nn.utils.rnn.pad_sequence(sequences, batch_first=True)
        lengths = torch.tensor([len(sequence) for sequence in sequences])
        states = model.transformer(ids).last_hidden_state
        scores = head(F.dropout(states[torch.arange(len(rows)), lengths - 1], 0.1, model.training))
        return ids, lengths, states, scores, torch.tensor([label for _, label in rows])

    def loss_of(rows):
        ids, lengths, states, scores, labels = forward(rows)
        loss = F.cross_entropy(scores, labels)
        if args.lm_weight:
            real = torch.arange(1, ids.shape[1]) < lengths[:, None]
            each = F.cross_entropy(
                model.lm_head(states[:, :-1]).flatten(0, 1), ids[:, 1:].flatten(), reduction="none"
            )
            loss = loss + args.lm_weight * ((each.view_as(real) * real).sum(1) / real.sum(1)).mean()
        return loss

    train, dev = (read(args.data_dir / "glue/SST-2" / name) for name in ("train.tsv", "dev.tsv"))
    train = random.sample(train, min(args.max_train, len(train)))
    dev.sort(key=lambda row: len(row[0]))  # less padding, and the same scores
    steps = args.epochs * -(-len(train) // BATCH)
    params = [*model.parameters(), *head.parameters()]
    groups = [
        {"params": [p for p in params if p.ndim > 1], "weight_decay": 0.01},
        {"params": [p for p in params if p.ndim == 1], "weight_decay": 0.0},
    ]
    optimizer = torch.optim.AdamW(groups, RATE, fused=True)
    schedule = torch.optim.lr_scheduler.LambdaLR(
        optimizer, lambda t: min((t + 1) / (WARM_UP * steps), 1 - t / steps)
    )

    began = time.perf_counter()
    model.train()
    for _ in range(args.epochs):
        random.shuffle(train)
        for i in range(0, len(train), BATCH):
            batch = sorted(train[i : i + BATCH], key=lambda row: len(row[0]))
            for j in range(0, len(batch), args.micro_batch):
                rows = batch[j : j + args.micro_batch]
                (loss_of(rows) * len(rows) / len(batch)).backward()
            torch.nn.utils.clip_grad_norm_(params, 1.0)
            optimizer.step()
            optimizer.zero_grad()
            schedule.step()
    model.eval()
    with torch.no_grad():
        outputs = (forward(dev[i : i + BATCH]) for i in range(0, len(dev), BATCH))
        correct = sum(int((scores.argmax(1) == labels).sum()) for *_, scores, labels in outputs)
    result = {
        "model": args.model,
        "seed": args.seed,
        "accuracy": round(correct / len(dev), 4),
        "seconds": round(time.perf_counter() - began, 1),
        "peak_rss_mb": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024,
    }
    print(json.dumps(result))


if __name__ == "__main__":
    main()
