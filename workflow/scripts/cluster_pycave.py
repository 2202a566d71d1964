"""Cluster each fold's calibration images with PyCave, as the FairCal reproduction does.

This runs in envs/pycave.yaml, whose Python 3.10 cannot import the library. Its arguments are the
points, the settings as JSON, and where to write the same table as the `cluster` stage.
"""

import json
import sys
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq
import torch
from pycave.bayes import GaussianMixture
from pycave.clustering import KMeans
from pytorch_lightning import seed_everything

TRAINER = {"accelerator": "cpu", "devices": 1, "enable_progress_bar": False}
POINTS_AT_ONCE = 8192


def cluster(points: torch.Tensor, seen: torch.Tensor, settings: dict[str, Any]) -> torch.Tensor:
    seed_everything(settings["seed"])
    count, trainer = settings["clusters"], dict(TRAINER)
    if settings["algorithm"] == "kmeans":
        model = KMeans(count, trainer_params=trainer)
    else:
        ridge = {"covariance_regularization": settings["gmm_regularisation"]}
        model = GaussianMixture(count, covariance_type="full", trainer_params=trainer, **ridge)
    model.fit(points[seen])
    if not all(torch.isfinite(state).all() for state in model.model_.state_dict().values()):
        raise RuntimeError("the fitted parameters are not finite")
    return torch.cat([model.predict(part) for part in points.split(POINTS_AT_ONCE)])


def scikit_learn_mixture(points: torch.Tensor, seen: torch.Tensor, settings: dict[str, Any]) -> Any:
    from sklearn import mixture

    ridge, seed = settings["gmm_regularisation"], settings["seed"]
    model = mixture.GaussianMixture(settings["clusters"], reg_covar=ridge, random_state=seed)
    return model.fit(points[seen].double().numpy()).predict(points.double().numpy())


def main() -> None:
    source, settings, target = sys.argv[1], json.loads(sys.argv[2]), sys.argv[3]
    table = pq.read_table(source)
    points = torch.tensor(table["point"].combine_chunks().flatten().to_numpy()).view(len(table), -1)
    clusters, warnings = {}, []
    for fold in table.column_names[1:]:
        seen = torch.tensor(table[fold].to_numpy())
        try:
            labels = cluster(points, seen, settings).numpy()
        except RuntimeError as error:
            if settings["algorithm"] == "kmeans":
                raise
            # Its float32 Cholesky fails on thin components. The reproduction falls back likewise.
            labels = scikit_learn_mixture(points, seen, settings)
            cause = str(error).splitlines()[0]
            warnings.append(f"PyCave failed in fold {fold} ({cause}), so scikit-learn's GMM ran.")
            print(warnings[-1], file=sys.stderr)
        clusters[fold] = labels.astype("int32")
    about = {"version": 1, "settings": settings, "notes": {"warnings": warnings}}
    result = pa.table(clusters, metadata={"faceparity": json.dumps(about)})
    pq.write_table(result, target, write_page_checksum=True)


if __name__ == "__main__":
    main()
