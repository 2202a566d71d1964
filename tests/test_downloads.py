"""Downloads from a server on this machine that misbehaves to order."""

import hashlib
import random
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import pytest

from faceparity import runtime as progress
from faceparity.data import downloads as fetch
from faceparity.errors import FaceparityError
from test_archives import tarred, zipped

CUT = 2 * fetch.CHUNK_BYTES
OLD, NEW = (zipped({"a": random.Random(seed).randbytes(2_500_000)}) for seed in (0, 1))


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        plan = self.server.plan
        fault = plan.faults.pop(0) if plan.faults else None
        plan.ranges.append(self.headers["Range"])
        if fault == "stall":
            plan.over.wait()
        if fault in ("drop", "stall"):
            return
        if isinstance(fault, int):
            self.send_response(fault)
            if fault == 429:
                self.send_header("Retry-After", "9")
            self.end_headers()
            return
        tag = f'"{hashlib.sha1(plan.content).hexdigest()}"'
        is_current = not plan.if_range or self.headers["If-Range"] in (None, tag)
        start = 0
        if self.headers["Range"] and plan.resumes and is_current:
            start = int(self.headers["Range"].removeprefix("bytes=").rstrip("-"))
        size = len(plan.content)
        self.send_response(416 if start >= size else 206 if start else 200)
        if 0 < start < size:
            self.send_header("Content-Range", f"bytes {start}-{size - 1}/{size}")
        if plan.tags:
            self.send_header("ETag", tag)
        if plan.lengths:
            self.send_header("Content-Length", str(max(0, size - start)))
        self.end_headers()
        self.wfile.write(plan.content[start : start + CUT if fault == "cut" else None])

    def log_message(self, *_):
        pass


@pytest.fixture
def plan(monkeypatch, tmp_path):
    plan = SimpleNamespace(content=OLD, faults=[], ranges=[], waits=[], over=threading.Event())
    plan.resumes = plan.if_range = plan.tags = plan.lengths = True
    monkeypatch.setattr(fetch, "time", SimpleNamespace(sleep=plan.waits.append))
    monkeypatch.setenv("no_proxy", "127.0.0.1")

    def download(expected=None, name="set.zip"):
        found = fetch.download([address], expected, tmp_path / name, tmp_path / "out")
        assert found == hashlib.sha256(plan.content).hexdigest()
        assert [(p.name, p.read_bytes()) for p in tmp_path.iterdir()] == [("out", plan.content)]

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        address = f"http://127.0.0.1:{server.server_port}/file"
        server.plan, plan.download = plan, download
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield plan
        plan.over.set()
        server.shutdown()


def test_passing_faults_are_waited_out(plan, monkeypatch):
    monkeypatch.setattr(fetch, "TIMEOUT", 2)
    plan.faults += [503, "drop", 429, "stall"]
    plan.download()
    assert plan.waits == [1, 2, 9, 8]


@pytest.mark.parametrize(("fault", "tries"), [(404, 1), (403, 1), (500, 7), ("drop", 3)])
def test_lasting_faults_end_the_tries(plan, fault, tries):
    plan.faults += [fault] * 20
    with pytest.raises(FaceparityError, match="The download failed"):
        plan.download()
    assert len(plan.ranges) == tries


def test_a_download_goes_on_for_as_long_as_it_gets_further(plan):
    plan.faults += ["cut"] * 9
    plan.download()
    assert plan.ranges == [None] + [f"bytes={n * CUT}-" for n in range(1, 10)]


def test_a_server_that_ignores_ranges_is_read_from_the_start(plan):
    plan.resumes, plan.faults = False, ["cut"]
    plan.download()


def fail_halfway(plan, expected=None):
    plan.faults += ["cut", 404]
    with pytest.raises(FaceparityError, match="404"):
        plan.download(expected)
    plan.ranges.clear()


def test_the_next_run_continues(plan, tmp_path):
    fail_halfway(plan)
    assert all(path.name.startswith(".") for path in tmp_path.iterdir())
    plan.download()
    assert plan.ranges == [f"bytes={CUT}-"]


@pytest.mark.parametrize("content", [NEW, zipped({"short": ""})], ids=["as long", "shorter"])
@pytest.mark.parametrize("ignored", ["nothing", "if_range", "tags"])
@pytest.mark.parametrize("is_pinned", [False, True])
def test_two_versions_of_a_file_are_never_joined(plan, content, ignored, is_pinned):
    setattr(plan, ignored, False)
    expected = hashlib.sha256(content).hexdigest() if is_pinned else None
    fail_halfway(plan, expected)
    plan.content = content
    plan.download(expected)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("set.zip", b"\n<!DOCTYPE html><title>Sign in</title>", "is a web page, not set.zip"),
        ("pairs.txt", b"<html></html>", "is a web page"),
        ("set.zip", OLD[:-9], "cut short"),
        ("set.zip", zipped({"inner.zip": zipped({"a": ""}), "b": "b" * 500})[:400], "cut short"),
        ("set.tgz", tarred({"a": OLD})[:CUT], "cut short"),
        ("set.tar", tarred({"a": b"a", "b": b"b"}, "w")[:1024], "cut short"),
    ],
    ids=range(6),
)
def test_without_a_checksum_a_wrong_body_is_still_not_kept(plan, tmp_path, name, content, message):
    plan.content, plan.lengths = content, False
    with pytest.raises(FaceparityError, match=message):
        plan.download(name=name)
    assert not list(tmp_path.iterdir())
    (tmp_path / name).write_bytes(content)
    with pytest.raises(FaceparityError, match=f"{message}.*Replace or remove it"):
        plan.download(name=name)


@pytest.mark.parametrize(("name", "mode"), [("set.tar", "w"), ("set.tgz", "w:gz")])
def test_a_whole_tar_file_of_unknown_length_is_kept(plan, name, mode):
    plan.content, plan.lengths = tarred({"a": OLD}, mode), False
    plan.download(name=name)


def test_progress_reaches_the_terminal(plan, monkeypatch, caplog):
    monkeypatch.setattr(progress, "LONGEST_WAIT", 0)
    with caplog.at_level(progress.NOTICE):
        plan.download()
    assert all(f" {done}/3 " in caplog.text for done in (1, 2, 3))
