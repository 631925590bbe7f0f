"""The bigram line and the yardstick cover the whole of the data."""

import hashlib
from collections import Counter
from itertools import pairwise
from pathlib import Path

import numpy as np
import pytest
import torch

from engine.config.root import model_settings
from engine.data import baselines
from engine.data.baselines import bigram_loss
from engine.data.dataset import Dataset
from engine.data.tokens.characters import CharTokenizer
from engine.factory import build_model
from engine.runs.history import RunHistory
from tests.helpers import tiny, train


@pytest.mark.parametrize("vocab_size", [1, 7, 16, 256, 65_536, 200_000])
def test_counting_in_chunks_gives_the_best_of_the_count_models(vocab_size, monkeypatch):
    monkeypatch.setattr(baselines, "CHUNK", 64)
    tokens = vocab_size - 1 - np.random.default_rng(0).zipf(1.5, 1400) % vocab_size
    seen, asked = tokens[:1025].tolist(), tokens[1025:].tolist()
    pairs, rows = Counter(pairwise(seen)), Counter(seen[:-1])
    losses = [np.mean([np.log((rows[a] + vocab_size) / (pairs[a, b] + 1)) for a, b in pairwise(asked)])]
    for discount in baselines.DISCOUNTS:
        model = build_model(model_settings(type="ngram", order=2, discount=discount), vocab_size)
        model.count(torch.tensor(seen[:-1])[:, None], torch.tensor(seen[1:]))
        losses.append(float(model.nats(torch.tensor(asked[:-1])[:, None], torch.tensor(asked[1:])).mean()))
    assert bigram_loss(np.array(seen), np.array(asked), vocab_size) == pytest.approx(min(losses), abs=1e-5)


def test_with_thousands_of_tokens_the_line_is_as_good_as_counts_of_order_2():
    data = {"data.source": "python-docs", "data.kind": "text", "data.tokenizer": "word", "data.min_count": 2}
    counted = train(tiny("bigram", data | {"model.type": "ngram", "model.order": 2})).status()
    assert (
        counted.metrics["val_loss"] - 0.05 < counted.baselines["bigram"] < counted.metrics["val_loss"] + 1e-4
    )


def test_a_tuned_model_is_measured_against_its_base():
    base = train(tiny("gpt"))
    tuned = RunHistory(train(tiny("gpt", {"finetune.base": str(base.path.resolve())})))
    assert tuned.levels.keys() == {"guessing", "base"}
    assert tuned.levels["base"] == pytest.approx(base.status().metrics["val_loss"], abs=1e-5)
    assert RunHistory(base).levels.keys() == {"guessing", "bigram"}


def test_the_line_is_what_the_bigram_scores_on_millions_of_tokens():
    text = Path("long.txt").resolve()
    text.write_text("ab" * 2_100_000 + "aabc" * 100_000)
    data = {"data.source": str(text), "data.kind": "text", "data.fractions": [0.999, 0.001, 0.0]}
    status = train(tiny("bigram", data)).status()
    assert status.baselines["bigram"] == pytest.approx(status.metrics["val_loss"], abs=1e-5)


def comparison_key(val):
    return Dataset(CharTokenizer("ab", bounded=False), {"val": val}, {}).comparison_key()


def test_the_yardstick_sees_the_last_token():
    val = np.zeros(4_100_000, np.uint8)
    assert comparison_key(val) != comparison_key(np.append(val[:-1], np.uint8(1)))


def test_the_yardstick_stays_the_one_that_stored_runs_hold():
    val = np.arange(3_000_000) % 2
    whole = hashlib.sha256(val.astype("<u4").tobytes() + b"2999999 2")
    assert comparison_key(val) == whole.hexdigest()[:16]
