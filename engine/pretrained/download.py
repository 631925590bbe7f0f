"""Fetching a model's files from huggingface.co, with progress.

In this file, `model` is OWNER/MODEL, perhaps with @REVISION.
"""

import io
import logging
import threading
from collections.abc import Callable
from concurrent.futures import Future, wait
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import huggingface_hub
from huggingface_hub import errors
from huggingface_hub.utils.tqdm import tqdm

from engine.errors import MachineError, UserError, is_machine_fault
from engine.events import Working
from engine.job import Job
from engine.pretrained.failures import download_failure

# All that transformers reads but the weights. A model has only some of these.
SMALL_FILES = [
    *("config.json", "model.safetensors.index.json", "chat_template.jinja", "tokenizer_config.json"),
    *("tokenizer.json", "special_tokens_map.json", "added_tokens.json", "vocab.json", "merges.txt"),
]


def download_small_files(model: str) -> Job[Path]:
    """Returns their folder in the cache. Once they are all there, the network is not asked again."""

    def fetch(repository: str, revision: str, tqdm_class: Any) -> Any:
        snapshot = partial(
            huggingface_hub.snapshot_download, repository, revision=revision, allow_patterns=SMALL_FILES
        )
        with suppress(errors.CachedRepoTreeNotFoundError, errors.LocalEntryNotFoundError):
            # Only the cached list of the model's files can tell a complete folder from a partial one.
            huggingface_hub.get_cached_repo_tree(repository, revision=revision)
            return snapshot(local_files_only=True)
        try:
            return snapshot(tqdm_class=tqdm_class)
        except errors.IncompleteSnapshotError as error:  # offline, where transformers too uses what is there
            if all(Path(error.snapshot_path, name).exists() for name in ("config.json", "tokenizer.json")):
                return error.snapshot_path
            raise

    return _with_progress(model, "config.json", fetch)


def download(model: str, name: str) -> Job[Path]:
    """One file. If it is in the cache and the revision is a commit, the network is not asked."""
    return _with_progress(model, name, partial(huggingface_hub.hf_hub_download, filename=name))


def _with_progress(model: str, name: str, fetch: Callable[..., Any]) -> Job[Path]:
    # Its warnings would be written over the playground's screen.
    logging.getLogger("huggingface_hub").setLevel(logging.ERROR)
    repository, _, revision = model.partition("@")
    revision = revision or "main"
    bars: list[Any] = []
    path: Future[str] = Future()

    class SilentBar(tqdm):
        def __init__(self, *args: Any, **kwargs: Any) -> None:
            super().__init__(*args, **kwargs | {"file": io.StringIO(), "disable": False})  # type: ignore[no-untyped-call]
            bars.append(self)

    def work() -> None:
        try:
            path.set_result(fetch(repository, revision=revision, tqdm_class=SilentBar))
        except Exception as error:
            kind = MachineError if is_machine_fault(error) else UserError
            path.set_exception(kind(download_failure(error, repository, revision, name)))

    # A daemon, so that quitting never waits for a large file.
    threading.Thread(target=work, daemon=True).start()
    while not wait([path], timeout=0.05).done:
        total = bars[0].total if bars else None
        size = f" ({total / 1e6:,.0f} MB)" if total and total > 1e6 else ""
        doing = "downloading" if bars else "looking for"
        yield Working(f"{doing} {repository}{size}", bars[0].n / total if total else None)
    return Path(path.result())
