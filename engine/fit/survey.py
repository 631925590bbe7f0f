"""What a fit knows of its data before it trains anything."""

import math
from dataclasses import dataclass
from statistics import fmean
from typing import Any

from engine.config import Config
from engine.config.root import ABOUT_TOKENS
from engine.data.corpus import Corpus
from engine.data.dataset import Dataset, tokenize
from engine.data.loading import Data, load_data, tokenizer_for
from engine.data.pairs import PairCorpus
from engine.events import DataNotes, Working
from engine.fit.record import Record
from engine.job import Job
from engine.text import counted, significant

Values = dict[str, Any]
# Characters for each second of the fit: more than it can train on, and as many as it can afford to score.
TRAINED, VALIDATED = 60_000, 5_000
LONG_ITEM, FEWEST_FOR_PIECES = 25, 20_000  # characters: in the mean item, and in all
FEWEST_ITEMS = 100
SHORTEST_OUTLIER = 1000  # bytes
CHARACTERS: Values = {"data.tokenizer": "char"}


@dataclass(frozen=True)
class Survey:
    config: Config  # of which only the data's settings matter
    data: Data
    chosen_tokens: Values  # by the user
    limits: Values  # that make a large file fit the time
    characters: int  # in train
    val_characters: int
    longest: int  # item of any split, outliers aside, in bytes, which no tokenizer exceeds

    @property
    def kind(self) -> str:
        return self.config.data.kind

    @property
    def items(self) -> int:
        return len(self.data.splits["train"])

    @property
    def has_one_answer(self) -> bool:
        """To each prompt. Such data is a rule to be learned, and no style."""
        return isinstance(self.data, PairCorpus) and not self.data.categories

    @property
    def tokenizers(self) -> list[Values]:
        """Those worth a try, the likeliest first. Pieces only help where there are words."""
        if self.chosen_tokens:
            return [self.chosen_tokens]
        if self.characters < max(FEWEST_FOR_PIECES, LONG_ITEM * self.items):
            return [CHARACTERS]
        size = min(16_384, max(512, 2 ** round(math.log2(1.5 * math.sqrt(self.characters)))))
        return [{"data.tokenizer": "bpe", "data.vocab_size": size}, CHARACTERS]

    def dataset(self, tokens: Values) -> Dataset:
        assert isinstance(self.data, Corpus)
        return tokenize(self.data, tokenizer_for(self.config.with_values(tokens).data, self.data))

    def length(self, tokens: Values) -> int:
        """Of train, in tokens. A table's are cut only once its context is known, so that is a guess."""
        if isinstance(self.data, Corpus):
            return len(self.dataset(tokens).streams["train"])
        return self.characters // (1 if tokens["data.tokenizer"] == "char" else 3) + 2 * self.items

    def examples(self, tokens: Values, context: int) -> float:
        """In an epoch."""
        return max(1, self.length(tokens) / context if self.kind == "text" else self.items)


def survey(record: Record) -> Job[Survey]:
    yield Working("reading the data")
    data = load_data(config := record.config())
    if limits := {key: value for key, value in _limits(data, record).items() if key not in record.given}:
        yield Working("setting part of the data aside")
        data = load_data(config := record.config(limits))
    shares = limits.get("data.fractions")
    note = f"So that scoring is quick, validation is only {shares[1]:.2%} of the data." if shares else ""
    few = f"With only {counted(data.items, 'item')} to learn from, much of what it writes will be nonsense."
    is_tiny = data.items < FEWEST_ITEMS and config.data.kind in ("lines", "pairs")
    yield DataNotes((*data.notes, *filter(None, [note]), *[few] * is_tiny))
    items = data.splits if isinstance(data, Corpus) else data.texts()
    longest = _longest_but_outliers([len(item.encode()) for part in items.values() for item in part])
    chosen = {
        key: config.get(key) for key in ABOUT_TOKENS if "data.tokenizer" in record.given and config.uses(key)
    }
    return Survey(
        config, data, chosen, limits, sum(map(len, items["train"])), sum(map(len, items["val"])), longest
    )


def _longest_but_outliers(lengths: list[int]) -> int:
    """One pasted document among short pairs is skipped, and does not decide the context of every model."""
    lengths = sorted(lengths)
    return min(lengths[-1], max(SHORTEST_OUTLIER, 4 * lengths[len(lengths) * 19 // 20]))


def _limits(data: Data, record: Record) -> Values:
    texts = data.splits if isinstance(data, Corpus) else data.texts()
    sizes, limits = {split: sum(map(len, part)) for split, part in texts.items()}, Values()
    seconds = max(10.0, record.seconds)
    has_val_files = record.config().data.val_source or "val" in data.manifest.files
    if sizes["val"] > VALIDATED * seconds and not has_val_files:
        share = significant(VALIDATED * seconds / sum(sizes.values()), 1)
        limits["data.fractions"] = [round(1 - 2 * share, 12), share, share]
    if sizes["train"] > TRAINED * seconds:
        each = 1 if record.config().data.kind == "text" else fmean(map(len, texts["train"]))
        limits["data.limit"] = max(1, int(significant(TRAINED * seconds / each, 2)))
    return limits
