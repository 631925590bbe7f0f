"""Loading a run's model, so that the commands, the playground and the report can sample and score."""

from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import get_args

from engine.config import Config
from engine.config.root import check
from engine.data.corpus import Corpus
from engine.data.novelty import Novelty, searchable_corpus
from engine.data.tokens.base import Tokenizer
from engine.errors import MemoryInUseError, UserError
from engine.events import LabelResults, Previewed, Samples, Scored
from engine.experiment.opening import build_task, restored
from engine.experiment.session import Session
from engine.factory import parameter_count
from engine.job import Job, finish
from engine.models.base import LanguageModel
from engine.pretrained import is_hub_model
from engine.pretrained.stored import base_of, read_run_or_export, stored_model
from engine.pretrained.weights import Pretrained
from engine.runs.checkpoint import Checkpoint, Header, read_checkpoint, read_header
from engine.runs.choice import Choice, choose_checkpoint
from engine.runs.folder import RunFolder, Which
from engine.runs.same_data import relocated, require_data
from engine.runtime.choice import Runtime, TooLargeError, choose_runtime
from engine.sampling.conversation import chat_model
from engine.sampling.filters import Marker
from engine.sampling.generate import Sampler, generate
from engine.sampling.settings import SamplingSettings
from engine.tasks.base import Task, task_class
from engine.tasks.labels.predict import Predictor
from engine.tasks.labels.task import as_labels, label_results
from engine.training.loop import Trainer


class LoadedRun:
    """A loaded checkpoint or exported model. It does not lock the run, and reads data only when needed."""

    def __init__(self, run: RunFolder, which: Which = "latest", device: str = "auto") -> None:
        self.run = run
        self._device = device
        self.checkpoint = read_run_or_export(run, which)
        self._task: Task | None = None  # the model with its data and loss, built on first use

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
        """The device and precision for sampling. Scoring uses the task's runtime instead."""
        return _sampling_runtime(self.config, len(self.tokenizer), str(self.checkpoint.path))

    @cached_property
    def model(self) -> LanguageModel:
        device = self.runtime.device
        return finish(stored_model(self.checkpoint, self.config)).to(device)

    @cached_property
    def tokenizer(self) -> Tokenizer:
        return self.checkpoint.tokenizer()

    @cached_property
    def sampling_model(self) -> LanguageModel:
        """The model to sample from: the network alone, or the network mixed with an n-gram table."""
        return task_class(self.config).stored_sampling_model(self.model, self.tokenizer, self.checkpoint)

    @property
    def sampler(self) -> Sampler:
        return Sampler(self.sampling_model, self.tokenizer, self.step)

    @cached_property
    def predictor(self) -> Predictor:
        return Predictor.stored(self.model, self.tokenizer, self.checkpoint)

    def task(self) -> Job[Task]:
        if self._task is None:
            require_data(self.config, self.run)
            try:
                self._task = yield from build_task(self.config, self.checkpoint)
            except (MemoryInUseError, TooLargeError) as error:
                self._task = yield from build_task(_on_cpu(self.config, error), self.checkpoint)
        return self._task

    def trainer(self) -> Job[Trainer]:
        task = yield from self.task()
        return restored(task, read_checkpoint(self.checkpoint.path, optimizer=True))

    def sample(self, settings: SamplingSettings) -> Job[Samples]:
        return generate(self.sampler, settings, self._marker)

    def preview_samples(self) -> Job[Previewed]:
        return task_class(self.config).preview(self)

    def results(self) -> Job[LabelResults]:
        task = yield from self.task()
        return (yield from label_results(as_labels(task), self.step))

    def score(self, split: str) -> Job[Scored]:
        task = yield from self.task()
        metrics = yield from task.score_whole(split)
        if split == "test":
            self.run.record_test_score({"step": self.step, "metrics": metrics})
        return Scored(split, self.step, metrics, self.run.test_score_count())

    @cached_property
    def _marker(self) -> Marker:
        return marker(self.run, self.checkpoint.header)


