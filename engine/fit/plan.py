"""Which network to try next, given the data, the time left, and how the earlier candidates did.

A scout trains briefly, which shows the machine's speed. The main candidate is then the largest GPT that the
time and the data can feed. On a large file it takes all the time. On a small one others follow.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from statistics import fmean
from typing import Any

from engine.config import Config
from engine.config.root import ABOUT_TOKENS
from engine.data.corpus import Corpus
from engine.data.dataset import Dataset, tokenize
from engine.data.loading import Data, load_data, tokenizer_for
from engine.data.pairs import PairCorpus
from engine.events import Candidate, DataNotes, Working
from engine.fit.record import Record, score
from engine.job import Job
from engine.text import counted, significant

Values = dict[str, Any]
# Characters for each second of the fit: more than it can train on, and as many as it can afford to score.
TRAINED, VALIDATED = 60_000, 5_000
LONG_ITEM, FEWEST_FOR_PIECES = 25, 20_000  # characters: in the mean item, and in all
FEWEST_ITEMS = 100
SHORTEST_OUTLIER = 1000  # bytes
CHARACTERS: Values = {"data.tokenizer": "char"}
SIZES = ((32, 1), (64, 2), (96, 2), (96, 3), (128, 4), (192, 4), (256, 6), (384, 6))  # width and layers
TOKENS_PER_WEIGHT = 5  # the fewest that a model must get to train on, or a smaller one does better
WEIGHTS_PER_TOKEN = 3  # of the data; a larger model would only memorise it sooner
OVERHEAD = 40_000  # what a token costs besides its products, in weights
EPOCHS = {"lines": 14, "text": 12, "pairs": 12, "labelled": 6}  # about when validation turns
LONG_TEXT = 300_000  # tokens; on fewer, n-gram embeddings only memorise sooner
FEWEST_STEPS_FOR_A_RULE = 2000
LONGEST_PAIR = 65_536  # tokens
SCOUTS_SHARE = 0.07  # of the time left
TRAINING: Values = {
    **{"train.optimizer": "muon", "train.lr": 0.02, "train.weight_decay": 0.1, "train.order": "epochs"},
    **{"train.schedule": "linear", "train.decay_start": 0.3, "train.final_lr_ratio": 0.0},
}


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


@dataclass(frozen=True)
class Entry:
    role: str
    settings: Values
    epochs: float  # it gets fewer if time is short
    time_share: float = 1.0  # of what is left
    is_optional: bool = False  # and so left out, unless it can have most of its epochs


def entries(data: Survey, record: Record, seconds_left: Callable[[], float]) -> Iterator[Entry]:
    """In order. Each is worked out only when the ones before it have been run."""
    common = _common(data, record)
    tokenizer = {key: value for key, value in common.items() if key in ABOUT_TOKENS}
    tokens, examples = data.length(tokenizer), data.examples(tokenizer, common["model.block_size"])
    vocab_size = tokenizer.get("data.vocab_size", 100)
    common |= {"train.batch_size": record.given.get("train.batch_size") or _batch_size(data, tokens)}
    tricks = _tricks(common) if data.kind == "text" and tokens >= LONG_TEXT else {}
    epochs: float = EPOCHS[data.kind]
    if data.has_one_answer:
        epochs = max(epochs, FEWEST_STEPS_FOR_A_RULE * common["train.batch_size"] / data.items)

    is_small = tokens < 20_000
    scout = _gpt(*SIZES[0 if is_small else 1], dropout=0.2 if is_small and not data.has_one_answer else 0.0)
    yield Entry("scout", common | scout | tricks, epochs, SCOUTS_SHARE)

    step_tokens = common["train.batch_size"] * tokens / examples
    work = _work_per_second(record, step_tokens, vocab_size) * seconds_left()
    width, layers = _largest_size(work, tokens * epochs, tokens, vocab_size)
    affordable = work / _cost(width, layers, vocab_size) / tokens
    dropout = 0.0 if data.has_one_answer else _dropout(min(epochs, affordable), tokens)
    yield Entry("main", common | _gpt(width, layers, dropout) | tricks, epochs)

    gru = {"model.type": "gru", "model.embedding_dim": 32, "model.hidden_size": 128}
    gru["model.dropout"] = 0.0 if data.has_one_answer else round(1.5 * _dropout(epochs, tokens), 2)
    yield Entry("recurrent", common | gru, 1.3 * epochs, is_optional=True)

    for role, stretch in (("longer", 1.6), ("shorter", 0.65)):
        networks = [each for each in record.candidates if "train.lr" in each.settings and not each.error]
        if networks:
            best = min(networks, key=score)
            done = best.steps * common["train.batch_size"] / examples
            yield _refined(role, best, done, stretch)


def _common(data: Survey, record: Record) -> Values:
    """The tokens that suited counting best suit a network too, and it is mixed with those counts."""
    common = data.limits | TRAINING | data.tokenizers[0]
    counted = [each for each in record.candidates if "model.order" in each.settings and not each.error]
    if data.kind == "text":
        context = 64 if record.seconds < 300 else 128
    else:
        context = max(16, 1 << (data.longest + 2).bit_length())
        context = min(context, LONGEST_PAIR if data.kind == "pairs" else 256)
    context = record.given.get("model.block_size", context)
    if counted:
        best = min(counted, key=score).settings
        common = data.limits | TRAINING | {key: best[key] for key in ABOUT_TOKENS if key in best}
        table = {
            "mixture.order": min(best["model.order"], context + 1),
            "mixture.discount": best["model.discount"],
        }
        common |= {"mixture.type": "ngram", **table}
    return common | {"model.block_size": context}


def _batch_size(data: Survey, tokens: int) -> int:
    """Little data needs small batches, to get enough steps out of its few epochs."""
    wanted = 256 if tokens < 5_000 else 512 if tokens < 40_000 else 1024
    if data.kind == "text":
        return max(2, wanted // 64)
    nearest_power = 2 ** round(math.log2(wanted * data.items / tokens))
    return min(128, max(8, nearest_power))


def _tricks(common: Values) -> Values:
    """Twice the context and as many tokens a step. It is cut short for as long as that is allowed."""
    shape = {
        "model.block_size": 2 * common["model.block_size"],
        "train.batch_size": max(1, common["train.batch_size"] // 2),
    }
    return shape | {"model.style": "speedrun", "train.short_steps": 10**9}


def _gpt(width: int, layers: int, dropout: float) -> Values:
    shape = {"model.embedding_dim": width, "model.layers": layers, "model.heads": width // 32}
    return {"model.type": "gpt", "model.dropout": dropout} | shape


def _cost(width: int, layers: int, vocab_size: int) -> int:
    return 12 * layers * width**2 + 2 * width * vocab_size + OVERHEAD


def _work_per_second(record: Record, step_tokens: float, vocab_size: int) -> float:
    """Tokens times `_cost`, as the scout had it."""
    for scout in (each for each in record.candidates if each.role == "scout" and each.seconds):
        cost = _cost(scout.settings["model.embedding_dim"], scout.settings["model.layers"], vocab_size)
        return scout.steps * step_tokens * cost / scout.seconds
    return 0.0


def _largest_size(work: float, most_tokens: float, data_tokens: int, vocab_size: int) -> tuple[int, int]:
    def is_fed(size: tuple[int, int]) -> bool:
        weights, tokens = 12 * size[1] * size[0] ** 2, min(most_tokens, work / _cost(*size, vocab_size))
        return tokens >= TOKENS_PER_WEIGHT * weights and weights <= WEIGHTS_PER_TOKEN * data_tokens

    return max([SIZES[1], *filter(is_fed, SIZES)])


def _dropout(epochs: float, tokens: int) -> float:
    """It slows learning down, so it pays only once the data has been seen several times."""
    return 0.0 if epochs < 7 else 0.1 if tokens > 40_000 else 0.2 if tokens > 15_000 else 0.3


def _refined(role: str, best: Candidate, epochs: float, stretch: float) -> Entry:
    """The best so far, at another length. More epochs call for more dropout."""
    settings = dict(best.settings)
    del settings["train.steps"], settings["train.eval_every"]
    if best.status == "stopped early":  # it ends where it turned, but with its rate decayed
        stretch = min(stretch, 1.1)
    elif stretch > 1 and settings["model.dropout"]:
        settings["model.dropout"] = round(settings["model.dropout"] + 0.1, 2)
    return Entry(role, settings, stretch * epochs, is_optional=True)
