"""Measurements taken inside a process that has already imported the engine. Each prints one JSON object."""

import json
import sys
import time
from contextlib import closing
from pathlib import Path

import psutil

from engine.config.files import load_config
from engine.experiment.build import build_objective
from engine.experiment.loaded import LoadedRun
from engine.experiment.opening import open_session
from engine.job import finish
from engine.runs.folder import RunFolder, reserve_folder
from engine.runs.history import RunHistory
from engine.sampling.generate import generate
from engine.sampling.settings import SamplingSettings
from engine.training.loop import Trainer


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


def fine_tuning(sentences, seed):
    table = [f"data.source={sentences}", "data.text_columns=1", "data.label_column=2", "data.header=false"]
    trainer = Trainer(
        finish(build_objective(load_config("gpt1-classify", [*table, f"seed={seed}", "device=cpu"])))
    )
    trainer.advance([1e-5] * 2)
    started = time.perf_counter()
    trainer.advance([1e-5] * 8)
    return {"per_second": 8 * trainer.settings.batch_size / (time.perf_counter() - started)}


if __name__ == "__main__":
    print(
        json.dumps(
            {each.__name__: each for each in (sampling, memory, fine_tuning)}[sys.argv[1]](*sys.argv[2:])
        )
    )
