"""The paper's tables, each from many runs."""
