"""A whole experiment's settings, and the changes made to them during a run."""

import re
from collections.abc import Mapping, Sequence
from typing import Any, Self, TypeVar

from pydantic import Field, SerializeAsAny, ValidationError, field_validator, model_validator
from pydantic_core import ErrorDetails

from engine.config.data import BUILT_IN_SOURCES, DataSettings
from engine.config.families import described, outdated_by, section_for
from engine.config.fields import OPTIONS, Section, Setting, When, describe, setting, show, unknown_key
from engine.config.finetune import FinetuneSettings, with_paper_defaults
from engine.config.model import ModelSettings
from engine.config.own import OWN
from engine.config.tasks import TASKS
from engine.config.train import MixtureSettings, ProbeSettings, TrainSettings
from engine.errors import UserError
from engine.text import listed, near_miss

AnySection = TypeVar("AnySection", bound=Section)
# The base is the pretrained model that a fine-tuning run starts from.
ABOUT_THE_BASE = ("finetune.checkpoint", "finetune.prepare_text", "finetune.context", "finetune.lora_rank")
ABOUT_TOKENS = ("data.tokenizer", "data.vocab_size", "data.min_count")
ABOUT_FILES = (
    *("data.encoding", "data.files", "data.items", "data.delimiter", "data.header", "data.sheet"),
    *("data.line_breaks", "data.verbatim"),
)


class Change(Section):
    """Settings that take effect once `step` steps are done."""

    step: int = Field(ge=0)
    set: dict[str, Any]

    @field_validator("set")
    @classmethod
    def _by_dotted_key(cls, values: dict[str, Any]) -> dict[str, Any]:
        return dotted(values)  # TOML reads a bare train.lr as a table

    @property
    def values(self) -> dict[str, Any]:
        """The changed values by key. TOML has no null, so an empty string stands for "unset"."""
        return {key: None if value == "" else value for key, value in self.set.items()}


