"""Synthetic faces for the demos and tests. They depict nobody."""
