"""Chooses between a run's latest checkpoint and its best one."""

from contextlib import suppress
from typing import Literal

from engine.errors import UserError
from engine.events import EarlierCheckpoint
from engine.runs.checkpoint import read_header
from engine.runs.folder import RunFolder, Which
from engine.runs.log import entries_in
from engine.runs.status import Headline

Choice = Literal["auto", "latest", "best"]
# A difference in validation score counts as noise unless it exceeds this share of it and this many nats.
CLEAR_SHARE, CLEAR_NATS = 0.02, 0.02


def choose_checkpoint(run: RunFolder, choice: Choice) -> tuple[Which, EarlierCheckpoint | None]:
    """Resolve `auto` to the latest checkpoint, or to the best with a notice if that is clearly better."""
    if choice != "auto":
        return choice, None
    with suppress(UserError, OSError):  # Without a readable best checkpoint and log, use the latest.
        status = read_header(run.checkpoint_file("best")).status
        best, key = status.step, status.headline.key
        entries = entries_in(run.log_file)
        scores = {entry["step"]: entry["metrics"] for entry in entries if key in entry["metrics"]}
        last = max(scores, default=0)
        # Step 0 is never chosen, because that model is untrained.
        is_earlier = 0 < best < last and best in scores
        if is_earlier and _clearly_better(scores[best], scores[last], status.headline):
            return "best", EarlierCheckpoint(
                f"Using step {best:,}, where validation was best: {scores[best][key]:.2f}, "
                f"against {scores[last][key]:.2f} at step {last:,}."
            )
    return "latest", None


def best_step(run: RunFolder) -> int | None:
    with suppress(UserError):
        return read_header(run.checkpoint_file("best")).status.step
    return None


def _clearly_better(earlier: dict[str, float], later: dict[str, float], headline: Headline) -> bool:
    margin = max(CLEAR_NATS, CLEAR_SHARE * abs(earlier[headline.key]))
    # A classifier's loss can rise from overconfidence while its accuracy still improves.
    as_accurate = earlier.get("val_accuracy", 0) >= later.get("val_accuracy", 0)
    return headline.as_loss(later[headline.key] - earlier[headline.key]) > margin and as_accurate
