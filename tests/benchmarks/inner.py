"""Measurements taken inside a process that has already imported the engine. Each prints one JSON object."""

import json
import sys
import time
from contextlib import closing, redirect_stdout
from pathlib import Path

import psutil
import torch

from engine.config.files import load_config
from engine.experiment.loaded import LoadedRun, published_sampler
from engine.experiment.opening import build_task, open_session
from engine.experiment.saver import Saver
from engine.job import finish
from engine.memory import keep_freed_memory
from engine.runs.folder import RunFolder, reserve_folder
from engine.runs.history import RunHistory
from engine.sampling.generate import generate
from engine.sampling.predict import Continuation
from engine.sampling.settings import SamplingSettings
from engine.training.loop import Trainer
from tests.benchmarks.peers import CHAT_MODEL
from tui_app.cli.main import execute


def sampling(run, n, max_tokens):
    sampler = LoadedRun(RunFolder(Path(run))).sampler
    started = time.perf_counter()
    finish(generate(sampler, SamplingSettings(n=int(n), max_tokens=int(max_tokens), seed=0)))
    return {"inner_seconds": time.perf_counter() - started}


def memory():
    """Ten million steps of a very small MLP, followed as the playground follows a run."""
    small = ["train.steps=10000000", "train.batch_size=2", "model.hidden_size=8", "train.lr=0.01"]
    run = RunFolder.create(load_config("mlp-classic", small), reserve_folder("long"))
    result = {}
    with closing(finish(open_session(run))) as session:
        history = RunHistory(run)
        for name, step in (("early_mb", 10**6), ("late_mb", 10**7)):
            for _ in session.train(step):
                history.refresh()
            result[name] = psutil.Process().memory_info().rss / 1e6
    started = time.perf_counter()
    RunHistory(run).curve()
    return result | {"open_seconds": time.perf_counter() - started}


def examples_per_second(preset, assignments, steps):
    trainer = Trainer(finish(build_task(load_config(preset, [*assignments, "device=cpu"]))))
    trainer.take_steps([1e-5] * 2)
    started = time.perf_counter()
    trainer.take_steps([1e-5] * steps)
    return {"per_second": steps * trainer.settings.batch_size / (time.perf_counter() - started)}


def fine_tuning(sentences, seed):
    table = [f"data.source={sentences}", "data.text_columns=1", "data.label_column=2", "data.header=false"]
    return examples_per_second("gpt1-classify", [*table, f"seed={seed}"], 8)


def chat_tuning(_, seed):
    return examples_per_second("chat-lora", [f"seed={seed}"], 10)


def chat_sampling(*_, count=100):
    model = finish(published_sampler(f"hf:{CHAT_MODEL}")).model.eval()
    for tokens in (3, count):
        started, continuation = time.perf_counter(), Continuation(model, torch.arange(100, 130)[None], 0)
        with torch.inference_mode():
            for _ in range(tokens):
                continuation.append(continuation.logits().argmax(-1))
    return {"per_second": count / (time.perf_counter() - started)}


def saving(*arguments):
    """`run` with these arguments, and the time that it spends on its checkpoints."""
    spent = []

    def timed(method):
        def call(*values):
            started = time.perf_counter()
            method(*values)
            spent.append(time.perf_counter() - started)

        return call

    for name in ("save", "keep_if_best", "write_best_if_due"):
        setattr(Saver, name, timed(getattr(Saver, name)))
    with redirect_stdout(sys.stderr):
        execute(["run", *arguments])
    return {"saving_seconds": sum(spent)}


if __name__ == "__main__":
    keep_freed_memory()  # as the command does
    print(json.dumps(globals()[sys.argv[1]](*sys.argv[2:])))
