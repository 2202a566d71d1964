"""Data sets: their tables, embeddings, image files, splits and downloads."""
