"""The real client, against a stand-in for the hub on this computer."""

import errno
import hashlib
import json
import sys
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import unquote, urlsplit

import huggingface_hub
import pytest
from huggingface_hub import constants, file_download

from engine.errors import MachineError, UserError
from engine.events import Working
from engine.job import finish
from engine.pretrained.download import download, download_small_files
from engine.pretrained.hub import load_hub_model
from tests.engine.finetune.llama import chat_config, saved_llama
from tests.helpers import child, command, outcome, train, wait_for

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


def commit_of(files):
    return hashlib.sha1(repr(files).encode()).hexdigest()


def listing(path):
    """What the hub gives for OWNER/MODEL, which names its commit, and for OWNER/MODEL/tree/COMMIT."""
    owner, model, *rest = path.split("/")
    if (repository := f"{owner}/{model}") not in MODELS:
        return answer(f"/{repository}/resolve/main/")
    files = MODELS[repository]["main"]
    tree = [{"type": "file", "path": name, "size": len(body), "oid": "0"} for name, body in files.items()]
    return (
        200,
        {},
        json.dumps(tree if "tree" in rest else {"id": repository, "sha": commit_of(files)}).encode(),
    )


def answer(path):
    """The status, headers and body that the hub gives for /OWNER/MODEL/resolve/REVISION/FILE."""
    if path.startswith("/api/models/"):
        return listing(urlsplit(path).path.removeprefix("/api/models/"))
    repository, _, rest = unquote(path[1:]).partition("/resolve/")
    revision, _, name = rest.rpartition("/")
    if repository not in MODELS:
        return *REFUSALS.get(repository, (401, {"X-Error-Code": "RepoNotFound"})), b""
    revisions = MODELS[repository] | {commit_of(files): files for files in MODELS[repository].values()}
    if revision not in revisions:
        return 404, {"X-Error-Code": "RevisionNotFound"}, b""
    if (body := revisions[revision].get(name)) is None:
        return 404, {"X-Error-Code": "EntryNotFound"}, b""
    digest = hashlib.sha1(body).hexdigest()
    return 200, {"X-Repo-Commit": commit_of(revisions[revision]), "ETag": digest}, body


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
        ("jo/down", "would not send.*503.*HF_ENDPOINT"),
        ("jo/unreachable", "offline.*HF_ENDPOINT"),
        ("jo/two words/more", "not a model's name"),
    ],
)
def test_a_failure_keeps_its_cause(model, cause):
    with pytest.raises(UserError, match=cause) as failure:
        weights_of(model)
    assert "\n" not in str(failure.value)


@pytest.mark.parametrize(
    ("model", "cause"), [("jo/plian", "spelling.*private"), ("jo/unreachable", "HF_ENDPOINT")]
)
def test_so_does_a_failure_to_list_a_model(model, cause):
    with pytest.raises(UserError, match=cause):
        finish(download_small_files(model))


def publish(monkeypatch, **form):
    saved_llama(**form)
    files = {path.name: path.read_bytes() for path in Path("model").iterdir()}
    monkeypatch.setitem(MODELS, "jo/llama", {"main": files})


def test_a_model_that_hf_download_fetched_works_offline(monkeypatch):
    publish(monkeypatch, template=None)  # so that a file which some models have does not exist
    huggingface_hub.snapshot_download("jo/llama")
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    assert command("sample", "hf:jo/llama", "--max-tokens", 2).status == 0


def test_so_does_one_of_which_only_the_needed_files_were_fetched(monkeypatch):
    publish(monkeypatch)
    for name in ("config.json", "tokenizer.json", "tokenizer_config.json", WEIGHTS):
        huggingface_hub.hf_hub_download("jo/llama", name)
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    assert not finish(load_hub_model("hf:jo/llama")).tokenizer.chat_template
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)  # and online, the rest is fetched
    assert finish(load_hub_model("hf:jo/llama")).tokenizer.chat_template


def test_a_model_in_shards_is_fetched_once_and_the_hub_is_not_asked_again(monkeypatch):
    publish(monkeypatch, shard_size="20KB")
    run = train(chat_config({"finetune.base": "hf:jo/llama"}, steps=1))
    asked = []
    monkeypatch.setattr(Hub, "do_GET", lambda self: asked.append(self.path))
    monkeypatch.setattr(Hub, "do_HEAD", Hub.do_GET)
    assert command("eval", run.path).status == command("sample", "hf:jo/llama", "--max-tokens", 1).status == 0
    assert not asked


def test_a_download_reports_progress(monkeypatch):
    events = []

    def fetch(repository, filename, revision, tqdm_class):
        with tqdm_class(total=4_000_000) as bar:
            bar.update(1_000_000)
            wait_for(lambda: Working("downloading jo/plain (4 MB)", 0.25) in events)
        return filename

    monkeypatch.setattr(huggingface_hub, "hf_hub_download", fetch)
    for event in download("jo/plain", WEIGHTS):
        events.append(event)
    assert events


IN_THE_PLAYGROUND = """
import multiprocessing, sys
from engine.pretrained.download import download
from engine.job import finish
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
    with pytest.raises(MachineError, match=r"could not be saved in .*cache: No space left"):
        weights_of("jo/plain")
