"""The embedded data, and downloads from a server on this machine."""

import hashlib
import socket
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler
from threading import Thread

import pytest

from engine.config import DataSettings
from engine.config.data import DOWNLOADED_SOURCES
from engine.data import sources
from engine.data.corpus import load_corpus
from engine.data.labelled import load_labelled
from engine.errors import UserError

PLAY = b"To be, or not to be: that is the question.\n"
SHAKESPEARE = DataSettings(source="shakespeare", kind="text")


@pytest.fixture
def point_at(tmp_path, monkeypatch):
    monkeypatch.setenv("NPLM_TUI_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")

    def point_at(port):
        download = sources.Download(f"http://127.0.0.1:{port}/play.txt", hashlib.sha256(PLAY).hexdigest())
        monkeypatch.setattr(sources, "DOWNLOADS", {"shakespeare": download})

    return point_at


@pytest.fixture
def served_file(tmp_path, point_at):
    with HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path)) as server:
        thread = Thread(target=server.serve_forever, args=(0.01,))
        thread.start()
        point_at(server.server_port)
        yield tmp_path / "play.txt"
        server.shutdown()
        thread.join()


def test_names_have_the_same_split_as_lines_and_as_rows():
    lines, rows = load_corpus(DataSettings()), load_labelled(DataSettings(kind="labelled"))
    assert (
        (lines.items, lines.duplicates, lines.notes)
        == (rows.items, rows.duplicates, ())
        == (32_257, 2_564, ())
    )
    assert {split: [row.texts[0] for row in part] for split, part in rows.splits.items()} == lines.splits
    assert {row.label for row in rows.splits["val"]} == {"F", "M"}
    assert not set(lines.splits["train"]) & set(lines.splits["val"] + lines.splits["test"])


def test_the_split_of_the_names_never_changes():
    # Stored runs resume only on the same data, so a change here strands them.
    assert load_corpus(DataSettings()).splits["train"][:2] == ["jaclyn", "avianni"]


def test_python_docs_do_not_repeat_train_in_validation():
    corpus = load_corpus(DataSettings(source="python-docs", kind="text"))
    (train,), (val,), _ = corpus.splits.values()
    stretches = [val[start : start + 100] for start in range(0, len(val) - 100, 100)]
    assert corpus.items > 300_000
    assert sum(stretch in train for stretch in stretches) < 0.05 * len(stretches)


def test_a_misspelt_source_gets_a_suggestion(tmp_path):
    with pytest.raises(UserError, match="Did you mean shakespeare"):
        load_corpus(DataSettings(source=str(tmp_path / "shakespear")))


def test_the_settings_know_which_sources_are_downloads():
    assert set(sources.DOWNLOADS) == set(DOWNLOADED_SOURCES)


def test_a_download_is_cached_and_mended(served_file, tmp_path):
    served_file.write_bytes(PLAY)
    first = load_corpus(SHAKESPEARE)
    assert first.items == len(PLAY)
    (tmp_path / "cache" / "shakespeare.txt").write_bytes(b"damaged")
    assert load_corpus(SHAKESPEARE) == first
    served_file.unlink()
    assert load_corpus(SHAKESPEARE) == first


def test_a_download_with_another_hash_is_refused_and_not_kept(served_file):
    served_file.write_bytes(b"<html>Sign in to the network</html>")
    with pytest.raises(UserError, match="not the expected file"):
        load_corpus(SHAKESPEARE)
    assert not list(sources.cache_folder().iterdir())


def test_offline_the_error_says_how_to_use_a_local_copy(point_at):
    with socket.socket() as not_listening:
        not_listening.bind(("127.0.0.1", 0))
        point_at(not_listening.getsockname()[1])
        with pytest.raises(UserError, match=r"play\.txt .*--set data\.source=FILE"):
            load_corpus(SHAKESPEARE)
