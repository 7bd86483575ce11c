"""The paper's two training loops: pre-training (§3.1) and fine-tuning (§3.2)."""
