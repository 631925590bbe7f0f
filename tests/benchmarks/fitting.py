"""`fit` on files of your choice: a list against Kneser-Ney at its best, and a text against gpt-text."""

import json
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from engine.config.root import model_settings
from engine.data.corpus import load_corpus
from engine.data.dataset import tokenize
from engine.data.loading import tokenizer_for
from engine.factory import build_model
from engine.runs.folder import RunFolder
from engine.tasks.batches import Windows


def timed(*arguments):
    started = time.monotonic()
    done = subprocess.run(
        [sys.executable, "-m", "tui_app", *map(str, arguments), "--json"], capture_output=True
    )
    return json.loads(done.stdout), time.monotonic() - started


def kneser_ney(settings):
    """Its losses on validation and on test, at the order and discount that are best on validation."""
    settings = settings.model_copy(update={"tokenizer": "char"})
    corpus = load_corpus(settings)
    dataset, losses = tokenize(corpus, tokenizer_for(settings, corpus)), []
    for order in range(1, 11):
        model = build_model(model_settings(type="ngram", order=order), len(dataset.tokenizer))
        windows = {s: Windows(x, dataset.tokenizer, model.context, "cpu") for s, x in dataset.streams.items()}
        for ngrams in windows.pop("train").in_order():
            model.count(ngrams[:, :-1], ngrams[:, -1])
        batches = [each.batch(np.arange(each.size)) for each in windows.values()]
        evidence = [model.evidence(batch.inputs, batch.targets[:, 0]) for batch in batches]
        for discount in np.arange(1, 21) / 20:
            losses.append([float(model.nats_given(each, discount).mean()) for each in evidence])
    return min(losses)


def race(source: str, folder: Path) -> str:
    ours, seconds = timed("fit", source, "--out", folder / "fit")
    test, _ = timed("eval", folder / "fit", "--split", "test")
    bits = np.array([ours["val_bits_per_char"], test["bits_per_char"]])
    winner = next(each["name"] for each in ours["candidates"] if each["winner"])
    if ours["kind"] == "lines":
        data = RunFolder(folder / "fit").config().data
        own, peer, unit = bits * np.log(2), kneser_ney(data), f"{load_corpus(data).items:,} items, nats/char"
    else:
        settings = ("--set", f"data.source={source}", "--set", "train.minutes=1")
        _, theirs = timed("run", "gpt-text", *settings, "--out", folder / "peer")
        peer = [timed("eval", folder / "peer", "--split", s)[0]["bits_per_char"] for s in ("val", "test")]
        own, unit = bits, f"bits/char; gpt-text took {theirs:.0f} s"
    figures = "; ".join(
        f"{s} {a:.3f} against {b:.3f}" for s, a, b in zip(("val", "test"), own, peer, strict=True)
    )
    return f"{Path(source).name} ({unit}): {figures}; {seconds:.0f} s; {winner}"


if __name__ == "__main__":
    for path in sys.argv[1:]:
        with TemporaryDirectory() as scratch:
            print(race(path, Path(scratch)), flush=True)
