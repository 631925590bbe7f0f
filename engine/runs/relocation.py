"""Finding a run's data again. A moved file is the same data, which its digest confirms."""

from contextlib import suppress

from engine.config import Config
from engine.config.files import SOURCE_KEYS
from engine.data.folders import is_missing
from engine.errors import UserError, shell_quoted
from engine.runs.folder import RunFolder

RELOCATABLE = (*SOURCE_KEYS, "data.encoding")


def relocated(config: Config, run: RunFolder) -> Config:
    """A checkpoint's config, with the data where the run last found it."""
    with suppress(UserError):
        recorded = run.written_config()
        return config.with_values({key: recorded.get(key) for key in RELOCATABLE})
    return config


def require_data(config: Config, run: RunFolder) -> None:
    for key in SOURCE_KEYS:
        if is_missing(source := config.get(key)):
            raise UserError(
                f"{source} no longer exists, so the run cannot go on or be scored. Sampling still works. "
                f"If it has moved: nplm-tui resume {shell_quoted(run.path)} --set {key}=PATH"
            )