class Config(Section):
    seed: int = setting(
        1, "The seed of the initial weights and the batches. It does not affect the split.", ge=0, lt=2**32
    )
    device: str = setting(
        "auto", "auto, cpu, cuda, cuda:N or mps.", when="resume", pattern=r"^(auto|cpu|mps|cuda(:\d{1,2})?)$"
    )
    data: DataSettings = DataSettings()
    model: SerializeAsAny[ModelSettings] = section_for({})()
    mixture: MixtureSettings = MixtureSettings()
    train: TrainSettings = TrainSettings()
    finetune: FinetuneSettings | None = None
    probe: ProbeSettings = ProbeSettings()
    changes: list[Change] = []  # noqa: RUF012 (pydantic copies defaults)

    @model_validator(mode="before")
    @classmethod
    def _finetuning_defaults(cls, tables: Any) -> Any:
        return with_paper_defaults(tables)

    @field_validator("model", mode="before")
    @classmethod
    def _as_its_family_declares(cls, values: Any) -> Any:
        return section_for(values).model_validate(values) if isinstance(values, dict) else values

    @model_validator(mode="after")
    def _sections_agree(self) -> Self:
        if self.data.kind == "labelled" and self.finetune is None:
            raise ValueError('data.kind = "labelled" needs a [finetune] section that names a base.')
        if not self.task_name:
            raise ValueError(
                f'train.objective = "{self.train.objective}" cannot learn from this kind of data.'
            )
        for change in self.changes:
            for key in change.set:
                if when_it_changes(key) != "live":
                    raise ValueError(f"changes: {key} is not a setting that can change during a run.")
            self.model_copy(update={"changes": []}).with_values(change.values)
        return self

    @property
    def total_steps(self) -> int:
        """The length of the run. A count-based model takes a single step."""
        return self.train.steps if self.model.learns_by_gradient else 1

    @property
    def task_name(self) -> str | None:
        """The class in engine/tasks/ that defines the examples and loss: the first match in TASKS."""
        for name, only in TASKS.items():
            if self.fits(only) and ("mixture.type" not in only or self.is_mixture):
                return name
        return None

    @property
    def is_mixture(self) -> bool:
        return self.uses("mixture.share")  # The network's predictions are mixed with an n-gram table's.

    @property
    def lora_rank(self) -> int:
        return self.finetune.lora_rank if self.finetune and self.finetune.base != "none" else 0

    @property
    def decided_by_base(self) -> frozenset[str]:
        return DECIDED_BY_BASE if self.finetune and self.finetune.base != "none" else frozenset()

    @property
    def settings(self) -> dict[str, Setting]:
        """Every setting by its dotted key, with those of [model] as this model family declares them."""
        return _in_order(SETTINGS | described(self.model.family) | self.model.option_settings())

    def get(self, key: str) -> Any:
        if key.startswith(OPTIONS):
            return self.model.options.get(key.removeprefix(OPTIONS))
        section, _, name = key.rpartition(".")
        return getattr(getattr(self, section) if section else self, name, None)

    def implied(self, key: str) -> Any:
        """Return the value that a setting takes while it is unset, or None if that is not known."""
        return self.model.implied().get(key.removeprefix("model."))

    def with_values(self, values: Mapping[str, Any]) -> "Config":
        return validated(merged(self.model_dump(), values))

    def on_any_device(self) -> "Config":
        """Return a copy that picks its device itself, so that a run from a GPU server opens on a laptop."""
        return self if self.device == "cpu" else self.with_values({"device": "auto"})

    def at(self, step: int) -> "Config":
        """Return the settings in force once `step` steps are done."""
        if not self.changes:
            return self
        due = sorted((change for change in self.changes if change.step <= step), key=lambda c: c.step)
        values = {key: value for change in due for key, value in change.values.items()}
        return self.with_values(values | {"changes": []})

    def changed(self, step: int, values: Mapping[str, Any]) -> "Config":
        """Return a copy that records `values` as a change at `step`, so that a rerun replays the change."""
        change = {"step": step, "set": {key: "" if value is None else value for key, value in values.items()}}
        return self.with_values({"changes": [*self.model_dump()["changes"], change]})

    def fits(self, only: Mapping[str, tuple[Any, ...]]) -> bool:
        """Return whether each of these settings has one of the values listed for it."""
        return all(self.get(key) in values for key, values in only.items())

    def uses(self, key: str) -> bool:
        return self.why_unused(key) is None

    def why_unused(self, key: str) -> str | None:
        if key.startswith("finetune.") and self.finetune is None:
            return "there is no [finetune] section"
        if key in ABOUT_THE_BASE and not self.decided_by_base:
            return "finetune.base is none"
        if key in self.decided_by_base or (self.decided_by_base and key.startswith(OPTIONS)):
            return "the base decides the model and its tokens; finetune.context shortens its context"
        sources = (self.data.source, self.data.val_source, self.data.test_source)
        if key in ABOUT_FILES and all(source in (None, *BUILT_IN_SOURCES) for source in sources):
            return f"{self.data.source} is built in, and always read the same way"
        only = (described(self.model.family).get(key) or SETTINGS[key]).only if key in SETTINGS else OWN_ONLY
        for other, values in only.items():
            value = self.implied(other) if self.get(other) is None else self.get(other)
            if (self.model.family if other == "model.type" else value) not in values:
                reason = f"{other} is {show(value)}, and it applies to {listed(map(show, values))}"
                options = self.model.option_settings() if key.startswith("model.") else ()
                return f"{reason}. This model has {listed(options)}" if options else reason
        return None

    def differences(self, other: "Config") -> dict[str, Any]:
        """Return the other config's value for every setting in which it differs from this one."""
        return {key: other.get(key) for key in keys_of(self, other) if other.get(key) != self.get(key)}


def _in_order(settings: dict[str, Setting]) -> dict[str, Setting]:
    sections = list(Config.model_fields)
    return dict(sorted(settings.items(), key=lambda each: sections.index(each[0].partition(".")[0])))


SETTINGS = _in_order(describe(Config) | described())
OWN_ONLY = {"model.type": (OWN,)}
DECIDED_BY_BASE = frozenset(
    {*ABOUT_TOKENS, *(k for k in SETTINGS if k.startswith("model."))} - {"model.dropout"}
)


def keys_of(*configs: Config) -> list[str]:
    """Return every key in which these configs could differ, including an own model's options."""
    options = dict.fromkeys(key for each in configs for key in each.model.option_settings())
    return [*SETTINGS, *options, "model.version"]


def when_it_changes(key: str) -> When:
    return SETTINGS[key].when if key in SETTINGS else "new"


