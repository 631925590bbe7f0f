"""Downloads a model's files from huggingface.co, and reports progress.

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
from huggingface_hub import HfApi, constants, errors
from huggingface_hub.utils.tqdm import tqdm

from engine.errors import MachineError, UserError, is_machine_fault
from engine.events import Working
from engine.job import Job

PICKLED_WEIGHTS = ("pytorch_model.bin", "pytorch_model.bin.index.json")
OTHER_WAYS = (
    "If you are offline or cannot reach the hub, name a folder that holds the model, "
    "or set HF_ENDPOINT to a mirror."
)
# transformers reads these files besides the weights. A model has only some of them.
SMALL_FILES = [
    *("config.json", "model.safetensors.index.json", "chat_template.jinja", "tokenizer_config.json"),
    *("tokenizer.json", "special_tokens_map.json", "added_tokens.json", "vocab.json", "merges.txt"),
]


def missing_file(source: str, name: str, has: Callable[[str], bool]) -> str:
    """Return the message for a missing file. `has(name)` says whether the model has a given file."""
    if name == "model.safetensors" and any(map(has, PICKLED_WEIGHTS)):
        return (
            f"{source} has no {name}. Its weights are a .bin file, which can run code when it is read. "
            "Load the model and its tokenizer in transformers, save both to one folder with save_pretrained, "
            "and name that folder."
        )
    return f"{source} has no {name}. It needs to be a causal language model as transformers saves one."


def download_failure(error: BaseException, repository: str, revision: str, name: str) -> str:
    source = f"hf:{repository}"

    def has(file: str) -> bool:
        try:
            return HfApi().file_exists(repository, file, revision=revision)
        except Exception:  # The original failure is the one to report.
            return False

    if isinstance(error, errors.LocalEntryNotFoundError):  # This error only wraps the real cause.
        error = error.__cause__ or error
    match error:
        case errors.HFValidationError():
            return f"{source} is not a model's name. Write hf:OWNER/MODEL, or hf:OWNER/MODEL@REVISION."
        case errors.GatedRepoError():
            return f"{source} is gated. Ask for access on its page on the hub, then run: hf auth login"
        case errors.RepositoryNotFoundError():
            return f"{source} was not found. Check its spelling. If it is private, run: hf auth login"
        case errors.RevisionNotFoundError():
            return f"{source} has no revision {revision}. After the @ goes a branch, a tag or a commit."
        case errors.RemoteEntryNotFoundError():
            return missing_file(source, name, has)
        case errors.OfflineModeIsEnabled():
            return f"{name} of {source} has not been downloaded, and HF_HUB_OFFLINE is set. Unset it."
        case errors.HfHubHTTPError() if error.response.status_code == 401:
            return f"The hub did not accept your token for {source}. To renew it: hf auth login"
        case errors.HfHubHTTPError():
            return f"The hub would not send {name} of {source}: {_first_line(error)}. {OTHER_WAYS}"
        case OSError() if error.errno and not isinstance(error, ConnectionError | TimeoutError):
            return (
                f"{name} of {source} could not be saved in {constants.HF_HUB_CACHE}: {error.strerror}. "
                "HF_HUB_CACHE can name another folder."
            )
    return f"Could not download {name} of {source}: {_first_line(error)}. {OTHER_WAYS}"


def _first_line(error: BaseException) -> str:
    return str(error).strip().partition("\n")[0].rstrip(".") or type(error).__name__


def download_small_files(model: str) -> Job[Path]:
    """Download every file but the weights, and return the folder. If all are cached, no network is used."""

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
        except errors.IncompleteSnapshotError as error:  # When offline, make do with what is cached.
            if all(Path(error.snapshot_path, name).exists() for name in ("config.json", "tokenizer.json")):
                return error.snapshot_path
            raise

    return _with_progress(model, "config.json", fetch)


def download(model: str, name: str) -> Job[Path]:
    """Download one file. If it is cached and the revision is a commit, the network is not used."""
    return _with_progress(model, name, partial(huggingface_hub.hf_hub_download, filename=name))


def _with_progress(model: str, name: str, fetch: Callable[..., Any]) -> Job[Path]:
    # The library's warnings would be written over the playground's screen.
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

    # The thread is a daemon, so that quitting never waits for a large file.
    threading.Thread(target=work, daemon=True).start()
    while not wait([path], timeout=0.05).done:
        total = bars[0].total if bars else None
        size = f" ({total / 1e6:,.0f} MB)" if total and total > 1e6 else ""
        doing = "downloading" if bars else "looking for"
        yield Working(f"{doing} {repository}{size}", bars[0].n / total if total else None)
    return Path(path.result())
