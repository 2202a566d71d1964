"""Draw a synthetic data set in a real one's layout."""

from faceparity.datasets.drawn.crowd import Crowd
from faceparity.datasets.drawn.layouts import LAYOUTS
from faceparity.store.atomic import atomic_folder
from faceparity.store.job import Job


def run(job: Job) -> None:
    settings = job.settings
    crowd = Crowd(settings["people"], settings["images"], settings["shares"], settings["seed"])
    with atomic_folder(job.outputs["folder"]) as folder:
        LAYOUTS[settings["format"]](crowd, folder)
