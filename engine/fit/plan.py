"""Which network to try next, given the data, the time left, and how the earlier candidates did.

A scout trains briefly, which shows the machine's speed. The main candidate is then the largest GPT that the
time and the data can feed. On a large file it takes all the time. On a small one others follow.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from engine.config.root import ABOUT_TOKENS
from engine.events import Candidate
from engine.fit.record import Record, score
from engine.fit.survey import Survey, Values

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
