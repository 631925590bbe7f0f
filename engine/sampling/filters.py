"""Filtering samples by rejection sampling, so that the kept ones follow the model's own distribution."""

import time
from collections import Counter
from collections.abc import Callable

from engine.data.tokens.base import Tokenizer
from engine.errors import UserError
from engine.events import Sample
from engine.sampling.settings import SamplingSettings
from engine.text import listed

Marker = Callable[[Sample], Sample]  # It sets `copied` on a sample that is in the data.
# Progress is checked every ROUND_DRAWS samples, or every ROUND_SECONDS once there are FEW_DRAWS of them.
ROUND_DRAWS, ROUND_SECONDS, FEW_DRAWS = 20_000, 3.0, 100
DRAWS_PER_FIND = 5000  # The search gives up if it keeps fewer than one sample in this many.
CUT = "ran out of tokens"


def require_possible(settings: SamplingSettings, tokenizer: Tokenizer, mark: Marker) -> None:
    """Refuse, before sampling starts, any request that no amount of sampling could meet."""
    if tokenizer.boundary is None and settings.filters:
        asked = listed(name.replace("_", "-") for name in settings.filters)
        raise UserError(f"This model writes running text. Only the items of a list can be picked by {asked}.")
    if tokenizer.boundary is not None and settings.stop:
        raise UserError("This model writes items, which end by themselves. A stop is for running text.")
    if settings.new and mark(Sample("")).copied is None:
        raise UserError(
            "Checking that samples are new needs the run's data, which is gone, changed or too large. "
            "For an exported model, put the data in the working folder."
        )
    tokenizer.encode(settings.ends_with + settings.stop)  # This raises an error for an unknown character.


class RejectionSampler:
    """The samples that have passed the filters, and a count of the reasons for rejecting the others."""

    def __init__(self, settings: SamplingSettings, mark: Marker) -> None:
        self.kept: list[Sample] = []
        self._settings, self._mark = settings, mark
        self._seen: set[str] = set()
        self._reasons: Counter[str] = Counter()
        self._round_start = 0, 0, time.monotonic()  # (samples drawn, samples kept, time)

    @property
    def rejected(self) -> int:
        return self._reasons.total()

    @property
    def drawn(self) -> int:
        return len(self.kept) + self.rejected

    def offer(self, sample: Sample) -> None:
        if not (reason := self._failed_filter(sample)):
            sample = self._mark(sample)
            if self._settings.new and sample.copied:
                reason = "were in the data"
            elif self._settings.unique and sample.text.casefold() in self._seen:
                reason = "had been drawn before"
        if reason:
            self._reasons[reason] += 1
        else:
            self.kept.append(sample)
            self._seen.add(sample.text.casefold())

    def is_hopeless(self) -> bool:
        if self._reasons and self._settings.is_greedy:
            return True
        drawn_before, kept_before, began = self._round_start
        draws = self.drawn - drawn_before
        if draws < ROUND_DRAWS and (draws < FEW_DRAWS or time.monotonic() < began + ROUND_SECONDS):
            return False
        self._round_start = self.drawn, len(self.kept), time.monotonic()
        return (len(self.kept) - kept_before) * DRAWS_PER_FIND < draws

    def shortfall(self, wanted: int) -> str:
        """Explain why fewer samples were found than were wanted. The text is empty if there are enough."""
        if len(self.kept) >= wanted:
            return ""
        found = f"Found {len(self.kept):,} of {wanted:,}."
        if self._settings.is_greedy:
            return f"{found} It always takes the likeliest token, so it writes one item only."
        reasons = listed(f"{count:,} {reason}" for reason, count in self._reasons.most_common())
        return f"{found} Of {self.drawn:,} drawn, {reasons}. {self._advice()}"

    def _advice(self) -> str:
        if self._reasons.most_common(1)[0][0] == CUT:
            return "Raise the token limit."
        if self._settings.top_k or self._settings.top_p < 1:
            return "Top-k and top-p rule out the rarer tokens: try without them."
        return "Loosen a condition, or raise the temperature."

    def _failed_filter(self, sample: Sample) -> str | None:
        settings, length = self._settings, len(sample.text)
        if not settings.filters:
            return None
        if settings.max_length is not None and length > settings.max_length:
            return "were too long"
        if sample.cut:
            return CUT
        if "\ufffd" in sample.text[len(settings.starts_with) :]:  # A BPE token may be part of a character.
            return "held half a character"
        if length < (settings.min_length or 1):
            return "were too short"
        return None if sample.text.endswith(settings.ends_with) else "had another ending"
