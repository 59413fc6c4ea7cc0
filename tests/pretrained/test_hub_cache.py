"""What is asked of the hub and when, through its real client and a hub on loopback."""

import hashlib
import json
import socket
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import huggingface_hub
import pytest

from headwise.pretrained import hub
from headwise.pretrained.opening import open_model
from headwise.pretrained.own import write_own

NAME = "owner/translator"


class Hub(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url, self.commit = f"http://127.0.0.1:{self.server_port}", "a" * 40
        self.files, self.refused, self.asked = {}, set(), []
        self.looked_up = []  # every host that the process wanted, this one or not


class Handler(BaseHTTPRequestHandler):
    def do_HEAD(self):
        server, file = self.server, self.path.rpartition("/")[2]
        server.asked.append(self.path)
        listing = {"id": NAME, "siblings": [{"rfilename": name} for name in server.files]}
        body = json.dumps(listing).encode() if self.path.startswith("/api/") else server.files[file]
        self.send_response(403 if file in server.refused else 200)
        self.send_header("X-Repo-Commit", server.commit)
        self.send_header("ETag", hashlib.sha256(body).hexdigest())
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        return body

    def do_GET(self):
        self.wfile.write(self.do_HEAD())

    def log_message(self, *_):
        pass


@pytest.fixture
def server(random_model, tmp_path, monkeypatch):
    (folder := tmp_path / "model").mkdir()
    write_own(folder, random_model())
    look_up = socket.getaddrinfo

    def only_loopback(host, *arguments, **options):
        server.looked_up.append(host)
        assert host == "127.0.0.1"
        return look_up(host, *arguments, **options)

    with Hub() as server:
        server.files = {file.name: file.read_bytes() for file in folder.iterdir()}
        files_at = server.url + "/{repo_id}/resolve/{revision}/{filename}"
        monkeypatch.setattr("huggingface_hub.constants.ENDPOINT", server.url)
        monkeypatch.setattr("huggingface_hub.constants.HUGGINGFACE_CO_URL_TEMPLATE", files_at)
        monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", False)
        monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path / "cache"))
        monkeypatch.setattr("huggingface_hub.hf_api.api.endpoint", server.url)
        monkeypatch.setattr(socket, "getaddrinfo", only_loopback)
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def translate(server, cli):
    def run(model=NAME):
        server.asked.clear()
        server.looked_up.clear()
        return cli("translate", model, "--raw", "--precision=fp32", stdin=b"A house.\n")

    return run


def test_a_cached_model_and_a_folder_use_no_network_and_show_no_bar(server, translate, tmp_path):
    code, first, _ = translate()
    assert code == 0 and server.asked and server.looked_up
    for model in NAME, f"{NAME}@main", f"{NAME}@{server.commit}", tmp_path / "model":
        code, again, said = translate(model)
        assert (code, again) == (0, first) and not server.asked and not server.looked_up
        assert "Fetching" not in said and "%" not in said


def test_a_download_that_failed_is_finished_by_the_next_run(server, translate):
    server.refused.add("model.safetensors")
    code, _, said = translate()
    assert code == 2 and "cannot be downloaded" in said
    server.refused.clear()
    assert translate()[0] == 0
    assert not any(path.endswith("vocabulary.model") for path in server.asked)


def test_a_newer_revision_is_used_only_once_it_is_asked_for(server, translate):
    translate()
    old, server.commit = server.commit, "b" * 40
    assert hub.downloaded(NAME).name == old
    open_model(f"{NAME}@{server.commit}")
    assert hub.downloaded(NAME).name == old
    server.commit = "c" * 40
    huggingface_hub.hf_hub_download(NAME, "config.json")  # as `hf download NAME config.json` does
    assert translate()[0] == 0 and hub.downloaded(NAME).name == server.commit


@pytest.mark.parametrize(("kind", "is_whole"), [("vit", True), ("whisper", False)])
def test_a_preprocessor_stands_in_for_a_vocabulary_only_with_pictures(server, kind, is_whole):
    config = json.dumps({"model_type": kind}).encode()
    server.files = {"config.json": config, "model.safetensors": b"1", hub.PREPROCESSOR: b"{}"}
    for file in server.files:
        huggingface_hub.hf_hub_download(NAME, file)
    assert bool(hub.downloaded(NAME)) == is_whole
