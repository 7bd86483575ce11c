"""The supervised tasks: their table, their files, the input transformations and the metrics."""
