"""This project's mixture, on the same files as `plain.mixture`."""

import sys

import numpy as np

from faceparity.calibration.mixture import fit_mixture, likeliest_component
from faceparity.config.protocols import PRESETS

if __name__ == "__main__":
    given, ridge = np.load(sys.argv[1]), PRESETS["reproduction"].gmm_regularisation
    components, labels = fit_mixture(given["seen"], given["start"], given["start"].max() + 1, ridge)
    np.save(sys.argv[2], np.r_[labels, likeliest_component(given["unseen"], components)])
