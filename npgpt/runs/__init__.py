"""What is kept on disk: model folders, run folders, checkpoints, logs and plots."""
