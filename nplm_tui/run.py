"""The functions `train`, `fit` and `load`, and the `Run` that they return. Torch is imported only on use."""

import os
import warnings
from collections.abc import Iterable, Mapping
from contextlib import closing
from dataclasses import asdict
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, NoReturn, TypedDict

from engine.errors import UserError
from nplm_tui.foreground import watch

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray
    from torch import nn

    from engine.data.tokens import base
    from engine.events import Interpretation
    from engine.job import Job, Result
    from engine.runs.folder import RunFolder

AnyPath = str | os.PathLike[str]
Checkpoint = Literal["auto", "latest", "best"]
HOW_TO_AGREE = "pass trust_code=True"


def train(
    preset: AnyPath,
    settings: Mapping[str, Any] | None = None,
    out: AnyPath | None = None,
    *,
    progress: bool | None = None,
    trust_code: bool = False,
) -> "Run":
    """Train a built-in preset or a TOML file, as `nplm-tui run` does. `settings` override it, by dotted key.

    The run goes in `out`, or else in a new folder under runs/. An interrupt saves it, and is then raised.
    """
    from engine.experiment.request import discarded_on_failure, requested_config
    from engine.runs.folder import RunFolder, reserve_folder

    config = requested_config(os.fspath(preset), as_settings(settings or {}))
    if out and RunFolder(as_path(out)).exists():
        raise UserError(f"{out} already holds a run. Give another `out`, or open it with nplm_tui.load.")
    folder = RunFolder.create(config, as_path(out) if out else reserve_folder(Path(preset).stem))
    with discarded_on_failure(folder):
        return _train(folder, {}, progress, trust_code)


def fit(
    file: AnyPath,
    settings: Mapping[str, Any] | None = None,
    out: AnyPath | None = None,
    *,
    minutes: float = 1.0,
    progress: bool | None = None,
) -> "Run":
    """Train several models on a file, as `nplm-tui fit` does, and return the best.

    An interrupt saves the work so far. Repeat the call with the same `out` to continue it.
    """
    from engine.fit.record import open_fit
    from engine.runs.lock import RunLock

    def refuse(options: list["Interpretation"]) -> NoReturn:
        ways = "".join(f"\n  {option.values}  # {option.about}" for option in options)
        raise UserError(f"{file} can be read in several ways. Give one of these as `settings`:{ways}")

    given = as_settings({**(settings or {}), "data.source": file})
    folder = open_fit(given, minutes, as_path(out) if out else None, refuse)
    from engine.fit import race

    with RunLock(folder) as run_lock, closing(race.fit(run_lock)) as job:
        watch(job, progress)
    return load(folder.path)


def load(path: AnyPath, checkpoint: Checkpoint = "auto", *, trust_code: bool = False) -> "Run":
    """Open a run or an exported model. `auto` takes the best checkpoint only if it clearly beats the last."""
    from engine.user_code.consent import trusting

    with trusting(trust_code, HOW_TO_AGREE):
        return Run(path, checkpoint)


class History(TypedDict):
    """The curves of the whole run, whichever checkpoint is loaded."""

    step: "NDArray[np.int64]"  # from 1
    loss: "NDArray[np.float64]"  # of each step's batch
    lr: "NDArray[np.float64]"
    val_step: "NDArray[np.int64]"
    val_loss: "NDArray[np.float64]"  # on a fixed sample of the validation split


class Tokenizer:
    def __init__(self, inner: "base.Tokenizer") -> None:
        self._inner = inner
        self.start: int = inner.start  # This token comes before any text, and pads a window.
        self.end: int | None = inner.boundary  # This ends a list entry (a name, say). Running text has none.
        self.categories: list[str] = list(inner.categories)  # the prompts, for a model that has a fixed set

    def __len__(self) -> int:
        return len(self._inner)

    def encode(self, text: str) -> list[int]:
        from engine.data.files.reading import clean

        return [int(token) for token in self._inner.encode(clean(text))]

    def decode(self, ids: Iterable[int]) -> str:
        return self._inner.decode([int(token) for token in ids])

    @cached_property
    def tokens(self) -> list[str]:
        """A readable label for each token id."""
        return [self._inner.label(token) for token in range(len(self))]


