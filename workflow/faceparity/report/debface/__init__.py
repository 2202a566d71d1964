"""The tables and figures of DebFace (Gong, Liu and Jain, 2020)."""
