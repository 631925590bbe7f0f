"""train, load, and the run that they return. Torch takes seconds, so it is imported on first use."""

import os
import warnings
from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing, contextmanager, nullcontext
from dataclasses import asdict
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, TypedDict

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray
    from torch import nn

    from engine.data.tokens import base
    from engine.job import Job, Result
    from engine.runs.folder import RunFolder

AnyPath = str | os.PathLike[str]
Checkpoint = Literal["auto", "latest", "best"]


def train(
    preset: AnyPath,
    settings: Mapping[str, Any] | None = None,
    out: AnyPath | None = None,
    *,
    progress: bool | None = None,
    trust_code: bool = False,
) -> "Run":
    """Trains a built-in preset or a TOML file, with `settings` by dotted key on top, as `nplm-tui run` does.

    The run goes in `out`, or else in a new folder under runs/. An interrupt saves it, and is then raised.
    """
    from engine.config.files import find_preset, read_values
    from engine.config.root import merged, require_used, validated
    from engine.errors import UserError, is_machine_fault
    from engine.runs.folder import RunFolder, reserve_folder
    from engine.user_code.consent import trust_if_named

    values = as_settings(settings or {})
    config = validated(merged(merged({}, read_values(find_preset(os.fspath(preset)))), values))
    require_used(values, [config])
    trust_if_named(values, config.model)
    if out and RunFolder(as_path(out)).exists():
        raise UserError(f"{out} already holds a run. Give another `out`, or open it with nplm_tui.load.")
    folder = RunFolder.create(config, as_path(out) if out else reserve_folder(Path(preset).stem))
    try:
        return _train(folder, {}, progress, trust_code)
    except BaseException as error:
        if not is_machine_fault(error):
            folder.discard_if_unstarted()
        raise


def load(path: AnyPath, checkpoint: Checkpoint = "auto", *, trust_code: bool = False) -> "Run":
    """Opens a run folder or an export. `auto` is its latest checkpoint, unless the best is clearly better."""
    with _consent(trust_code):
        return Run(path, checkpoint)


class History(TypedDict):
    """The whole run, whichever checkpoint is loaded."""

    step: "NDArray[np.int64]"  # from 1
    loss: "NDArray[np.float64]"  # of each step's batch
    lr: "NDArray[np.float64]"
    val_step: "NDArray[np.int64]"
    val_loss: "NDArray[np.float64]"  # on a fixed sample of the validation split


class Tokenizer:
    def __init__(self, inner: "base.Tokenizer") -> None:
        self._inner = inner
        self.start: int = inner.start  # what comes before any text, and pads a window
        self.end: int | None = inner.boundary  # what ends an item; running text has none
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
        """A label for each id."""
        return [self._inner.label(token) for token in range(len(self))]


