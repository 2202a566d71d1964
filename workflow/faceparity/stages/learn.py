"""`calibrate`, for a method that trains a network: a rule of its own, since it can use a GPU."""

from faceparity.stages.calibrate import run

__all__ = ["run"]
