import os
import pickle
from importlib.resources import files

import numpy as np
import pytest
import torch

from faceparity.faces.torch_models import read_state_dict
from legacy_weights import View, write_legacy

NUMBERS = np.arange(12, dtype=np.float32)
VIEWS = {
    "whole": View(NUMBERS, 0, (2, 6), (6, 1)),
    "transposed": View(NUMBERS, 2, (2, 3), (1, 4)),
    "half": View(np.array([0.5, -2], np.float16), 0, (2,), (1,)),
    "count": View(np.array([7, 2**40]), 1, (), ()),
    "empty": View(np.empty(0, np.float32), 0, (0,), (1,)),
}


@pytest.mark.parametrize("device", ["cpu", "cuda:3"])
def test_legacy_tensors_keep_their_offsets_strides_and_types(tmp_path, device):
    state = read_state_dict(write_legacy(tmp_path / "w.pt", VIEWS, device))
    assert {name: (value.tolist(), value.dtype) for name, value in state.items()} == {
        "whole": ([[0, 1, 2, 3, 4, 5], [6, 7, 8, 9, 10, 11]], torch.float32),
        "transposed": ([[2, 6, 10], [3, 7, 11]], torch.float32),
        "half": ([0.5, -2], torch.float16),
        "count": (2**40, torch.int64),
        "empty": ([], torch.float32),
    }


@pytest.mark.parametrize("name", ["pnet", "rnet", "onet"])
def test_real_legacy_files_read_as_torch_reads_them(name):
    path = files("facenet_pytorch") / "data" / f"{name}.pt"
    trusted = torch.load(path, weights_only=False)
    torch.testing.assert_close(read_state_dict(path), trusted, rtol=0, atol=0, check_stride=True)


def test_no_part_of_a_legacy_file_runs_code(tmp_path):
    class Trap:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    path = tmp_path / "w.pt"
    parts = [0x1950A86A20F9469CFC6C, 1001, {}, {}, []]
    for place in range(len(parts)):
        trapped = [*parts[:place], Trap(), *parts[place + 1 :]]
        path.write_bytes(b"".join(pickle.dumps(part, 2) for part in trapped))
        with pytest.raises(pickle.UnpicklingError, match="asks to run .*mkdir"):
            read_state_dict(path)
    assert not (tmp_path / "ran").exists()


def test_a_legacy_file_cut_anywhere_is_refused(tmp_path):
    path = write_legacy(tmp_path / "w.pt", {name: VIEWS[name] for name in ("whole", "count")})
    whole = path.read_bytes()
    for length in range(len(whole)):
        path.write_bytes(whole[:length])
        with pytest.raises((EOFError, ValueError, pickle.UnpicklingError)):
            read_state_dict(path)


def test_a_legacy_tensor_cannot_reach_outside_its_storage(tmp_path):
    path = write_legacy(tmp_path / "w.pt", {"w": View(NUMBERS, 8, (5,), (1,))})
    with pytest.raises(RuntimeError, match="out of bounds"):
        read_state_dict(path)
