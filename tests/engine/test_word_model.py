import math
import random
from pathlib import Path

import numpy as np
import pytest

from engine.data.tokens.words import WordTokenizer
from engine.experiment.opening import build_task
from engine.job import finish
from engine.models.counts import Trigram
from engine.tasks.batches import Windows
from tests.helpers import assert_same_run, command, resume, tiny, train


def sentences(count: int, seed: int = 0) -> str:
    pick = random.Random(seed).choice
    animals, verbs, places = ["cat", "dog"], ["sat", "ran", "hid"], ["here", "there"]
    return "".join(f"the {pick(animals)} {pick(verbs)} {pick(places)} .\n" for _ in range(count))


def word_model(tokenizer: str = "word", kind: str = "text", model: str = "mlp", **train):
    Path("prose.txt").write_text(sentences(300))
    data = {"data.source": str(Path("prose.txt").resolve()), "data.kind": kind, "data.tokenizer": tokenizer}
    return tiny(model, data | {"data.split": "ordered"}, **train)


def fitted_trigram(train, val, tokenizer):
    """From a stream to the probability of each of its tokens but the first."""

    def rows(stream):
        return next(Windows(stream, tokenizer, 2, "cpu").in_order())

    trigram = Trigram(len(tokenizer))
    trigram.count(rows(train))
    trigram.fit_weights(rows(val))
    return lambda stream: trigram.probabilities(rows(stream)).numpy()


@pytest.mark.parametrize("context", ["the cat", "cat the", "unknown words"])
def test_the_trigram_is_a_distribution_after_any_context(context):
    tokenizer = WordTokenizer.fit([sentences(50)], bounded=False, min_count=1)
    trigram = fitted_trigram(tokenizer.encode(sentences(50)), tokenizer.encode(sentences(20, 1)), tokenizer)
    each = [trigram(np.array([*tokenizer.encode(context), t]))[-1] for t in range(len(tokenizer))]
    assert min(each) > 0
    assert sum(each) == pytest.approx(1)


def test_the_trigram_trusts_the_order_that_helps():
    tokenizer = WordTokenizer.fit(["a b c d"], bounded=False, min_count=1)
    pattern = tokenizer.encode("a b a c " * 100)  # only two words of context tell what follows a
    assert fitted_trigram(pattern, pattern, tokenizer)(pattern)[2:].min() > 0.95
    noise = np.random.default_rng(0).integers(2, 6, (2, 2000))
    assert -np.log(fitted_trigram(noise[0, :60], noise[1], tokenizer)(noise[1])).mean() < math.log(4.6)


@pytest.mark.parametrize("kind", ["text", "lines"])
def test_the_mixture_averages_the_two_models_word_by_word(kind):
    task = finish(build_task(word_model(kind=kind)))
    streams, scores = task.dataset.streams, finish(task.score("test"))
    batch = task.examples("test").batch(np.arange(task.tokens("test")))
    network = task.model(batch.inputs).softmax(-1).gather(1, batch.targets)[:, 0].detach().numpy()
    trigram = fitted_trigram(streams["train"], streams["val"], task.tokenizer)(streams["test"])
    for name, probabilities in {
        "": network,
        "trigram_": trigram,
        "mixture_": (network + trigram) / 2,
    }.items():
        assert scores[f"{name}perplexity"] == pytest.approx(np.exp(-np.log(probabilities).mean()), rel=1e-4)
    assert task.baselines()["trigram"] == pytest.approx(math.log(12) / 6, abs=0.06)


def test_words_used_alike_become_neighbours():
    run = train(word_model(steps=150, optimizer="adamw", lr=0.1, weight_decay=0.5, eval_every=150)).path
    assert command("neighbours", run, "cat", "-n", 1, "--json").json["neighbours"][0]["word"] == "dog"
    assert "Did you mean there?" in command("neighbours", run, "theere").refusal


@pytest.mark.parametrize(("tokenizer", "model"), [("word", "gpt"), ("bpe", "mlp")])
def test_a_run_keeps_its_tokenizer_and_reports_bits_per_character(tokenizer, model):
    config = word_model(tokenizer, model=model)
    run = resume(train(config, until=7))
    assert_same_run(run, train(config))
    data, metrics = finish(build_task(config)).dataset, run.status().metrics
    bits = metrics["val_loss"] * data.targets("val") / math.log(2)
    assert metrics["val_bits_per_char"] == pytest.approx(bits / data.characters["val"])
    Path("prose.txt").unlink()
    assert command("sample", run.path, "--prompt", "the cat", "--max-tokens", 5).out.startswith("the cat")
