"""Group-specific thresholds: FSN with the true groups in place of clusters."""

from collections.abc import Iterable

import numpy as np

from faceparity.arrays import Floats, Ints
from faceparity.calibration.maps import members_of
from faceparity.calibration.method import Pairs
from faceparity.calibration.methods.fsn import Fsn


class Gst(Fsn):
    varies_by = ("attribute", "target_fpr")

    @staticmethod
    def possible_shifts(shifts: Floats) -> Floats:
        """A pair in no group is not shifted."""
        return np.r_[shifts, 0]

    @staticmethod
    def subsets(pairs: Pairs) -> Iterable[Ints]:
        return members_of(pairs.groups(), max(int(pairs.groups().max()), -1) + 1)

    @staticmethod
    def shifted(pairs: Pairs, shifts: Floats) -> Floats:
        # A code below or past the fitted groups is clipped to one of the zeros.
        return pairs.score - np.r_[0, shifts, 0].take(pairs.groups() + np.intp(1), mode="clip")
