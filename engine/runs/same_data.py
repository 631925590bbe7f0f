"""Finding a run's data again, wherever it has moved, and making sure by its digest that it is the same."""

from contextlib import suppress
from pathlib import Path

from engine.config import Config
from engine.config.files import SOURCE_KEYS
from engine.data.files.folders import is_missing
from engine.data.loading import Data, load_data
from engine.data.sources import DataChangedError
from engine.errors import UserError
from engine.events import DataNotes
from engine.job import Job
from engine.runs.checkpoint import Header
from engine.runs.folder import RunFolder, is_export
from engine.text import shell_quoted

OTHER_PYTHON = (
    "This run is of format 1, which did not keep its copy of python-docs, so it goes on with this Python's. "
    "The two differ a little, and so may its losses."
)


def relocatable(config: Config) -> tuple[str, ...]:
    """The settings that say where things are. What is found there is checked against its hash."""
    return (*SOURCE_KEYS, "data.encoding", *["finetune.base"] * bool(config.lora_rank))


def relocated(config: Config, run: RunFolder) -> Config:
    """A checkpoint's config, with the data where the run last found it."""
    with suppress(UserError):
        recorded = run.written_config()
        return config.with_values({key: recorded.get(key) for key in relocatable(config)})
    return config


def require_data(config: Config, run: RunFolder) -> None:
    for key in SOURCE_KEYS:
        if is_missing(source := config.get(key)) and is_export(run.path):
            raise UserError(f"To score an export, put its data in the working folder: {source}")
        if is_missing(source):
            raise UserError(
                f"{source} no longer exists, so the run cannot go on or be scored. Sampling still works. "
                f"If it has moved: nplm-tui resume {shell_quoted(run.path)} --set {key}=PATH"
            )


def data_of(config: Config, header: Header) -> Job[Data]:
    """`config` is the header's, with the data where it is now."""
    data = load_data(config, header.manifest)
    if data.digest == header.data_digest:
        return data
    if (
        header.manifest.python_docs is None
        and config.data.source == header.config.data.source == "python-docs"
    ):
        yield DataNotes((OTHER_PYTHON,))
        text, known = data.manifest.python_docs or "", header.tokenizer.get("characters")
        text = "".join(c for c in text if c in known or c == "\n") if known else text
        return load_data(config, data.manifest.model_copy(update={"python_docs": text}))
    if Path(config.data.source).name != Path(header.config.data.source).name:
        raise DataChangedError(
            f"{config.data.source} is not the data that this run started with, which was "
            f"{Path(header.config.data.source).name}."
        )
    raise DataChangedError(
        f"{config.data.source} has changed since this run started, so the run cannot go on or be scored. "
        "Sampling still works. If the original is elsewhere: resume --set data.source=PATH"
    )
