"""Images and weights for the benchmarks: real ones if they are given, or else made up."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from faceparity.data.downloads import unpack_all
from faceparity.data.drawn import draw_face, new_person
from faceparity.files import ARCHIVES, list_files

LFW_SIZE = (250, 250)
SHOTS = 4


@dataclass
class Material:
    folder: Path
    lfw: Path | None
    weights: Path | None

    @property
    def kind(self) -> str:
        return "LFW images" if self.lfw else "drawn faces"

    @cached_property
    def _real_images(self) -> list[Path]:
        assert self.lfw
        top = self.lfw
        if not list_files(top, (".jpg",)):
            top = self.folder / "lfw"
            for archive in list_files(self.lfw, ARCHIVES):
                unpack_all({archive: self.lfw / archive}, top)
        return [top / name for name in list_files(top, (".jpg",))]

    def images(self, count: int) -> list[Path]:
        """Each lies in a folder named after its person."""
        if self.lfw:
            return self._real_images[:count]
        random, files = np.random.default_rng(0), []
        for n in range(count):
            number, shot = divmod(n, SHOTS)
            if shot == 0:
                person = new_person(number % 4, number % 2, random)
            files.append(self.folder / "drawn" / str(number) / f"{shot}.jpg")
            files[-1].parent.mkdir(parents=True, exist_ok=True)
            draw_face(person, 30, LFW_SIZE, random).save(files[-1])
        return files

    @cached_property
    def facenets(self) -> list[Path]:
        """Two files of weights. The second is the first with its outputs in reverse order."""
        import torch
        from facenet_pytorch import InceptionResnetV1
        from PIL import Image

        from benchmarks.plain.faces import library_mtcnn
        from faceparity.faces.torch_models import read_state_dict

        if self.weights:
            state = read_state_dict(self.weights)
        else:
            torch.manual_seed(0)
            network, detector = InceptionResnetV1(), library_mtcnn()
            crops = [detector(Image.open(file).convert("RGB")) for file in self.images(16)]
            # Without statistics of its own, a random network gives every face the same vector.
            batch = torch.stack([crop for crop in crops if crop is not None])
            torch.optim.swa_utils.update_bn([batch], network)
            state = network.state_dict()
        flipped = {k: v.flip(0) for k, v in state.items() if k.startswith("last_") and v.ndim}
        files = [self.folder / "first.pt", self.folder / "second.pt"]
        torch.save(state, files[0])
        torch.save({**state, **flipped}, files[1])
        return files