def mentioned_settings(text: str) -> tuple[str, ...]:
    return tuple(key for key in re.findall(r"\w+\.\w+", text) if key in SETTINGS)


def require_used(values: Mapping[str, Any], configs: Sequence[Config]) -> None:
    """Refuse a setting that would have no effect, so that the user does not believe that it had one."""
    for key in values:
        reasons = [config.why_unused(key) for config in configs]
        if all(reasons):
            raise UserError(f"{key} would have no effect: {reasons[0]}.")
    lengths = [key for key in ("train.steps", "train.epochs", "train.minutes") if values.get(key)]
    if len(lengths) > 1:
        raise UserError(f"{' and '.join(lengths)} each say how long to train. Give one of them.")


def dotted(tables: Mapping[str, Any]) -> dict[str, Any]:
    """Flatten nested tables to dotted keys, such as "train.lr"."""
    values: dict[str, Any] = {}
    for name, value in tables.items():
        if isinstance(value, dict):
            values |= {f"{name}.{key}": inner for key, inner in value.items()}
        else:
            values[name] = value
    if isinstance(options := values.get("model.options"), dict):
        del values["model.options"]
        values |= {OPTIONS + name: value for name, value in options.items()}
    return values


def with_one_length(values: Mapping[str, Any]) -> dict[str, Any]:
    """Clear the run lengths that would override the one being set: minutes beat epochs, which beat steps."""
    if "train.steps" in values:
        return {"train.minutes": None, "train.epochs": None, **values}
    return {"train.minutes": None, **values} if values.get("train.epochs") else dict(values)


def merged(tables: Mapping[str, Any], values: Mapping[str, Any]) -> dict[str, Any]:
    """Return a copy of the nested tables, with these dotted keys set."""
    result = dict(tables)
    if "model.type" in values and isinstance(model := tables.get("model"), dict):
        outdated = outdated_by(values["model.type"], model.get("type"))
        result["model"] = {name: value for name, value in model.items() if f"model.{name}" not in outdated}
    data = tables.get("data")
    if isinstance(data, dict) and values.get("data.source", data.get("source")) != data.get("source"):
        # Release 0.2.0's rules for reading files apply only to the run's original data.
        result["data"] = {name: value for name, value in data.items() if name != "read_as_format"}
    for key, value in with_one_length(values).items():
        section, _, name = key.rpartition(".")
        if key.startswith(OPTIONS):
            options = (result.get("model") or {}).get("options", {})
            section, name, value = "model", "options", {**options, key.removeprefix(OPTIONS): value}
        if section:
            result[section] = {**(result.get(section) or {}), name: value}
        else:
            result[name] = value
    return result


def validated(tables: Mapping[str, Any]) -> Config:
    return check(Config, tables)


def check(section: type[AnySection], values: Mapping[str, Any]) -> AnySection:
    try:
        return section.model_validate(values)
    except ValidationError as error:
        raise UserError("\n".join(dict.fromkeys(map(_error_message, error.errors())))) from None


def _error_message(problem: ErrorDetails) -> str:
    key = ".".join(str(part) for part in problem["loc"][:2])
    if key.startswith("changes.") and problem["type"] != "value_error":
        return 'Each of [[changes]] has a step from 0, and a table such as set = { "train.lr" = 0.01 }.'
    if problem["type"] == "extra_forbidden":
        return unknown_key(key, SETTINGS)
    if problem["type"] == "value_error":
        return str(problem["ctx"]["error"])
    if problem["type"] == "string_pattern_mismatch":
        return f"{key} = {problem['input']!r}: should be {SETTINGS[key].help}"
    if key == "model.type":
        families = SETTINGS[key].choices
        hint = near_miss(str(problem["input"]), families)
        return f"{key} = {problem['input']!r}: should be one of {', '.join(families)}, or {OWN}.{hint}"
    meant_to_unset = problem["input"] == "none" and key in SETTINGS and SETTINGS[key].optional
    unset = f" To unset it, leave the value out: {key}=" if meant_to_unset else ""
    return f"{key} = {problem['input']!r}: {problem['msg'].removeprefix('Input ')}.{unset}"


def model_settings(**values: Any) -> ModelSettings:
    return check(section_for(values), values)
