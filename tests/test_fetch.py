import hashlib
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from faceparity.data import downloads as fetch
from faceparity.data.dataset import Source
from faceparity.data.reading import read_dataset
from faceparity.errors import FaceparityError
from helpers import pending, write_config
from test_archives import tarred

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
    address, files = server
    # The real archive has a list of its own.
    inside = ("pairs.txt", "pairs_01.txt", "A/A_0001.jpg")
    files["/lfw.tgz"] = tarred({f"lfw_funneled/{name}": b"another list\n" for name in inside})
    files["/pairs.txt"] = b"2\t1\nA\t1\t2\nA\t1\tB\t1\nC\t1\t2\nC\t1\tD\t1\n"
    downloads = {
        name: {"url": f"{address}/{name}", "sha256": sha256(files[f"/{name}"])}
        for name in ("lfw.tgz", "pairs.txt")
    }
    model = {"kind": "onnx", "weights": f"{address}/good", "sha256": sha256(CONTENT)}
    config = {"datasets": {"lfw": {"downloads": downloads}}, "models": {"webface": model}}
    write_config(tmp_path, config)
    jobs = pending(tmp_path, "lfw")
    assert (jobs["download"], jobs["unpack"]) == (3, 1)

    for name, entry in downloads.items():
        fetch.download([entry["url"]], entry["sha256"], tmp_path / "by-hand", tmp_path / name)
    fetch.unpack_all({name: tmp_path / name for name in downloads}, tmp_path / "unpacked")
    dataset = read_dataset("lfw", Source(tmp_path / "data", folder=tmp_path / "unpacked"))
    assert dataset.pairs.fold.tolist() == [1, 1, 2, 2]
