"""Exports a run to a new folder, which appears either complete or not at all."""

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
from engine.pretrained.stored import EXTRA_WEIGHT_FILES
from engine.runs.checkpoint import Header
from engine.runs.folder import EXPORT_HEADER
from engine.runs.history import RunHistory

ROWS_AT_ONCE = 50_000
TENSORBOARD_POINTS = 4096  # The limit for each series. TensorBoard itself shows 1,000 points.
Format = Literal["transformers", "onnx", "gguf"]


def write_csv(history: RunHistory, folder: Path) -> Job[None]:
    """Write the logged numbers. The logged samples are left out, since they may quote the data."""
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
            file.write(line * len(rows) % tuple(numbered.ravel().tolist()))  # This is far faster than a loop.


def require_tensorboard() -> None:
    if importlib.util.find_spec("tensorboard") is None:
        raise UserError("--tensorboard needs its library beside nplm-tui: pip install tensorboard")


def write_tensorboard(history: RunHistory, folder: Path) -> Job[None]:
    """Write TensorBoard event files. A long run's steps are averaged in equal groups."""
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
    events.rename(folder / "events.out.tfevents.nplm-tui")  # The original name reveals the host's name.


@dataclass(frozen=True)
class Exported:
    step: int
    architecture: str | None  # The class that transformers loads the model as.
    obstacles: tuple[str, ...]  # The run's settings that no architecture in transformers supports.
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
        if form == "gguf":  # A GGUF file holds both weights and tokenizer, so neither is written again.
            write_gguf(loaded.model, loaded.tokenizer, to.resolve().name, folder / "model.gguf")
        else:
            architecture = _write_model(loaded, settings.model, folder)
            _write_tokenizer(loaded.tokenizer, settings.model.context, folder)
        _write_header(header, settings, folder)
        (folder / "settings.toml").write_text(to_toml(settings), "utf-8")
        if loaded.run.exists():  # The source may itself be an export, which has no logs.
            history = RunHistory(loaded.run)
            yield from write_csv(history, folder)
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
    if converted := in_transformers(loaded.model):
        config, weights = converted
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

    for part in EXTRA_WEIGHT_FILES:  # These are a classifier's head and a mixture's n-gram counts.
        tensors = {name: each for name, each in checkpoint.weights.items() if name.startswith(f"{part}.")}
        if tensors:
            _write_weights(to / f"{part}.safetensors", tensors)
    if "task" in header.extras:  # This describes a classifier's labels.
        _write_json(to / "task.json", header.extras["task"])
    return str(config["architectures"][0]) if converted else None


def _write_header(header: Header, settings: Config, to: Path) -> None:
    """Write the metadata that nplm-tui needs to open the export again.

    The fields are copied one by one, so that a new field cannot leak details of the data unnoticed.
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
    """Remove a tokenizer's example prompts, which are rows of the validation split.

    One empty prompt remains, to show that the model answers prompts. Category prompts stay: they are tokens.
    """
    return state | {"prompts": [""]} if "prompts" in state and not state.get("are_categories") else state


def _write_tokenizer(tokenizer: Tokenizer, context: int, to: Path) -> None:
    converted = library_tokenizer(tokenizer)
    (to / "tokenizer.json").write_text(converted.to_str(), "utf-8")
    _write_json(to / "tokenizer_config.json", tokenizer_config(tokenizer, converted, context))


def _write_json(path: Path, values: dict[str, Any]) -> None:
    path.write_text(json.dumps(values, indent=2) + "\n", "utf-8")


def _write_weights(path: Path, weights: dict[str, Tensor]) -> None:
    # The weights are cloned because safetensors refuses tied weights.
    copies = {name: weight.clone(memory_format=torch.contiguous_format) for name, weight in weights.items()}
    path.write_bytes(save(copies, {"format": "pt"}))
