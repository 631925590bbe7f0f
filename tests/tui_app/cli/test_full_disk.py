"""The disk fills at each write of a command in turn. It exits with 2, and later ends with the same result."""

import itertools
import json
import math
import re
import shlex
import shutil
import tomllib
from contextlib import chdir
from pathlib import Path

import pytest
import torch
from safetensors.numpy import load_file

from engine.config.exercises import unsolved
from engine.events import Estimate
from engine.fit import race
from engine.fit.plan import Entry
from engine.runs.folder import RunFolder
from engine.sweeps import run as sweep_module
from tests.full_disk import filling_disk
from tests.helpers import command, tiny, train, write_preset, write_words

TIMINGS = ("train_seconds", "seconds", "spent")
LESSON = """
[lesson]
title = "Two steps"
question = "Does it run?"
text = "It takes two steps."
look_for = "The loss."
claims = [{ text = "The loss is positive.", check = "val_loss > 0" }]
"""
# When there is room again at once, only the command's own handling of the error can stop it.
both_ways = pytest.mark.parametrize("stays_full", [True, False], ids=["stays full", "fails once"])


def short(model="mlp", **settings):
    return tiny(model, **{"steps": 2, "eval_every": 2} | settings)


def preset(config, name="tiny.toml"):
    return Path(write_preset(config, name)).resolve()


def read(path):
    """A file's contents without its timings. This fails on a file that was cut short."""
    data = path.read_bytes()
    if path.suffix == ".safetensors":
        return {name: array.tobytes() for name, array in load_file(path).items()}
    if path.suffix in (".json", ".jsonl"):
        texts = data.splitlines() if path.suffix == ".jsonl" else [data]
        return [json.loads(text, object_hook=without_timings) for text in texts]
    if path.suffix == ".toml":
        tomllib.loads(data.decode())
    if path.suffix == ".f32":
        assert len(data) % 8 == 0
    return len(data) if "tfevents" in path.name else data  # each event holds the time


def without_timings(values):
    return {key: value for key, value in values.items() if key not in TIMINGS}


def files_here():
    """progress.jsonl is a series of timings, in which a stop may leave a gap."""
    files = {path: read(path) for path in Path().rglob("*") if path.is_file() and path.name != ".lock"}
    return {path: value for path, value in files.items() if path.name != "progress.jsonl"}


def fill_at_each_write(arguments, stays_full, status=0):
    """After each failure it does what the message advises, or else repeats the command."""
    folder = Path("work").resolve()

    def start_afresh(number):
        if folder.exists():
            folder.rename(f"attempt-{number}")  # the path stays the same, since some files hold it
        folder.mkdir()
        return chdir(folder)

    with start_afresh(0):
        with filling_disk(math.inf) as roomy:
            result = command(*arguments)
        assert result.status == status, result.err
        expected = files_here()
    failures = 0
    for number in range(1, roomy.writes + 1):
        with start_afresh(number):
            with filling_disk(number, stays_full) as disk:
                result = command(*arguments)
            where = f"at write {number}: {result.err}"
            if disk.refusals:  # some opened files are only flushed
                failures += 1
                assert result.status == 2, where
                assert re.search(r"Error: \S.*: (File too large|No space left)", result.err), where
                assert not re.search(r"\.partial|\.building", result.err), where
                for path, contents in files_here().items():
                    assert not path.name.startswith("."), where
                    assert path.suffix != ".py" or contents in expected.values(), where
                advice = re.search(r"To go on: nplm-tui (.*)", result.err)
                result = command(*(shlex.split(advice[1]) if advice else arguments))
            assert result.status == status, where + result.err
            assert files_here() == expected, where
    assert failures > roomy.writes / 2


@both_ways
def test_a_run(stays_full):
    config = short(checkpoint_seconds=0.0)
    fill_at_each_write(["run", preset(config), "--out", "run"], stays_full)


@both_ways
def test_a_fork(stays_full):
    run = train(short()).path.resolve()
    fill_at_each_write(["fork", run, "--out", "fork", "--set", "train.steps=4"], stays_full)


@both_ways
def test_a_queue(stays_full):
    presets = preset(short(), "first.toml"), preset(short(lr=0.2), "second.toml")
    fill_at_each_write(["run", *presets, "--out", "queue"], stays_full)


@both_ways
def test_a_sweep(stays_full, monkeypatch):
    monkeypatch.setattr(sweep_module, "ALL_THREADS", 1)
    fill_at_each_write(["sweep", preset(short()), "--vary", "train.lr=0.1,0.2"], stays_full)


@both_ways
def test_a_fit(stays_full, monkeypatch):
    """The counts race one small network, whose length does not depend on the clock."""

    def measure(*_):
        yield from ()
        return Estimate((), 1e-6, 10, 0)

    network = {"model.type": "mlp", "model.embedding_dim": 4, "model.hidden_size": 8}
    monkeypatch.setattr(race, "measure", measure)
    monkeypatch.setattr(race, "SCORES", 1)
    monkeypatch.setattr(race, "entries", lambda *_: [Entry("scout", network, 1)])
    settings = ["--set", "train.threads=1", "--set", "data.tokenizer=char"]
    fill_at_each_write(["fit", write_words(count=60), "--out", "fit", *settings], stays_full)


@both_ways
@pytest.mark.parametrize(
    "options", ["--format=transformers", "--format=gguf", "--format=onnx", "--tensorboard"]
)
def test_an_export(options, stays_full, monkeypatch):
    real, programs = torch.onnx.export, []

    def convert_once(*arguments, **keywords):
        """Converting takes seconds, and writes nothing."""
        if not programs:
            programs.append(real(*arguments, **keywords))
        return programs[0]

    monkeypatch.setattr(torch.onnx, "export", convert_once)
    run = train(tiny("gpt", {"model.style": "gpt2", "data.tokenizer": "bpe"}, steps=2)).path.resolve()
    fill_at_each_write(["export", run, "--to", "out", options], stays_full)


@both_ways
def test_a_lesson_with_an_exercise(stays_full):
    """Its blank is not filled in, so with room it ends by saying that the answer is wrong."""
    fill_at_each_write(["run", "lesson:write-cross-entropy", "--out", "run"], stays_full, status=1)
    assert Path("work/exercises/cross_entropy.py").read_text("utf-8") == unsolved("cross_entropy")


@both_ways
def test_a_lesson_with_a_run(stays_full):
    lesson = preset(short(), "lesson.toml")
    lesson.write_text(lesson.read_text("utf-8") + LESSON, "utf-8")
    fill_at_each_write(["run", lesson, "--out", "run"], stays_full)


@both_ways
def test_a_new_model(stays_full):
    fill_at_each_write(["new-model", "mine.py"], stays_full)


@both_ways
@pytest.mark.parametrize("names", [["run"], ["first", "second"]], ids=["one run", "a queue"])
def test_the_advice_after_a_failed_resume_keeps_its_settings(names, stays_full):
    finished = train(short()).path
    for write in itertools.count(1):
        runs = [shutil.copytree(finished, Path(f"attempt-{write}") / name) for name in names]
        with filling_disk(write, stays_full) as disk:
            result = command("resume", *runs, "--set", "train.steps=4")
        if disk.writes < write:
            break
        if disk.refusals:
            advice = re.search(r"To go on: nplm-tui (.*)", result.err)
            assert advice and command(*shlex.split(advice[1])).status == 0, result.err
        assert [RunFolder(run).status().step for run in runs] == [4] * len(runs), result.err
    assert write > 3
