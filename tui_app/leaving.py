"""Stopping on a signal, and saying how to come back."""

import shlex
import signal
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

# Windows has no SIGHUP.
STOP_SIGNALS = [getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGHUP") if hasattr(signal, name)]


@contextmanager
def on_stop_signals(callback: Callable[[int], None]) -> Iterator[None]:
    """A hang-up that is ignored, as under nohup, stays ignored."""
    previous = {
        number: signal.signal(number, lambda number, _: callback(number))
        for number in STOP_SIGNALS
        if number.name != "SIGHUP" or signal.getsignal(number) != signal.SIG_IGN
    }
    try:
        yield
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)


def resume_hint(run_dir: Path) -> str:
    return f"Saved. To go on: nplm-tui resume {shlex.quote(str(run_dir))}"
