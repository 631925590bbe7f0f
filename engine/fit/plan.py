"""Choose which network to try next, given the data, the time left, and how the earlier candidates did.

A small GPT, the scout, trains briefly to measure the machine's speed. The main candidate is then the largest
GPT for which there is enough time and data. On a small file, other candidates follow in the time left.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

from engine.config.root import ABOUT_TOKENS
from engine.data.loading import Data, load_data
from engine.events import Candidate, DataNotes, Working
from engine.fit.record import FitRecord, score
from engine.fit.survey import SURVEYS, Survey, Values
from engine.job import Job
from engine.text import counted, significant

# The training and validation splits are cut to this many characters for each second of the time limit.
MOST_TRAIN_CHARS, MOST_VAL_CHARS = 60_000, 5_000
SHORTEST_OUTLIER = 1000  # An item (one entry of a list) with fewer bytes than this is never an outlier.
SIZES = ((32, 1), (64, 2), (96, 2), (96, 3), (128, 4), (192, 4), (256, 6), (384, 6))  # width and layers
TOKENS_PER_WEIGHT = 5  # If a model gets fewer training tokens than this, a smaller one does better.
WEIGHTS_PER_TOKEN = 3  # A model with more weights per token of data would only overfit sooner.
OVERHEAD = 40_000  # A token's other work takes as long as multiplying by this many more weights.
FEWEST_STEPS_FOR_A_RULE = 2000  # for data in which each prompt has one right answer, such as sums
SCOUTS_SHARE = 0.07  # of the time left
TRAINING: Values = {
    **{"train.optimizer": "muon", "train.lr": 0.02, "train.weight_decay": 0.1, "train.order": "epochs"},
    **{"train.schedule": "linear", "train.decay_start": 0.3, "train.final_lr_ratio": 0.0},
}


def survey_data(record: FitRecord) -> Job[Survey]:
    yield Working("reading the data")
    config = record.config()
    data, kind = load_data(config), SURVEYS[config.data.kind]
    limits = {key: value for key, value in _limits(kind, data, record).items() if key not in record.given}
    if limits:
        yield Working("setting part of the data aside")
        config = record.config(limits)
        data = load_data(config)
    texts = kind.texts(data)
    longest = _longest_but_outliers([len(item.encode()) for part in texts.values() for item in part])
    chosen = {
        key: config.get(key) for key in ABOUT_TOKENS if "data.tokenizer" in record.given and config.uses(key)
    }
    train, val = (sum(map(len, texts[split])) for split in ("train", "val"))
    notes = list(data.notes)
    if shares := limits.get("data.fractions"):
        notes.append(f"So that scoring is quick, validation is only {shares[1]:.2%} of the data.")
    if data.items < kind.fewest_items:
        few = counted(data.items, "item")
        notes.append(f"With only {few} to learn from, much of what it writes will be nonsense.")
    yield DataNotes(tuple(notes))
    return kind(config, data, chosen, limits, train, val, longest)


def _longest_but_outliers(lengths: list[int]) -> int:
    """Ignore outliers, so that one pasted document among short items does not set the context length."""
    lengths = sorted(lengths)
    return min(lengths[-1], max(SHORTEST_OUTLIER, 4 * lengths[len(lengths) * 19 // 20]))


def _limits(kind: type[Survey], data: Data, record: FitRecord) -> Values:
    """Return settings that cut a large file down to what the time limit allows."""
    texts = kind.texts(data)
    sizes = {split: sum(map(len, part)) for split, part in texts.items()}
    limits: Values = {}
    seconds = max(10.0, record.seconds)
    has_val_files = record.config().data.val_source or "val" in data.manifest.files
    if sizes["val"] > MOST_VAL_CHARS * seconds and not has_val_files:
        share = significant(MOST_VAL_CHARS * seconds / sum(sizes.values()), 1)
        limits["data.fractions"] = [round(1 - 2 * share, 12), share, share]
    if sizes["train"] > MOST_TRAIN_CHARS * seconds:
        unit = kind.limit_unit(texts["train"])
        limits["data.limit"] = max(1, int(significant(MOST_TRAIN_CHARS * seconds / unit, 2)))
    return limits


@dataclass(frozen=True)
class Entry:
    role: str  # This network's place in the plan, such as "scout" or "main".
    settings: Values
    epochs: float  # The network trains for fewer if time is short.
    time_share: float = 1.0  # of the time left
    is_optional: bool = False  # An optional entry is skipped unless there is time for most of its epochs.


def entries(data: Survey, record: FitRecord, seconds_left: Callable[[], float]) -> Iterator[Entry]:
    """Yield the networks to try, in order. Each is planned only after the earlier ones have been trained."""
    common = _common_settings(data, record)
    tokenizer = {key: value for key, value in common.items() if key in ABOUT_TOKENS}
    tokens = data.train_tokens(tokenizer)
    examples = data.examples_per_epoch(tokenizer, common["model.block_size"])
    vocab_size = tokenizer.get("data.vocab_size", 100)
    # Little data needs small batches, to get enough steps out of its few epochs.
    wanted_tokens = 256 if tokens < 5_000 else 512 if tokens < 40_000 else 1024
    common["train.batch_size"] = record.given.get("train.batch_size") or data.batch_size(
        wanted_tokens, tokens
    )
    for_gpt = data.gpt_settings(common, tokens)
    epochs: float = data.epochs
    if data.follows_a_rule:
        epochs = max(epochs, FEWEST_STEPS_FOR_A_RULE * common["train.batch_size"] / data.items)

    is_small = tokens < 20_000
    scout = _gpt(*SIZES[0 if is_small else 1], dropout=0.2 if is_small and not data.follows_a_rule else 0.0)
    yield Entry("scout", common | scout | for_gpt, epochs, SCOUTS_SHARE)

    step_tokens = common["train.batch_size"] * tokens / examples
    work = _work_per_second(record, step_tokens, vocab_size) * seconds_left()
    width, layers = _largest_size(work, tokens * epochs, tokens, vocab_size)
    affordable = work / _token_cost(width, layers, vocab_size) / tokens
    dropout = 0.0 if data.follows_a_rule else _dropout(min(epochs, affordable), tokens)
    yield Entry("main", common | _gpt(width, layers, dropout) | for_gpt, epochs)

    gru = {"model.type": "gru", "model.embedding_dim": 32, "model.hidden_size": 128}
    gru["model.dropout"] = 0.0 if data.follows_a_rule else round(1.5 * _dropout(epochs, tokens), 2)
    yield Entry("recurrent", common | gru, 1.3 * epochs, is_optional=True)

    for role, stretch in (("longer", 1.6), ("shorter", 0.65)):
        networks = [each for each in record.candidates if "train.lr" in each.settings and not each.error]
        if networks:
            best = min(networks, key=score)
            done = best.steps * common["train.batch_size"] / examples
            yield _variation(role, best, done, stretch)


def _common_settings(data: Survey, record: FitRecord) -> Values:
    """Return the networks' shared settings. Each is mixed with the best n-gram, and uses its tokenizer."""
    common = data.limits | TRAINING | data.tokenizers[0]
    ngrams = [each for each in record.candidates if "model.order" in each.settings and not each.error]
    context = record.given.get("model.block_size", data.context(record.seconds))
    if ngrams:
        best = min(ngrams, key=score).settings
        common = data.limits | TRAINING | {key: best[key] for key in ABOUT_TOKENS if key in best}
        common["mixture.type"] = "ngram"
        common["mixture.order"] = min(best["model.order"], context + 1)
        common["mixture.discount"] = best["model.discount"]
    return common | {"model.block_size": context}


