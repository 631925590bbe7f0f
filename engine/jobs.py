"""The job behind each of the playground's commands."""

from functools import lru_cache
from pathlib import Path
from typing import Any

from engine import commands, stored
from engine.bench import Bench
from engine.commands import Command
from engine.data.describe import describe_data
from engine.errors import UserError
from engine.events import DataDescribed, Notice, TaskResults
from engine.finetune.objective import TaskObjective
from engine.finetune.predict import NOT_FINE_TUNED, Predictor
from engine.finetune.results import task_results
from engine.probes.inside import look_inside
from engine.probes.lr_finder import find_lr
from engine.probes.neighbours import nearest_words
from engine.probes.overfit import check_overfit
from engine.probes.speed import measure
from engine.runs.checkpoint import read_checkpoint, read_header
from engine.runs.choice import Choice, choose_checkpoint
from engine.runs.folder import RunFolder, Which
from engine.sampling.generate import Speaker, explain, generate
from engine.sampling.novelty import Marker, marker
from engine.sweeps.run import sweep
from engine.training.objective import Job
from engine.training.opening import restored
from engine.training.ranks import ALONE
from engine.training.session import Session
from engine.training.trainer import Trainer


class Jobs:
    def __init__(self, runs_root: Path) -> None:
        self.bench = Bench(runs_root)
        self._choice: Choice = "auto"
        self._announced: Notice | None = None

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
            case commands.UseCheckpoint(choice):
                self._choice, self._announced = choice, None
            case commands.Generate(settings):
                speaker = yield from self._speaker()
                run = bench.require_run()
                yield from generate(
                    speaker, settings, _marker(run.path, read_header(run.checkpoint_file()).data_digest)
                )
            case commands.Explain(text):
                yield from explain((yield from self._speaker()), text)
            case commands.Inspect(text):
                yield look_inside((yield from self._trainer()), text)
            case commands.Results():
                yield from self._results()
            case commands.Predict(texts):
                predictor = yield from self._predictor()
                yield from predictor.predict(predictor.typed(texts))
            case commands.Neighbours(word):
                yield nearest_words((yield from self._speaker()), word)
            case commands.ScoreTest():
                yield from bench.pause()
                yield from stored.score(bench.require_run(), "test", (yield from self._which()))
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

    def _which(self) -> Job[Which]:
        if self.bench.is_training and self._choice == "auto":
            return "latest"
        which, notice = choose_checkpoint(self.bench.require_run(), self._choice)
        if notice and notice != self._announced:
            self._announced = notice
            yield Notice(f"{notice.text} y picks a checkpoint.")
        return which

    def _model(self) -> Job[Session | Path]:
        """The live model, or the checkpoint that was chosen."""
        which, session = (yield from self._which()), self.bench.session
        if which == "latest" and session and session.usable:
            return session
        return self.bench.require_run().checkpoint_file(which)

    def _speaker(self) -> Job[Speaker]:
        model = yield from self._model()
        return model.speaker() if isinstance(model, Session) else _stored_speaker(model, _modified(model))

    def _predictor(self) -> Job[Predictor]:
        model = yield from self._model()
        if isinstance(model, Path):
            return _stored_predictor(model, _modified(model))
        if not isinstance(model.objective, TaskObjective):
            raise UserError(NOT_FINE_TUNED)
        return model.objective.predictor()

    def _results(self) -> Job[TaskResults]:
        model = yield from self._model()
        if isinstance(model, Session):
            return (yield from task_results(model.objective, model.step))
        return (yield from stored.stored_results(read_checkpoint(model)))

    def _trainer(self) -> Job[Trainer]:
        model = yield from self._model()
        if isinstance(model, Session):
            return model.trainer
        checkpoint = read_checkpoint(model, optimizer=True)
        trainer = restored((yield from stored.load_objective(checkpoint)), checkpoint, ALONE)
        trainer.settings = checkpoint.header.config.at(trainer.step).train
        return trainer


def _modified(path: Path) -> int:
    return path.stat().st_mtime_ns if path.exists() else 0


# The console asks on every key press, so the last model and its data stay loaded.
@lru_cache(maxsize=1)
def _stored_speaker(path: Path, modified: int) -> Speaker:
    return stored.load_speaker(read_checkpoint(path))


@lru_cache(maxsize=1)
def _stored_predictor(path: Path, modified: int) -> Predictor:
    return stored.load_predictor(read_checkpoint(path))


@lru_cache(maxsize=1)
def _marker(run_dir: Path, digest: str) -> Marker:
    run = RunFolder(run_dir)
    return marker(run, read_header(run.checkpoint_file()))
