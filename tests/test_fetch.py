import hashlib
import io
import tarfile
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pandas as pd
import pytest

from faceparity.data import downloads as fetch
from faceparity.errors import FaceparityError
from helpers import faceparity, write_config

CONTENT = b"weights" * 1000


def sha256(content):
    return hashlib.sha256(content).hexdigest()


@pytest.fixture
def server(monkeypatch):
    """The address of a server on this machine, and the files that it holds."""
    files = {"/good": CONTENT, "/wrong": b"other", "/cut": CONTENT}

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            content = files.get(self.path, b"")
            self.send_response(200 if content else 404)
            self.send_header("Content-Length", str(len(content)))
            self.end_headers()
            self.wfile.write(content[:100] if self.path == "/cut" else content)

        def log_message(self, *_):
            pass

    monkeypatch.setattr(fetch, "WAITS", (0, 0))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as running:
        threading.Thread(target=running.serve_forever, args=(0.01,), daemon=True).start()
        yield f"http://127.0.0.1:{running.server_port}", files
        running.shutdown()


def test_the_next_address_is_tried(server, tmp_path):
    addresses = [f"{server[0]}/{name}" for name in ("absent", "cut", "wrong", "good")]
    fetch.download(addresses, sha256(CONTENT), tmp_path / "by-hand", tmp_path / "out")
    assert [(path.name, path.read_bytes()) for path in tmp_path.iterdir()] == [("out", CONTENT)]


@pytest.mark.parametrize("name", ["absent", "cut", "wrong"])
def test_a_failure_leaves_nothing_and_says_where_to_put_the_file(server, tmp_path, name):
    arguments = [f"{server[0]}/{name}"], sha256(CONTENT), tmp_path / "by-hand", tmp_path / "out"
    with pytest.raises(FaceparityError, match=f"save it as {tmp_path / 'by-hand'}"):
        fetch.download(*arguments)
    assert not list(tmp_path.iterdir())
    (tmp_path / "by-hand").write_bytes(b"other")
    with pytest.raises(FaceparityError, match="by-hand has the sha256"):
        fetch.download(*arguments)
    (tmp_path / "by-hand").write_bytes(CONTENT)
    fetch.download(*arguments)
    assert (tmp_path / "out").read_bytes() == CONTENT


def test_the_lfw_study_downloads_its_data_and_weights(server, tmp_path):
    from faceparity.data.drawn import Crowd, write_lfw
    from faceparity.debface.networks import small
    from faceparity.faces.torch_models import to_onnx

    address, files = server
    write_lfw(Crowd(20, 2, [1] * 4, [0]), tmp_path / "source")
    for name in ("pairs.txt", "pairs_01.txt"):  # as in the real archive
        (tmp_path / "source/lfw" / name).write_text("another list\n")
    with tarfile.open(fileobj=(archive := io.BytesIO()), mode="w:gz") as tar:
        tar.add(tmp_path / "source/lfw", "lfw_funneled")
    files["/lfw.tgz"], files["/net.onnx"] = archive.getvalue(), to_onnx(small(8), (3, 112, 112))
    files["/pairs.txt"] = (tmp_path / "source/pairs.txt").read_bytes()
    downloads = {
        n: {"url": f"{address}/{n}", "sha256": sha256(files[f"/{n}"])}
        for n in ("lfw.tgz", "pairs.txt")
    }
    model = {"kind": "onnx", "weights": f"{address}/net.onnx", "sha256": sha256(files["/net.onnx"])}
    study = {"methods": ["baseline", "oracle"]}
    write_config(
        tmp_path,
        {
            "shards": 1,
            "datasets": {"lfw": {"downloads": downloads}},
            "models": {"webface": model},
            "studies": {"lfw": study},
        },
    )
    faceparity(tmp_path, "run", "lfw")
    folds = pd.read_csv(tmp_path / "results/lfw/folds.csv")
    assert (set(folds.fold), set(folds.method)) == (set(range(1, 11)), {"baseline"})
    assert (
        "left out, as it needs an attribute: Oracle"
        in (tmp_path / "results/lfw/report.html").read_text()
    )
