"""Train one network."""

import logging

import numpy as np
import pandas as pd
import torch

from faceparity.models.device import choose_device, describe
from faceparity.models.weights import save_model
from faceparity.networks.face_model import Architecture, FaceModel
from faceparity.networks.objectives import BaseFaceObjective
from faceparity.store.job import Job
from faceparity.store.tables import read_table, write_output
from faceparity.training.loop import Schedule, train
from faceparity.training.samples import Samples, Shuffled, read_packs


def run(job: Job) -> None:
    settings = job.settings
    torch.set_num_threads(1)
    torch.manual_seed(settings["seed"])
    device = choose_device(job.device)
    logging.info("Device: %s", describe(device))
    images = read_table(job.input("images"))
    faces, problems = read_packs(job.inputs["packs"], images.image)
    person, people = images.identity.factorize()
    samples = Samples(faces, {"identity": person}, Shuffled(np.flatnonzero(problems == "")))
    model = FaceModel(Architecture(settings["backbone"], settings["dimensions"]))
    objective = BaseFaceObjective(model, len(people), settings["scale"], settings["margin"])
    schedule = Schedule(**{k: v for k, v in settings.items() if k in Schedule.__annotations__})
    history = train(objective, samples, schedule, device)
    save_model(job.outputs["weights"], model)
    write_output(job, "history", pd.DataFrame(history), device=describe(device))
