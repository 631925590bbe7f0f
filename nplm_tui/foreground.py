"""Run a job (a generator of events): show progress, save on an interrupt, and then restore torch's state."""

import signal
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager

from engine.events import DataNotes, Event, Notice, Progress, Unsaved
from engine.job import Job, Result
from engine.text import visible
from engine.user_code.children import safe_child_imports

REDRAW_SECONDS = 0.2
BAR_WIDTH = 20


@contextmanager
def leaving_torch_as_it_was() -> Iterator[None]:
    """Turn gradients on for the block, and afterwards restore torch's random state and thread count."""
    import torch

    threads = torch.get_num_threads()
    gpus = range(torch.cuda.device_count() if torch.cuda.is_initialized() else 0)  # type: ignore[no-untyped-call]
    try:
        with torch.random.fork_rng(devices=gpus), torch.inference_mode(False), torch.enable_grad():
            yield
    finally:
        torch.set_num_threads(threads)


def watch(job: Job[Result], progress: bool | None = False) -> Result:
    """Run a job and return its result. If `progress` is None, it is shown in a notebook or a terminal."""
    if progress is None:
        progress = "ipykernel" in sys.modules or sys.stdout.isatty()
    with (
        leaving_torch_as_it_was(),
        safe_child_imports(),
        _Interrupts() as interrupts,
        closing(_Display(progress)) as display,
        closing(job),
    ):
        while not interrupts.is_pending:
            try:
                event = next(job)
            except StopIteration as end:
                result: Result = end.value
                return result
            if isinstance(event, Unsaved):
                interrupts.has_unsaved_steps = event.has_steps
            display.show(event)
    raise KeyboardInterrupt


class _Interrupts:
    """Delays Ctrl+C until the current step has ended, so that the weights are never left half updated."""

    def __enter__(self) -> "_Interrupts":
        self.has_unsaved_steps = self.is_pending = False
        is_main = threading.current_thread() is threading.main_thread()  # Only this thread gets signals.
        self._previous = signal.signal(signal.SIGINT, self._interrupted) if is_main else None
        return self

    def __exit__(self, *exception: object) -> None:
        if self._previous is not None:
            signal.signal(signal.SIGINT, self._previous)

    def _interrupted(self, *_: object) -> None:
        if not self.has_unsaved_steps:
            raise KeyboardInterrupt
        self.is_pending = True


class _Display:
    """Shows progress by overwriting one line, which works in both notebooks and terminals."""

    def __init__(self, shows_progress: bool) -> None:
        self._shows_progress = shows_progress
        self._latest: Progress | None = None
        self._drawn_at, self._width = 0.0, 0

    def show(self, event: Event) -> None:
        if isinstance(event, Notice | DataNotes):
            for text in [event.text] if isinstance(event, Notice) else event.notes:
                print(visible(text), file=sys.stderr)
        elif isinstance(event, Progress) and self._shows_progress and event.total_steps > 1:
            self._latest = event
            if time.monotonic() > self._drawn_at + REDRAW_SECONDS:
                self._draw(event, f"  {event.seconds_left:,.0f} s left")

    def close(self) -> None:
        if self._latest:
            self._draw(self._latest, "")
            print()

    def _draw(self, progress: Progress, ending: str) -> None:
        bar = ("#" * (BAR_WIDTH * progress.step // progress.total_steps)).ljust(BAR_WIDTH, ".")
        line = f"[{bar}] step {progress.step:,}/{progress.total_steps:,}  loss {progress.loss:.3f}{ending}"
        self._drawn_at, self._width = time.monotonic(), max(self._width, len(line))
        print("\r" + line.ljust(self._width), end="", flush=True)