class Run:
    """One checkpoint of a run. `train` and `load` make these."""

    def __init__(self, path: AnyPath, checkpoint: Checkpoint) -> None:
        from engine.runs.folder import RunFolder

        self._folder = RunFolder.open_for_reading(as_path(path).absolute())
        from engine.experiment.loaded import open_checkpoint
        from nplm_tui.foreground import watch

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
        """Those that have an effect, by dotted key."""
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
        rows, scores = logs.rows(0, logs.step), np.array(logs.scores()).reshape(-1, 2)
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
        """As `nplm-tui sample`, whose defaults stand for None. It warns of cut or missing samples."""
        from engine.sampling.settings import sampling_settings

        given = {
            **{"n": n, "prompt": prompt, "max_tokens": max_tokens, "seed": seed, "stop": stop},
            **{"temperature": temperature, "top_k": top_k, "top_p": top_p},
            **{"new": new, "unique": unique, "starts_with": starts_with, "ends_with": ends_with},
            **{"min_length": min_length, "max_length": max_length, "repetition_penalty": repetition_penalty},
        }
        settings = sampling_settings(
            **{name: _value(value) for name, value in given.items() if value is not None}
        )
        result = self._ask(self._loaded.sample(settings))
        if cut := sum(each.cut for each in result.samples):
            warnings.warn(f"{cut:,} of the samples were cut at max_tokens.", stacklevel=2)
        if result.shortfall:
            warnings.warn(result.shortfall, stacklevel=2)
        return [each.shown for each in result.samples]

    def score(self, text: str, *, prompt: str = "") -> float:
        """Its surprise at an item, a running text or an answer to `prompt`, in nats per token."""
        from engine.experiment.scoring import score_texts

        if not isinstance(text, str):
            raise TypeError("score takes one string. For several: [run.score(text) for text in texts]")
        return self._ask(score_texts(self._loaded.sampler, [text], prompt)).loss

    def evaluate(self, split: Literal["train", "val", "test"] = "val") -> dict[str, float]:
        """`loss` and other metrics, over a whole split. Scoring test is recorded in the run."""
        from engine.errors import UserError
        from nplm_tui.foreground import watch

        if split not in ("train", "val", "test"):
            raise UserError(f"There is no split {split!r}. There are train, val and test.")
        loaded, task = self._loaded, watch(self._loaded.task())
        task.model = loaded.model.eval().to(task.runtime.device)  # as the caller has left it
        try:
            is_recorded = split == "test" and self._is_as_saved()
            return watch(loaded.score(split)).metrics if is_recorded else watch(task.score_whole(split))
        finally:
            loaded.model.to(loaded.runtime.device)

    def predict(self, *texts: str) -> list[dict[str, Any]]:
        """For a model that was fine-tuned on labels, as `nplm-tui predict`."""
        predictor = self._loaded.predictor
        answers = self._ask(predictor.predict(predictor.typed(texts))).predictions
        return [{key: value for key, value in asdict(each).items() if value is not None} for each in answers]

    def resume(self, settings: Mapping[str, Any] | None = None, *, progress: bool | None = None) -> "Run":
        """Trains on from the latest checkpoint, as `nplm-tui resume` does. Returns the run as it is then."""
        return _train(self._folder, as_settings(settings or {}), progress, trust_code=False)

    def _is_as_saved(self) -> bool:
        from engine.pretrained.stored import stored_model
        from nplm_tui.foreground import watch

        saved = watch(stored_model(self._loaded.checkpoint, self._loaded.config)).state_dict()
        now = self._loaded.model.state_dict()
        return all(name in now and now[name].cpu().equal(weight) for name, weight in saved.items())

    def _ask(self, job: "Job[Result]") -> "Result":
        """With a command's threads, and so its last digits, whatever the caller has done since."""
        from nplm_tui.foreground import watch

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
    from nplm_tui.foreground import watch

    def job() -> "Job[None]":
        with closing((yield from open_session(folder, values))) as session:
            yield from session.train()
        if session.status.status == "diverged":
            verdict = judge(RunHistory(folder))
            yield Notice(f"{verdict.sentence} {verdict.advice}")

    try:
        with _consent(trust_code):
            watch(job(), progress)
    except KeyboardInterrupt:
        if not folder.has_begun():
            raise
        way_back = f"nplm_tui.load({str(folder.path)!r}).resume()"
        raise KeyboardInterrupt(f"Step {folder.status().step:,} is saved. To go on: {way_back}") from None
    return load(folder.path)


@contextmanager
def _consent(is_given: bool) -> Iterator[None]:
    from engine.errors import UserError
    from engine.user_code.consent import UntrustedCodeError, trusting

    try:
        with trusting() if is_given else nullcontext():
            yield
    except UntrustedCodeError as error:
        raise UserError(error.message("pass trust_code=True")) from None


def as_path(path: AnyPath) -> Path:
    return Path(os.path.expanduser(path))


def as_settings(settings: Mapping[str, Any]) -> dict[str, Any]:
    """As a TOML file would have given them."""
    from engine.config.fields import PATH_KEYS
    from engine.config.files import with_absolute_paths
    from engine.config.root import dotted

    values = dotted(settings)
    for key in PATH_KEYS:
        if isinstance(values.get(key), os.PathLike):  # so that Path("names") is never the built-in data
            values[key] = as_path(values[key]).absolute()
    return with_absolute_paths({key: _value(value) for key, value in values.items()}, Path())


def _value(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return [_value(item) for item in value]
    if hasattr(value, "tolist"):  # from NumPy or torch
        return value.tolist()
    return os.fspath(value) if isinstance(value, os.PathLike) else value
