"""An exported run: one new folder, written whole or not at all."""

import importlib.util
import json
import math
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import numpy as np
import torch
from safetensors.torch import save
from torch import Tensor

from engine.atomic import building
from engine.config import Config, ModelSettings
from engine.config.families import PublishedSettings
from engine.config.files import to_toml
from engine.config.migration import FORMAT_VERSION
from engine.config.own import OwnSettings
from engine.data.tokens.base import Tokenizer
from engine.errors import UserError
from engine.events import Working
from engine.experiment.loaded import LoadedRun
from engine.export.documents import require_folder_name, write_table
from engine.export.gguf import require_gguf, write_gguf
from engine.export.names import ShortNames
from engine.export.onnx import require_onnx, vocabulary, write_onnx
from engine.export.tokenizer import end_tokens, library_tokenizer, named_tokens, tokenizer_config
from engine.job import Job
from engine.models.formats import in_transformers, obstacles
from engine.pretrained.stored import BESIDE_THE_MODEL
from engine.runs.checkpoint import Header
from engine.runs.folder import EXPORT_HEADER
from engine.runs.history import RunHistory

ROWS_AT_ONCE = 50_000
TENSORBOARD_POINTS = 4096  # a series; TensorBoard itself shows 1,000
Format = Literal["transformers", "onnx", "gguf"]


def write_csv(history: RunHistory, folder: Path) -> Job[None]:
    """Only numbers are written. The logged samples quote validation prompts, and may copy training rows."""
    names = list(dict.fromkeys(name for entry in history.entries for name in entry["metrics"]))
    scores = ([entry["step"], *map(entry["metrics"].get, names)] for entry in history.entries)
    write_table(folder / "validation.csv", ["step", *names], scores)

    line = "%d" + ",%.7g" * len(history.columns) + "\n"
    with (folder / "steps.csv").open("w", encoding="utf-8") as file:
        file.write(",".join(["step", *history.columns]) + "\n")
        for start in range(0, history.step, ROWS_AT_ONCE):
            yield Working("writing steps.csv", start / history.step)
            rows = history.rows(start, min(history.step, start + ROWS_AT_ONCE))
            numbered = np.column_stack([start + 1 + np.arange(len(rows)), rows])
            file.write(line * len(rows) % tuple(numbered.ravel().tolist()))  # far faster than row by row


def require_tensorboard() -> None:
    if importlib.util.find_spec("tensorboard") is None:
        raise UserError("--tensorboard needs its library beside nplm-tui: pip install tensorboard")


def write_tensorboard(history: RunHistory, folder: Path) -> Job[None]:
    """A long run's steps are written as the means of equal groups."""
    from tensorboard.summary import Writer

    with closing(Writer(str(folder.resolve()))) as writer:
        for column in history.columns:
            yield Working("writing event files")
            curve = history.curve(column, TENSORBOARD_POINTS)
            for step, value in zip(curve.steps.tolist(), curve.mean.tolist(), strict=True):
                writer.add_scalar(f"train/{column}", value, math.ceil(step))
        for entry in history.entries:
            for name, value in entry["metrics"].items():
                writer.add_scalar(name.replace("val_", "val/", 1), value, entry["step"])
    (events,) = folder.iterdir()
    events.rename(folder / "events.out.tfevents.nplm-tui")  # the library names it after this computer


@dataclass(frozen=True)
class Exported:
    step: int
    architecture: str | None  # the class that transformers loads it as
    obstacles: tuple[str, ...]  # the settings that no model in transformers can follow
    files: tuple[str, ...]


