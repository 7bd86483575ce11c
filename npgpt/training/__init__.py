"""The shared training step, and the two loops: pre-training (§3.1) and fine-tuning (§3.2)."""
