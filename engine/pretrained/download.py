"""Fetching a model's files from huggingface.co, with progress."""

import io
import logging
import threading
from concurrent.futures import Future, wait
from pathlib import Path
from typing import Any

from engine.errors import MissingFileError, UserError
from engine.events import Working
from engine.job import Job


def download(model: str, name: str) -> Job[Path]:
    """`model` is OWNER/MODEL, perhaps with @REVISION. A cached file is used without asking the network."""
    import huggingface_hub
    from huggingface_hub.utils.tqdm import tqdm

    from engine.pretrained.failures import download_failure, is_missing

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

    def fetch() -> None:
        file: object = None  # from the cache: a path, None, or a sign that the hub once had no such file
        try:
            file = huggingface_hub.try_to_load_from_cache(repository, name, revision=revision)
            if not isinstance(file, str):
                file = huggingface_hub.hf_hub_download(
                    repository, name, revision=revision, tqdm_class=SilentBar
                )
            path.set_result(str(file))
        except Exception as error:
            kind = MissingFileError if is_missing(error) or file is not None else UserError
            path.set_exception(kind(download_failure(error, repository, revision, name)))

    # A daemon, so that quitting never waits for the network.
    threading.Thread(target=fetch, daemon=True).start()
    while not wait([path], timeout=0.05).done:
        total = bars[0].total if bars else None
        size = f" ({total / 1e6:,.0f} MB)" if total and total > 1e6 else ""
        yield Working(f"downloading {model}{size}", bars[0].n / total if total else None)
    return Path(path.result())
