"""scikit-learn's full-covariance mixture, from given clusters.

python -m benchmarks.plain.mixture INPUT OUT RIDGE
"""

import sys

import numpy as np
from sklearn.mixture import GaussianMixture


def labels(seen: np.ndarray, unseen: np.ndarray, start: np.ndarray, ridge: float) -> np.ndarray:
    members = [seen[start == k] for k in range(start.max() + 1)]
    diagonal = ridge * np.eye(seen.shape[1])
    precisions = [np.linalg.inv(np.cov(m.T, ddof=0) + diagonal) for m in members]
    mixture = GaussianMixture(
        len(members),
        reg_covar=ridge,
        weights_init=np.bincount(start) / len(seen),
        means_init=[m.mean(axis=0) for m in members],
        precisions_init=[(p + p.T) / 2 for p in precisions],
    )
    return np.r_[mixture.fit_predict(seen), mixture.predict(unseen)]


if __name__ == "__main__":
    given = np.load(sys.argv[1])
    # In single precision its covariances are not positive definite at this ridge.
    seen, unseen = (given[name].astype(np.float64) for name in ("seen", "unseen"))
    np.save(sys.argv[2], labels(seen, unseen, given["start"], float(sys.argv[3])))
