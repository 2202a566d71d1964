"""A job's weights: another job's output, or the user's own file."""

from pathlib import Path

from faceparity.errors import FaceparityError
from faceparity.store.atomic import sha256
from faceparity.store.job import Job


def checked_weights(job: Job) -> tuple[Path, str]:
    """The file and its sha256."""
    weights = job.input("weights") if "weights" in job.inputs else Path(job.settings["weights"])
    found, expected = sha256(weights), job.settings.get("sha256")
    if expected and found != expected:
        raise FaceparityError(
            f"{weights} has the sha256 {found}, not {expected}. Replace the file."
        )
    # A download is labelled with the start of the hash that it had when it arrived.
    is_download = "weights" in job.inputs and weights.suffix == ".download"
    if is_download and not found.startswith(weights.name.partition("-")[0]):
        raise FaceparityError(f"The cache file {weights} is damaged. Delete it and run again.")
    return weights, found
