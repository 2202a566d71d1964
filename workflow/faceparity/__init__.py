"""Measure and reduce the differences in face verification errors between groups."""
