"""Fused twins of the ops in `npgpt.ops`, with the same signatures. Nothing here imports npgpt."""
