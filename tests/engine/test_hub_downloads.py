"""The real client, against a stand-in for the hub on this computer."""

import errno
import hashlib
import sys
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import unquote

import pytest
from huggingface_hub import constants, file_download

from engine.errors import UserError
from engine.job import finish
from engine.pretrained.download import download
from tests.helpers import child, outcome

WEIGHTS = "model.safetensors"
MODELS = {
    "jo/plain": {"main": {WEIGHTS: b"newest"}, "v1": {WEIGHTS: b"first"}, "refs/pr/1": {WEIGHTS: b"offered"}},
    "jo/sharded": {"main": {"model.safetensors.index.json": b"{}"}},
    "jo/pickled": {"main": {"pytorch_model.bin": b"old"}},
    "jo/empty": {"main": {}},
}
REFUSALS = {
    "jo/gated": (401, {"X-Error-Code": "GatedRepo"}),
    "jo/expired": (401, {"X-Error-Message": "Invalid credentials in Authorization header"}),
    "jo/down": (503, {}),
}


def answer(path):
    """The status, headers and body that the hub gives for /OWNER/MODEL/resolve/REVISION/FILE."""
    repository, _, rest = unquote(path[1:]).partition("/resolve/")
    revision, _, name = rest.rpartition("/")
    if repository not in MODELS:
        return *REFUSALS.get(repository, (401, {"X-Error-Code": "RepoNotFound"})), b""
    if revision not in MODELS[repository]:
        return 404, {"X-Error-Code": "RevisionNotFound"}, b""
    if (body := MODELS[repository][revision].get(name)) is None:
        return 404, {"X-Error-Code": "EntryNotFound"}, b""
    digest = hashlib.sha1(body).hexdigest()
    return 200, {"X-Repo-Commit": digest, "ETag": digest}, body


class Hub(BaseHTTPRequestHandler):
    def do_GET(self):
        if "unreachable" in self.path:
            return
        status, headers, body = answer(self.path)
        self.send_response(status)
        for name, value in (headers | {"Content-Length": len(body)}).items():
            self.send_header(name, value)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    do_HEAD = do_GET

    def log_message(self, *_):
        pass


@pytest.fixture(autouse=True)
def _hub(monkeypatch):
    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        address = f"http://127.0.0.1:{server.server_port}"
        settings = {
            "ENDPOINT": address,
            "HUGGINGFACE_CO_URL_TEMPLATE": address + "/{repo_id}/resolve/{revision}/{filename}",
            "HF_HUB_CACHE": str(Path("cache").resolve()),
            "HF_HUB_DISABLE_IMPLICIT_TOKEN": True,
            "HF_HUB_DISABLE_TELEMETRY": True,
            "HF_HUB_OFFLINE": False,
        }
        for name, value in settings.items():
            monkeypatch.setattr(constants, name, value)
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setattr(time, "sleep", lambda _: None)  # between the client's retries
        yield
        server.shutdown()


def weights_of(model):
    return finish(download(model, WEIGHTS)).read_bytes()


def test_each_revision_is_fetched_once_and_then_works_offline(monkeypatch, capfd):
    expected = {"jo/plain": b"newest", "jo/plain@v1": b"first", "jo/plain@refs/pr/1": b"offered"}
    assert {model: weights_of(model) for model in expected} == expected
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    assert {model: weights_of(model) for model in expected} == expected
    assert capfd.readouterr() == ("", "")
    with pytest.raises(UserError, match="HF_HUB_OFFLINE"):
        weights_of("jo/sharded")


@pytest.mark.parametrize(
    ("model", "cause"),
    [
        ("jo/plian", "spelling.*private"),
        ("jo/gated", "is gated"),
        ("jo/expired", "your token"),
        ("jo/plain@v9", "no revision v9"),
        ("jo/pickled", r"\.bin file"),
        ("jo/empty", "has no model.safetensors"),
        ("jo/down", "would not send.*503"),
        ("jo/unreachable", "offline"),
        ("jo/two words/more", "not a model's name"),
    ],
)
def test_a_failure_keeps_its_cause(model, cause):
    with pytest.raises(UserError, match=cause) as failure:
        weights_of(model)
    assert "\n" not in str(failure.value)


IN_THE_PLAYGROUND = """
import multiprocessing, sys
from engine.pretrained.download import download
from engine.experiment.session import finish
multiprocessing.set_start_method("spawn")  # as on macOS
sys.stderr.fileno = lambda: -1  # as inside Textual
print(finish(download("jo/plain", "model.safetensors")).read_text())
"""


def test_a_download_needs_no_real_standard_error():
    hub = {
        "HF_ENDPOINT": constants.ENDPOINT,
        "HF_HOME": str(Path("home").resolve()),
        "HF_HUB_CACHE": constants.HF_HUB_CACHE,
    }
    with child("-c", IN_THE_PLAYGROUND, program=(sys.executable,), env=hub) as process:
        assert outcome(process).out == "newest\n"


def test_a_full_disk_is_not_blamed_on_the_network(monkeypatch):
    def full_disk(*_, **__):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(file_download, "http_get", full_disk)
    with pytest.raises(UserError, match=r"could not be saved in .*cache: No space left"):
        weights_of("jo/plain")
