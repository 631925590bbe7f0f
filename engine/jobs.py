"""The job behind each of the playground's commands."""

from collections.abc import Callable
from functools import lru_cache
from pathlib import Path
from typing import Any

from engine import commands, stored
from engine.bench import Bench
from engine.commands import Command
from engine.data.describe import describe_data
from engine.events import DataDescribed, Sample, TaskResults
from engine.finetune.objective import TaskObjective
from engine.finetune.predict import Predictor
from engine.finetune.results import task_results
from engine.probes.inside import look_inside
from engine.probes.lr_finder import find_lr
from engine.probes.neighbours import nearest_words
from engine.probes.overfit import check_overfit
from engine.probes.speed import measure
from engine.runs.checkpoint import Checkpoint, read_checkpoint, read_header
from engine.runs.folder import RunFolder
from engine.sampling.generate import Speaker, explain, generate
from engine.sampling.novelty import marker
from engine.sweeps.run import sweep
from engine.training.objective import Job
from engine.training.opening import restored
from engine.training.ranks import ALONE
from engine.training.trainer import Trainer


class Jobs:
    def __init__(self, runs_root: Path) -> None:
        self.bench = Bench(runs_root)

    def start(self, command: Command) -> Job[Any]:
        bench = self.bench
        match command:
            case commands.Start(config, name, paused):
                yield from bench.start(config, name, paused)
            case commands.Open(run_dir):
                yield from bench.open(run_dir)
            case commands.Fork(which):
                yield from bench.fork(which)
            case commands.Train(steps):
                yield from bench.train(steps)
            case commands.Pause():
                yield from bench.pause()
            case commands.Adjust(values):
                yield from bench.adjust(values)
            case commands.Pace(steps_per_second):
                bench.set_pace(steps_per_second)
            case commands.Generate(settings):
                run = bench.require_run()
                mark = _marker(run.path, read_header(run.checkpoint_file()).data_digest)
                yield from generate(self._speaker(), settings, mark)
            case commands.Explain(text):
                yield from explain(self._speaker(), text)
            case commands.Inspect(text):
                yield look_inside((yield from self._trainer()), text)
            case commands.Results():
                yield from self._results()
            case commands.Predict(texts):
                predictor = self._predictor()
                yield from predictor.predict(predictor.typed(texts))
            case commands.Neighbours(word):
                yield nearest_words(self._speaker(), word)
            case commands.ScoreTest():
                yield from bench.pause()
                yield from stored.score(bench.require_run(), "test")
            case commands.FindLr(config):
                yield from find_lr(config)
            case commands.Overfit(config):
                yield from check_overfit(config)
            case commands.Measure(config):
                yield from measure(config)
            case commands.DescribeData(config):
                yield DataDescribed(tuple((yield from describe_data(config)).rows()))
            case commands.Sweep(config, name, variants, seeds):
                yield from sweep(config, name, variants, seeds, bench.runs_root)
            case _:
                raise TypeError(f"No job for {command}")

    def _speaker(self) -> Speaker:
        if (session := self.bench.session) and session.usable:
            return session.speaker()
        path = self.bench.require_run().checkpoint_file()
        return _stored_speaker(path, path.exists() and path.stat().st_mtime_ns)

    def _predictor(self) -> Predictor:
        if (
            (session := self.bench.session)
            and session.usable
            and isinstance(session.objective, TaskObjective)
        ):
            return session.objective.predictor()
        path = self.bench.require_run().checkpoint_file()
        return _stored_predictor(path, path.exists() and path.stat().st_mtime_ns)

    def _results(self) -> Job[TaskResults]:
        if (session := self.bench.session) and session.usable:
            return task_results(session.objective, session.step)
        return stored.stored_results(read_checkpoint(self.bench.require_run().checkpoint_file()))

    def _trainer(self) -> Job[Trainer]:
        if (session := self.bench.session) and session.usable:
            return session.trainer
        checkpoint = self._checkpoint()
        trainer = restored((yield from stored.load_objective(checkpoint)), checkpoint, ALONE)
        trainer.settings = checkpoint.header.config.at(trainer.step).train
        return trainer

    def _checkpoint(self) -> Checkpoint:
        return read_checkpoint(self.bench.require_run().checkpoint_file(), optimizer=True)


# The console asks on every key press, so the last model and its data stay loaded.
@lru_cache(maxsize=1)
def _stored_speaker(path: Path, modified: int) -> Speaker:
    return stored.load_speaker(read_checkpoint(path))


@lru_cache(maxsize=1)
def _stored_predictor(path: Path, modified: int) -> Predictor:
    return stored.load_predictor(read_checkpoint(path))


@lru_cache(maxsize=1)
def _marker(run_dir: Path, digest: str) -> Callable[[str], Sample]:
    return marker(RunFolder(run_dir), digest)
