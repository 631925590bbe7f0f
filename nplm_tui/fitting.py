"""fit: from a file to a trained model."""

from collections.abc import Mapping
from contextlib import closing
from typing import TYPE_CHECKING, Any, NoReturn

from nplm_tui.run import AnyPath, Run, as_path, as_settings, load

if TYPE_CHECKING:
    from engine.events import Reading


def fit(
    file: AnyPath,
    settings: Mapping[str, Any] | None = None,
    out: AnyPath | None = None,
    *,
    minutes: float = 1.0,
    progress: bool | None = None,
) -> Run:
    """Races some models on a file, as `nplm-tui fit` does, and returns the best.

    An interrupt saves the race. The same call with the same `out` goes on with it.
    """
    from engine.errors import UserError
    from engine.fit.record import open_fit
    from engine.runs.lock import RunLock

    def refuse(options: list["Reading"]) -> NoReturn:
        ways = "".join(f"\n  {option.values}  # {option.about}" for option in options)
        raise UserError(f"{file} can be read in several ways. Give one of these as `settings`:{ways}")

    given = as_settings({**(settings or {}), "data.source": file})
    folder = open_fit(given, minutes, as_path(out) if out else None, refuse)
    from engine.fit import race
    from nplm_tui.foreground import watch

    with RunLock(folder) as run_lock, closing(race.fit(run_lock)) as job:
        watch(job, progress)
    return load(folder.path)
