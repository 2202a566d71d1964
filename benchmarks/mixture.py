"""This project's mixture, on the same files as `plain.mixture` and on one thread, as in a job."""

import sys

from faceparity.cli.process import prepare_process

if __name__ == "__main__":
    prepare_process()
    import numpy as np

    from faceparity.calibration.mixture import fit_mixture, likeliest_component

    given, ridge = np.load(sys.argv[1]), float(sys.argv[3])
    components, labels = fit_mixture(given["seen"], given["start"], given["start"].max() + 1, ridge)
    np.save(sys.argv[2], np.r_[labels, likeliest_component(given["unseen"], components)])