class Run:
    """One checkpoint of a run. Get one from `train`, `fit` or `load`."""

    def __init__(self, path: AnyPath, checkpoint: Checkpoint) -> None:
        from engine.runs.folder import RunFolder

        self._folder = RunFolder.open_for_reading(as_path(path).absolute())
        from engine.experiment.loaded import open_checkpoint

        self._loaded = watch(open_checkpoint(self._folder, checkpoint))
        self.path: Path = self._folder.path
        self.step: int = self._loaded.step
        status = self._folder.status() if self._folder.exists() else self._loaded.checkpoint.header.status
        self.status: str = status.status
        self.model: nn.Module = self._loaded.model.as_written
        self.tokenizer = Tokenizer(self._loaded.tokenizer)

    def __repr__(self) -> str:
        title = self._loaded.config.model.title
        return f"<Run {self.path.name}: {title}, {self.status}, at step {self.step:,}>"

    @property
    def settings(self) -> dict[str, Any]:
        """The settings that affect this run, by dotted key."""
        config = self._loaded.config.at(self.step)
        return {key: config.get(key) for key in config.settings if config.uses(key)}

    @property
    def context(self) -> int:
        """How many tokens the model sees."""
        return self._loaded.model.context

    @cached_property
    def history(self) -> History:
        import numpy as np

        from engine.runs.history import RunHistory

        logs = RunHistory(self._folder.open(self.path))
        rows, scores = logs.rows(0, logs.step), np.array(logs.scores("val_loss")).reshape(-1, 2)
        steps, val_steps = np.arange(1, len(rows) + 1), scores[:, 0].astype(np.int64)
        return History(step=steps, loss=rows[:, 1], lr=rows[:, 0], val_step=val_steps, val_loss=scores[:, 1])

    def sample(
        self,
        n: int | None = None,
        *,
        prompt: str = "",
        temperature: float | None = None,
        top_k: int | None = None,
        top_p: float | None = None,
        max_tokens: int | None = None,
        seed: int | None = None,
        new: bool = False,
        unique: bool = False,
        starts_with: str = "",
        ends_with: str = "",
        min_length: int | None = None,
        max_length: int | None = None,
        stop: str = "",
        repetition_penalty: float | None = None,
    ) -> list[str]:
        """Generate text as `nplm-tui sample` does, and warn of cut or missing samples."""
        from engine.sampling import SAMPLING_OPTIONS
        from engine.sampling.settings import sampling_settings

        arguments = locals()
        given = {name: _plain(arguments[name]) for name in SAMPLING_OPTIONS if arguments[name] is not None}
        result = self._ask(self._loaded.sample(sampling_settings(**given)))
        if cut := sum(each.cut for each in result.samples):
            warnings.warn(f"{cut:,} of the samples were cut at max_tokens.", stacklevel=2)
        if result.shortfall:
            warnings.warn(result.shortfall, stacklevel=2)
        return [each.shown for each in result.samples]

    def score(self, text: str, *, prompt: str = "") -> float:
        """Return the loss on a list entry, a running text or an answer to `prompt`, in nats per token."""
        from engine.tasks.scoring import score_texts

        if not isinstance(text, str):
            raise TypeError("score takes one string. For several: [run.score(text) for text in texts]")
        return self._ask(score_texts(self._loaded.sampler, [text], prompt)).loss

    def evaluate(self, split: Literal["train", "val", "test"] = "val") -> dict[str, float]:
        """Return `loss` and other metrics over a whole split. The run counts each use of the test split."""

        if split not in ("train", "val", "test"):
            raise UserError(f"There is no split {split!r}. There are train, val and test.")
        loaded, task = self._loaded, watch(self._loaded.task())
        task.model = loaded.model.eval().to(task.runtime.device)  # Keep the caller's edits to the weights.
        try:
            is_recorded = split == "test" and self._is_as_saved()
            return watch(loaded.score(split)).metrics if is_recorded else watch(task.score_whole(split))
        finally:
            loaded.model.to(loaded.runtime.device)

    def predict(self, *texts: str) -> list[dict[str, Any]]:
        """Label or score texts with a fine-tuned model, as `nplm-tui predict` does."""
        predictor = self._loaded.predictor
        answers = self._ask(predictor.predict(predictor.typed(texts))).predictions
        return [{key: value for key, value in asdict(each).items() if value is not None} for each in answers]

    def resume(self, settings: Mapping[str, Any] | None = None, *, progress: bool | None = None) -> "Run":
        """Continue from the latest checkpoint, as `nplm-tui resume` does, and return the updated run."""
        return _train(self._folder, as_settings(settings or {}), progress, trust_code=False)

    def _is_as_saved(self) -> bool:
        from engine.pretrained.stored import stored_model

        saved = watch(stored_model(self._loaded.checkpoint, self._loaded.config)).state_dict()
        now = self._loaded.model.state_dict()
        return all(name in now and now[name].cpu().equal(weight) for name, weight in saved.items())

    def _ask(self, job: "Job[Result]") -> "Result":
        """Run a job in evaluation mode with the command line's thread count, so that results are the same."""

        def prepared() -> "Job[Result]":
            self._loaded.runtime.activate()
            self._loaded.model.eval()
            return (yield from job)

        return watch(prepared())


def _train(folder: "RunFolder", values: dict[str, Any], progress: bool | None, trust_code: bool) -> Run:
    from engine.events import Notice
    from engine.experiment.opening import open_session
    from engine.probes.verdict import judge
    from engine.runs.history import RunHistory
    from engine.user_code.consent import trusting

    def job() -> "Job[None]":
        with closing((yield from open_session(folder, values))) as session:
            yield from session.train()
        if session.status.status == "diverged":
            verdict = judge(RunHistory(folder))
            yield Notice(f"{verdict.sentence} {verdict.advice}")

    try:
        with trusting(trust_code, HOW_TO_AGREE):
            watch(job(), progress)
    except KeyboardInterrupt:
        if not folder.has_begun():
            raise
        way_back = f"nplm_tui.load({str(folder.path)!r}).resume()"
        raise KeyboardInterrupt(f"Step {folder.status().step:,} is saved. To go on: {way_back}") from None
    return load(folder.path)


def as_path(path: AnyPath) -> Path:
    return Path(os.path.expanduser(path))


def as_settings(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Convert Python values to what a TOML file would give: plain values by dotted key, and full paths."""
    from engine.config.fields import PATH_KEYS
    from engine.config.files import with_absolute_paths
    from engine.config.root import dotted

    values = dotted(settings)
    for key in PATH_KEYS:
        if isinstance(values.get(key), os.PathLike):  # Path("names") is a file, never the built-in data.
            values[key] = as_path(values[key]).absolute()
    return with_absolute_paths({key: _plain(value) for key, value in values.items()}, Path())


def _plain(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if hasattr(value, "tolist"):  # from NumPy or torch
        return value.tolist()
    return os.fspath(value) if isinstance(value, os.PathLike) else value