def export_run(
    loaded: LoadedRun, to: Path, tensorboard: bool = False, form: Format = "transformers"
) -> Job[Exported]:
    require_folder_name(to)
    if tensorboard:
        require_tensorboard()
    if form != "transformers" and isinstance(model := loaded.config.model, PublishedSettings):
        raise UserError(
            f"{model.title} runs as transformers' own module, which nplm-tui cannot write as {form}. "
            "Export it without --format, for transformers."
        )
    if form == "onnx":
        require_onnx(loaded.checkpoint)
    if form == "gguf":
        require_gguf(loaded.checkpoint, loaded.tokenizer)
    header, architecture = loaded.checkpoint.header, None
    settings = ShortNames([header.config, loaded.config]).config(header.config)
    with building(to) as folder:
        yield Working("writing the model")
        if form == "onnx":
            write_onnx(loaded.sampling_model, loaded.tokenizer, folder / "model.onnx")
            _write_json(folder / "vocabulary.json", vocabulary(loaded.tokenizer))
        if form == "gguf":  # which holds the tokenizer too, and may be too large to write twice
            write_gguf(loaded.model, loaded.tokenizer, to.resolve().name, folder / "model.gguf")
        else:
            architecture = _write_model(loaded, settings.model, folder)
            _write_tokenizer(loaded.tokenizer, settings.model.context, folder)
        _write_header(header, settings, folder)
        (folder / "settings.toml").write_text(to_toml(settings), "utf-8")
        if loaded.run.exists():  # an export has no logs
            yield from write_csv(history := RunHistory(loaded.run), folder)
            if tensorboard:
                yield from write_tensorboard(history, folder / "tensorboard")
        files = tuple(sorted(path.name for path in folder.iterdir()))
    in_the_way = obstacles(settings.model) if form == "transformers" and not architecture else ()
    return Exported(header.status.step, architecture, in_the_way, files)


def _write_model(loaded: LoadedRun, settings: ModelSettings, to: Path) -> str | None:
    checkpoint, tokenizer = loaded.checkpoint, loaded.tokenizer
    header, weights = checkpoint.header, loaded.model.as_written.cpu().state_dict()
    ids = {"bos_token_id": tokenizer.start, "eos_token_id": tokenizer.boundary}
    config: dict[str, Any] = {"model_type": "nplm-tui", "model": settings.exported()}
    if theirs := in_transformers(loaded.model):
        config, weights = theirs
        generation = {
            "bos_token_id": tokenizer.start,
            "eos_token_id": end_tokens(tokenizer) or None,
            "pad_token_id": named_tokens(tokenizer).get("pad_token"),
            "max_length": settings.block_size,
        }
        _write_json(to / "generation_config.json", generation)
    _write_weights(to / "model.safetensors", weights)
    _write_json(to / "config.json", config | {"vocab_size": len(tokenizer)} | ids)

    if isinstance(settings, OwnSettings):
        (to / settings.file_name).write_text(settings.code, "utf-8")

    for part in BESIDE_THE_MODEL:
        if tensors := {
            name: each for name, each in checkpoint.weights.items() if name.startswith(f"{part}.")
        }:
            _write_weights(to / f"{part}.safetensors", tensors)
    if "task" in header.extras:
        _write_json(to / "task.json", header.extras["task"])
    return str(config["architectures"][0]) if theirs else None


def _write_header(header: Header, settings: Config, to: Path) -> None:
    """Writes what it takes to open the export again.

    The fields are copied one by one, so that nothing which a checkpoint knows of its data gets out unnoticed.
    """
    shared = Header(
        status=header.status.model_copy(update={"format": FORMAT_VERSION}),
        config=settings.with_values({"finetune.lora_rank": 0}) if settings.lora_rank else settings,
        tokenizer=_without_example_prompts(header.tokenizer),
        data_digest=header.data_digest,
        runtime=header.runtime,
        sample_loss=header.sample_loss,
        extras={"task": header.extras["task"]} if "task" in header.extras else {},
    )
    (to / EXPORT_HEADER).write_text(shared.model_dump_json(indent=2) + "\n", "utf-8")


def _without_example_prompts(state: dict[str, Any]) -> dict[str, Any]:
    """They are validation rows. An empty one stands in, since having prompts marks a model that answers.

    Categories stay, because each is a token of the vocabulary.
    """
    return state | {"prompts": [""]} if "prompts" in state and not state.get("are_categories") else state


def _write_tokenizer(tokenizer: Tokenizer, context: int, to: Path) -> None:
    converted = library_tokenizer(tokenizer)
    (to / "tokenizer.json").write_text(converted.to_str(), "utf-8")
    _write_json(to / "tokenizer_config.json", tokenizer_config(tokenizer, converted, context))


def _write_json(path: Path, values: dict[str, Any]) -> None:
    path.write_text(json.dumps(values, indent=2) + "\n", "utf-8")


def _write_weights(path: Path, weights: dict[str, Tensor]) -> None:
    """Cloned, since safetensors refuses tied weights."""
    copies = {name: weight.clone(memory_format=torch.contiguous_format) for name, weight in weights.items()}
    path.write_bytes(save(copies, {"format": "pt"}))
