"""DebFace: its networks, their training, and its measures."""
