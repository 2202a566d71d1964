"""The search for a threshold that keeps to a limit."""

from faceparity.auditing.questions import threshold_within

__all__ = ["threshold_within"]
