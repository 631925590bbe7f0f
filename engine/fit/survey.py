"""What a fit measures about its data, and the choices that differ from one kind of data to another."""

import math
from dataclasses import dataclass
from statistics import fmean
from typing import Any, ClassVar, cast

from engine.config import Config
from engine.data.corpus import Corpus
from engine.data.dataset import Dataset, tokenize
from engine.data.loading import Data, tokenizer_for
from engine.data.pairs import PairCorpus

Values = dict[str, Any]
CHARACTERS: Values = {"data.tokenizer": "char"}
LONG_ITEM, FEWEST_FOR_BPE = 25, 20_000  # BPE is tried only if the mean item and the data are this long.
LONG_TEXT = 300_000  # On fewer tokens than this, the speedrun style's n-gram embeddings only overfit sooner.


@dataclass(frozen=True)
class Survey:
    """Describes a list of items, such as one name per line. Subclasses say how other kinds of data differ."""

    config: Config  # Only the data settings matter here.
    data: Data
    chosen_tokenizer: Values  # the tokenizer settings that the user gave, if any
    limits: Values  # settings that cut a large file down to fit the time limit
    characters: int  # in the training split
    val_characters: int
    longest: int  # bytes in the longest item, outliers aside; an upper bound on its number of tokens

    epochs: ClassVar[int] = 14  # The validation loss usually starts to rise after about this many.
    longest_context: ClassVar[int] = 256
    fewest_items: ClassVar[int] = 100  # With fewer, the user is warned that samples will be poor.
    tries_ngram: ClassVar[bool] = True
    required_settings: ClassVar[Values] = {}

    @staticmethod
    def texts(data: Data) -> dict[str, list[str]]:
        return cast(Corpus, data).splits

    @staticmethod
    def limit_unit(train: list[str]) -> float:
        """Return how many characters one unit of `data.limit` stands for."""
        return fmean(map(len, train))

    @property
    def items(self) -> int:
        return len(self.data.splits["train"])

    @property
    def follows_a_rule(self) -> bool:
        """Whether each prompt has one right answer. Such data needs many steps and no dropout."""
        return False

    @property
    def tokenizers(self) -> list[Values]:
        """The tokenizer settings that are worth trying, with the most promising first."""
        if self.chosen_tokenizer:
            return [self.chosen_tokenizer]
        if self.characters < max(FEWEST_FOR_BPE, LONG_ITEM * self.items):
            return [CHARACTERS]
        size = min(16_384, max(512, 2 ** round(math.log2(1.5 * math.sqrt(self.characters)))))
        return [{"data.tokenizer": "bpe", "data.vocab_size": size}, CHARACTERS]

    def dataset(self, tokenizer: Values) -> Dataset:
        corpus = cast(Corpus, self.data)
        return tokenize(corpus, tokenizer_for(self.config.with_values(tokenizer).data, corpus))

    def train_tokens(self, tokenizer: Values) -> int:
        return len(self.dataset(tokenizer).streams["train"])

    def examples_per_epoch(self, tokenizer: Values, context: int) -> float:
        return max(1, self.items)

    def context(self, seconds: float) -> int:
        return min(max(16, 1 << (self.longest + 2).bit_length()), self.longest_context)

    def batch_size(self, step_tokens: int, train_tokens: int) -> int:
        nearest_power = 2 ** round(math.log2(step_tokens * self.items / train_tokens))
        return min(128, max(8, nearest_power))

    def gpt_settings(self, common: Values, train_tokens: int) -> Values:
        """Return the settings that a GPT adds to the `common` ones of every network."""
        return {}


class TextSurvey(Survey):  # for running text, such as a book
    epochs = 12
    fewest_items = 0

    @staticmethod
    def limit_unit(train: list[str]) -> float:
        return 1

    def examples_per_epoch(self, tokenizer: Values, context: int) -> float:
        return max(1, self.train_tokens(tokenizer) / context)

    def context(self, seconds: float) -> int:
        return 64 if seconds < 300 else 128

    def batch_size(self, step_tokens: int, train_tokens: int) -> int:
        return max(2, step_tokens // 64)

    def gpt_settings(self, common: Values, train_tokens: int) -> Values:
        """On a long text, use the speedrun style, and a context that grows to twice the usual length."""
        if train_tokens < LONG_TEXT:
            return {}
        return {
            "model.block_size": 2 * common["model.block_size"],
            "train.batch_size": max(1, common["train.batch_size"] // 2),
            "model.style": "speedrun",
            "train.short_steps": 10**9,  # Train on shorter sequences for as many steps as are allowed.
        }


class PairSurvey(Survey):  # for pairs of a prompt and an answer
    data: PairCorpus
    epochs = 12
    longest_context = 65_536
    tries_ngram = False

    @property
    def follows_a_rule(self) -> bool:
        return not self.data.categories


class LabelSurvey(Survey):  # for texts with labels, to train a classifier
    epochs = 6
    fewest_items = 0
    tries_ngram = False
    required_settings: ClassVar[Values] = {"finetune": {}}

    @staticmethod
    def texts(data: Data) -> dict[str, list[str]]:
        return data.texts()

    def train_tokens(self, tokenizer: Values) -> int:
        """This is an estimate, because rows are not tokenized until the context length is known."""
        return self.characters // (1 if tokenizer["data.tokenizer"] == "char" else 3) + 2 * self.items


SURVEYS = {"lines": Survey, "text": TextSurvey, "pairs": PairSurvey, "labelled": LabelSurvey}