class LiveRun(LoadedRun):
    """A LoadedRun whose model is the one that a session is training at this moment."""

    def __init__(self, session: Session) -> None:
        self.run, self._session = session.run, session
        self._task = task = session.task
        self.config, self.model, self.tokenizer = task.config, task.model, task.tokenizer
        self.sampling_model = task.sampling_model

    @cached_property
    def predictor(self) -> Predictor:
        return as_labels(self._session.task).predictor()

    @property
    def step(self) -> int:
        return self._session.step

    def trainer(self) -> Job[Trainer]:
        yield from ()  # This makes the method a generator, as every Job is.
        return self._session.trainer

    @cached_property
    def _marker(self) -> Marker:
        return marker(self.run, read_header(self.run.checkpoint_file()))


def marker(run: RunFolder, header: Header) -> Marker:
    """Return a function that marks a sample as new or copied. Without the run's data, it marks nothing."""
    corpus = _corpus_of(run, header)
    if corpus is None:
        return lambda sample: sample
    corpora = [corpus]
    with suppress(UserError):  # A fine-tuned model can also copy from its pretraining data.
        base = RunFolder(Path(relocated(header.config, run).get("finetune.base") or "none"))
        if base_corpus := _corpus_of(base, read_header(base.checkpoint_file())):
            corpora.append(base_corpus)
    return Novelty(corpora).mark


def _corpus_of(run: RunFolder, header: Header) -> Corpus | None:
    with suppress(OSError):
        return searchable_corpus(relocated(header.config, run).data, header.manifest, header.data_digest)
    return None


def open_checkpoint(run: RunFolder, choice: Choice) -> Job[LoadedRun]:
    """Choose one of a run's checkpoints, and load its model into memory."""
    if choice not in get_args(Choice):
        raise UserError(f"There is no checkpoint {choice!r}. Choose auto, latest or best.")
    which, notice = choose_checkpoint(run, choice)
    if notice:
        yield notice
    loaded = LoadedRun(run, which)
    loaded.model.eval()
    return loaded


def published_sampler(source: str, device: str = "auto") -> Job[Sampler]:
    """Return a sampler that continues a text with a Hugging Face model, as it was published."""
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
    runtime = choose_runtime(config, 10 * parameters)  # a rough measure of the work of sampling
    try:
        runtime.require_memory(4 * parameters, f"The model in {source}", "")  # 4 bytes for each weight
    except (MemoryInUseError, TooLargeError) as error:
        return _sampling_runtime(_on_cpu(config, error), vocab_size, source)
    runtime.activate()
    return runtime


def _on_cpu(config: Config, refusal: UserError) -> Config:
    """Fall back on the CPU after a memory error. If the user named a device, raise the error instead."""
    if config.device != "auto":
        raise refusal
    return config.with_values({"device": "cpu"})


def untuned_chat_model(source: str, device: str = "auto", advice: str = "") -> Job[Sampler]:
    """Load a Hugging Face model, a run or an exported run. If it cannot chat, the error includes `advice`."""
    if is_hub_model(source):
        return chat_model((yield from published_sampler(source, device)), source, advice)
    if not Path(source).is_dir():
        raise UserError(f"There is no base model to chat with: finetune.base is {source}.")
    run = RunFolder.open_for_reading(Path(source))
    return chat_model(LoadedRun(run, choose_checkpoint(run, "auto")[0], device).sampler, source, advice)


def base_chat_model(loaded: LoadedRun, device: str = "auto") -> Job[Sampler]:
    """Load the model that a run fine-tuned, to chat with. For LoRA, load the weights under its adapters."""
    source = loaded.config.get("finetune.base") or "none"
    advice = "To talk with the fine-tuned model alone, leave out --base (in the playground, ctrl+o)."
    if not loaded.config.lora_rank:
        return (yield from untuned_chat_model(source, device, advice))
    path = loaded.run.checkpoint_file()
    base = yield from base_of(Checkpoint(path, read_header(path), {}, {}), loaded.config)
    return chat_model(pretrained_sampler(base, device), source, advice)
