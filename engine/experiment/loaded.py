"""A run's model, to sample, score and ask. Commands, the playground and the report all go through this."""

import math
from dataclasses import replace
from functools import cached_property
from typing import get_args

from engine.config import Config
from engine.config.root import check
from engine.data.tokens.base import Tokenizer
from engine.data.tokens.marked import MarkedTokenizer
from engine.errors import MemoryInUseError, UserError
from engine.events import Glimpsed, Samples, Scored, TaskResults, Working
from engine.experiment.build import build_objective
from engine.experiment.novelty import marker
from engine.experiment.opening import restored
from engine.experiment.session import Session
from engine.finetune.head import Head
from engine.finetune.objective import TaskObjective
from engine.finetune.predict import NOT_FINE_TUNED, Predictor
from engine.finetune.results import task_results
from engine.finetune.task import Task
from engine.job import Job, finish, within
from engine.models.base import LanguageModel, SequenceModel
from engine.models.build import parameter_count
from engine.models.mixture import Mixture, SharedCounts
from engine.pretrained.exported import read_run_or_export
from engine.pretrained.stored import stored_model
from engine.pretrained.weights import Pretrained
from engine.runs.checkpoint import read_checkpoint, read_header
from engine.runs.choice import Choice, choose_checkpoint
from engine.runs.folder import RunFolder, Which
from engine.runs.same_data import relocated, require_data
from engine.sampling.generate import Sampler, generate, glimpse
from engine.sampling.settings import SamplingSettings
from engine.sampling.wishes import Marker
from engine.training.loop import Trainer
from engine.training.objective import Objective
from engine.training.runtime import Runtime, TooLargeError, choose_runtime

GLIMPSED_ITEMS, GLIMPSED_TOKENS = 24, 160


class LoadedRun:
    """A run's checkpoint, or its export. This takes no lock, and reads the data only for what needs it."""

    def __init__(self, run: RunFolder, which: Which = "latest", device: str = "auto") -> None:
        self.run = run
        self._device = device
        self.checkpoint = read_run_or_export(run, which)
        self._objective: Objective | None = None

    @property
    def step(self) -> int:
        return self.checkpoint.header.status.step

    @cached_property
    def config(self) -> Config:
        config = relocated(self.checkpoint.header.config, self.run)
        if self._device == "auto":
            return config.on_any_device()
        return config.with_values({"device": self._device})

    @cached_property
    def runtime(self) -> Runtime:
        """For sampling. An objective has its own."""
        return _sampling_runtime(self.config, len(self.tokenizer), str(self.checkpoint.path))

    @cached_property
    def model(self) -> LanguageModel:
        device = self.runtime.device
        return finish(stored_model(self.checkpoint, self.config)).to(device)

    @cached_property
    def tokenizer(self) -> Tokenizer:
        return self.checkpoint.tokenizer()

    @cached_property
    def writer(self) -> LanguageModel:
        """The model, or its mixture with counts."""
        if not self.config.is_mixture:
            return self.model
        counts = SharedCounts(self.config.mixture, len(self.tokenizer))
        self.checkpoint.load_into(counts, "counts.")
        counts.to(self.runtime.device)
        return Mixture(self.model, counts, self.tokenizer.start)

    @property
    def sampler(self) -> Sampler:
        return Sampler(self.writer, self.tokenizer, self.step)

    @cached_property
    def predictor(self) -> Predictor:
        if self.config.data.kind != "labelled":
            raise UserError(NOT_FINE_TUNED)
        assert isinstance(self.model, SequenceModel) and isinstance(self.tokenizer, MarkedTokenizer)
        head = Head(Task.model_validate(self.checkpoint.header.extras["task"]), self.model.state_width(), 0.0)
        self.checkpoint.load_into(head, "head.")
        head.to(next(self.model.parameters()).device)
        return Predictor(self.model, head, self.tokenizer, self.checkpoint.header.config.data)

    def objective(self) -> Job[Objective]:
        if self._objective is None:
            require_data(self.config, self.run)
            try:
                self._objective = yield from build_objective(self.config, self.checkpoint)
            except (MemoryInUseError, TooLargeError) as error:
                self._objective = yield from build_objective(_on_cpu(self.config, error), self.checkpoint)
        return self._objective

    def trainer(self) -> Job[Trainer]:
        objective = yield from self.objective()
        return restored(objective, read_checkpoint(self.checkpoint.path, optimizer=True))

    def sample(self, settings: SamplingSettings) -> Job[Samples]:
        return generate(self.sampler, settings, self._marker)

    def glimpse(self) -> Job[Glimpsed]:
        """What the model makes of the same few things, each time that it is asked."""
        if self.config.data.kind != "labelled":
            return Glimpsed((yield from glimpse(self.sampler, GLIMPSED_ITEMS, GLIMPSED_TOKENS)), self.step)
        objective = yield from self.objective()
        assert isinstance(objective, TaskObjective)
        rows = objective.rows["val"][:GLIMPSED_ITEMS]
        predicted = yield from within(math.inf, objective.predictor().predict(rows), Working("predicting"))
        answers = predicted.predictions if predicted else ()
        own = (each.label or f"{each.score:.3g}" for each in answers)
        truths = tuple(zip(own, objective.truths(rows), strict=True))
        return Glimpsed(tuple(each.text for each in answers), self.step, truths)

    def results(self) -> Job[TaskResults]:
        objective = yield from self.objective()
        return (yield from task_results(objective, self.step))

    def score(self, split: str) -> Job[Scored]:
        objective = yield from self.objective()
        metrics = yield from objective.score_whole(split)
        if split == "test":
            self.run.record_test_score({"step": self.step, "metrics": metrics})
        return Scored(split, self.step, metrics, self.run.test_scores())

    @cached_property
    def _marker(self) -> Marker:
        return marker(self.run, self.checkpoint.header)


