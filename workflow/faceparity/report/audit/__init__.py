"""The part of a page that helps someone decide whether to ship a model."""
