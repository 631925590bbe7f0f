"""Fetching a model's files from huggingface.co, with progress."""

import io
import logging
import threading
from concurrent.futures import Future, wait
from pathlib import Path
from typing import Any

from engine.errors import UserError
from engine.events import Working
from engine.training.objective import Job

FILES = ("config.json", "tokenizer.json", "model.safetensors")


def download(repository: str, name: str) -> Job[Path]:
    """A file that is in huggingface_hub's cache is used without asking the network."""
    import huggingface_hub
    from huggingface_hub.utils.tqdm import tqdm

    # Its warnings would be written over the playground's screen.
    logging.getLogger("huggingface_hub").setLevel(logging.ERROR)
    bars: list[Any] = []
    path: Future[str] = Future()

    class SilentBar(tqdm):
        def __init__(self, *args: Any, **kwargs: Any) -> None:
            super().__init__(*args, **kwargs | {"file": io.StringIO(), "disable": False})  # type: ignore[no-untyped-call]
            bars.append(self)

    def fetch() -> None:
        try:
            cached = huggingface_hub.try_to_load_from_cache(repository, name)
            if not isinstance(cached, str):
                cached = huggingface_hub.hf_hub_download(repository, name, tqdm_class=SilentBar)
            path.set_result(cached)
        except Exception as error:
            path.set_exception(error)

    # A daemon, so that quitting never waits for the network.
    threading.Thread(target=fetch, daemon=True).start()
    while not wait([path], timeout=0.05).done:
        total = bars[0].total if bars else None
        size = f" ({total / 1e6:,.0f} MB)" if total and total > 1e6 else ""
        yield Working(f"downloading {repository}{size}", bars[0].n / total if total else None)
    if error := path.exception():
        reason = str(error).strip().partition("\n")[0] or type(error).__name__
        raise UserError(
            f"Could not get {name} of hf:{repository}. Check finetune.base and the network, "
            f"or name a folder that holds {', '.join(FILES)}. The hub's client said: {reason}"
        )
    return Path(path.result())
