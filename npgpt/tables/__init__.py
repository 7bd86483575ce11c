"""A user's file or DataFrame as rows and columns. Start at reader.py. Nothing here knows of models."""