def _gpt(width: int, layers: int, dropout: float) -> Values:
    shape = {"model.embedding_dim": width, "model.layers": layers, "model.heads": width // 32}
    return {"model.type": "gpt", "model.dropout": dropout} | shape


def _token_cost(width: int, layers: int, vocab_size: int) -> int:
    return 12 * layers * width**2 + 2 * width * vocab_size + OVERHEAD


def _work_per_second(record: FitRecord, step_tokens: float, vocab_size: int) -> float:
    """Return the speed that the scout measured, in tokens per second times `_token_cost`."""
    for scout in (each for each in record.candidates if each.role == "scout" and each.seconds):
        cost = _token_cost(scout.settings["model.embedding_dim"], scout.settings["model.layers"], vocab_size)
        return scout.steps * step_tokens * cost / scout.seconds
    return 0.0


def _largest_size(work: float, most_tokens: float, data_tokens: int, vocab_size: int) -> tuple[int, int]:
    def has_enough_tokens(size: tuple[int, int]) -> bool:
        weights = 12 * size[1] * size[0] ** 2
        tokens = min(most_tokens, work / _token_cost(*size, vocab_size))
        return tokens >= TOKENS_PER_WEIGHT * weights and weights <= WEIGHTS_PER_TOKEN * data_tokens

    return max([SIZES[1], *filter(has_enough_tokens, SIZES)])


def _dropout(epochs: float, tokens: int) -> float:
    """Dropout slows learning down, so it is used only if the data will be seen several times."""
    return 0.0 if epochs < 7 else 0.1 if tokens > 40_000 else 0.2 if tokens > 15_000 else 0.3


def _variation(role: str, best: Candidate, epochs: float, stretch: float) -> Entry:
    """Return the best candidate so far, with `stretch` times its epochs. A longer run gets more dropout."""
    settings = dict(best.settings)
    del settings["train.steps"], settings["train.eval_every"]
    if best.status == "stopped early":  # Stop near the same step, but with the learning rate decayed.
        stretch = min(stretch, 1.1)
    elif stretch > 1 and settings["model.dropout"]:
        settings["model.dropout"] = round(settings["model.dropout"] + 0.1, 2)
    return Entry(role, settings, stretch * epochs, is_optional=True)
