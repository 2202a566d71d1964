"""Calibration maps, clustering, the methods and cross-validation."""
