"""Turns a config into jobs whose files are named by what makes them."""