class LiveRun(LoadedRun):
    """The model that a session is training, as it is at each moment."""

    def __init__(self, session: Session) -> None:
        self.run, self._session = session.run, session
        self._objective = objective = session.objective
        self.config, self.model, self.tokenizer = objective.config, objective.model, objective.tokenizer
        self.writer = objective.writer
        if isinstance(objective, TaskObjective):
            self.predictor = objective.predictor()

    @property
    def step(self) -> int:
        return self._session.step

    def trainer(self) -> Job[Trainer]:
        yield from ()
        return self._session.trainer

    @cached_property
    def _marker(self) -> Marker:
        return marker(self.run, read_header(self.run.checkpoint_file()))


def open_checkpoint(run: RunFolder, choice: Choice) -> Job[LoadedRun]:
    """With its model in memory."""
    if choice not in get_args(Choice):
        raise UserError(f"There is no checkpoint {choice!r}. Choose auto, latest or best.")
    which, notice = choose_checkpoint(run, choice)
    if notice:
        yield notice
    loaded = LoadedRun(run, which)
    loaded.model.eval()
    return loaded


def published_sampler(source: str, device: str = "auto") -> Job[Sampler]:
    """A hub model as it was published, continuing running text."""
    from engine.pretrained.hub import load_hub_model

    base = yield from load_hub_model(source)
    return pretrained_sampler(replace(base, tokenizer=base.tokenizer.adapted([], bounded=False)), device)


def pretrained_sampler(base: Pretrained, device: str = "auto") -> Sampler:
    tokenizer = base.tokenizer
    config = check(Config, {"model": base.settings, "device": device})
    runtime = _sampling_runtime(config, len(tokenizer), base.source)
    return Sampler(base.model(base.settings, tokenizer).to(runtime.device), tokenizer, 0)


def _sampling_runtime(config: Config, vocab_size: int, source: str) -> Runtime:
    parameters = parameter_count(config.model, vocab_size)
    runtime = choose_runtime(config, 10 * parameters)
    try:
        runtime.require_memory(4 * parameters, f"The model in {source}", "")
    except (MemoryInUseError, TooLargeError) as error:
        return _sampling_runtime(_on_cpu(config, error), vocab_size, source)
    runtime.activate()
    return runtime


def _on_cpu(config: Config, refusal: UserError) -> Config:
    """A model is often asked about while another run fills the GPU. A device that was named is kept to."""
    if config.device != "auto":
        raise refusal
    return config.with_values({"device": "cpu"})
