"""Sampling to order. What does not suit is thrown away, so the rest keeps the model's own odds."""

import time
from collections import Counter
from collections.abc import Callable

from engine.data.tokens.base import Tokenizer
from engine.errors import UserError
from engine.events import Sample
from engine.sampling.settings import SamplingSettings
from engine.text import listed

Marker = Callable[[Sample], Sample]
# The search is judged each time that it has drawn this many, or has taken this long over a few.
ROUND_DRAWS, ROUND_SECONDS, FEW_DRAWS = 20_000, 3.0, 100
DRAWS_PER_FIND = 5000  # any rarer, and it gives up
CUT = "ran out of tokens"


def require_possible(settings: SamplingSettings, tokenizer: Tokenizer, mark: Marker) -> None:
    """Refuses at once what no amount of drawing could give."""
    if tokenizer.boundary is None and settings.filters:
        asked = listed(name.replace("_", "-") for name in settings.filters)
        raise UserError(f"This model writes running text. Only the items of a list can be picked by {asked}.")
    if tokenizer.boundary is not None and settings.stop:
        raise UserError("This model writes items, which end by themselves. A stop is for running text.")
    if settings.new and mark(Sample("")).copied is None:
        raise UserError(
            "To tell what is new takes the run's data, which is gone, changed or too large. "
            "An export looks for it in the working folder."
        )
    tokenizer.encode(settings.ends_with + settings.stop)  # which names a character that it cannot write


class RejectionSampler:
    """Keeps the samples that are as wished, and counts why the others were not."""

    def __init__(self, settings: SamplingSettings, mark: Marker) -> None:
        self.kept: list[Sample] = []
        self._settings, self._mark = settings, mark
        self._seen: set[str] = set()
        self._faults: Counter[str] = Counter()
        self._round = 0, 0, time.monotonic()  # drawn, kept and the time, when it began

    @property
    def thrown_away(self) -> int:
        return self._faults.total()

    @property
    def drawn(self) -> int:
        return len(self.kept) + self.thrown_away

    def offer(self, sample: Sample) -> None:
        if not (fault := self._fault_of_form(sample)):
            sample = self._mark(sample)
            if self._settings.new and sample.copied:
                fault = "were in the data"
            elif self._settings.unique and sample.text.casefold() in self._seen:
                fault = "had been drawn before"
        if fault:
            self._faults[fault] += 1
        else:
            self.kept.append(sample)
            self._seen.add(sample.text.casefold())

    def is_hopeless(self) -> bool:
        if self._faults and self._settings.is_greedy:
            return True
        drawn_before, kept_before, began = self._round
        draws = self.drawn - drawn_before
        if draws < ROUND_DRAWS and (draws < FEW_DRAWS or time.monotonic() < began + ROUND_SECONDS):
            return False
        self._round = self.drawn, len(self.kept), time.monotonic()
        return (len(self.kept) - kept_before) * DRAWS_PER_FIND < draws

    def shortfall(self, wanted: int) -> str:
        if len(self.kept) >= wanted:
            return ""
        found = f"Found {len(self.kept):,} of {wanted:,}."
        if self._settings.is_greedy:
            return f"{found} It always takes the likeliest token, so it writes one item only."
        faults = listed(f"{count:,} {fault}" for fault, count in self._faults.most_common())
        return f"{found} Of {self.drawn:,} drawn, {faults}. {self._advice()}"

    def _advice(self) -> str:
        if self._faults.most_common(1)[0][0] == CUT:
            return "Allow each more tokens."
        if self._settings.top_k or self._settings.top_p < 1:
            return "Top-k and top-p rule out the rarer tokens: try without them."
        return "Loosen a condition, or raise the temperature."

    def _fault_of_form(self, sample: Sample) -> str | None:
        settings, length = self._settings, len(sample.text)
        if not settings.filters:
            return None
        if settings.max_length is not None and length > settings.max_length:
            return "were too long"
        if sample.cut:
            return CUT
        if "\ufffd" in sample.text[len(settings.starts_with) :]:  # learned pieces are made of bytes
            return "held half a character"
        if length < (settings.min_length or 1):
            return "were too short"
        return None if sample.text.endswith(settings.ends_with) else "had another ending"
