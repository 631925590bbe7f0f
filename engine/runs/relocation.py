"""Finding a run's data again. A moved file is the same data, which its digest confirms."""

from contextlib import suppress
from pathlib import Path

from engine.config import Config
from engine.config.data import BUILT_IN_SOURCES
from engine.config.files import SOURCE_KEYS
from engine.errors import UserError
from engine.runs.folder import RunFolder

RELOCATABLE = (*SOURCE_KEYS, "data.encoding")


def relocated(config: Config, run: RunFolder) -> Config:
    """A checkpoint's config, with the data where the run last found it."""
    with suppress(UserError):
        recorded = run.config()
        return config.with_values({key: recorded.get(key) for key in RELOCATABLE})
    return config


def require_data(config: Config, run: RunFolder) -> None:
    for key in SOURCE_KEYS:
        if (source := config.get(key)) and source not in BUILT_IN_SOURCES and not Path(source).exists():
            raise UserError(
                f"{source} no longer exists, so the run cannot go on or be scored. Sampling still works. "
                f"If it has moved: nplm-tui resume {run.path} --set {key}=PATH"
            )
