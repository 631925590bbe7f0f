"""An exported run: one new folder, written whole or not at all."""

import json
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from safetensors.torch import save
from torch import Tensor

from engine.config.files import to_toml
from engine.events import Working
from engine.export.metrics import require_tensorboard, write_csv, write_tensorboard
from engine.export.model import obstacles, transformers_form
from engine.export.names import ShortNames
from engine.export.tokenizer import library_tokenizer, tokenizer_config
from engine.runs.atomic import building
from engine.runs.checkpoint import Checkpoint, read_checkpoint
from engine.runs.folder import RunFolder, Which
from engine.runs.history import RunHistory
from engine.stored import load_speaker
from engine.training.objective import Job


@dataclass(frozen=True)
class Exported:
    step: int
    architecture: str | None  # the class that transformers loads it as
    obstacles: tuple[str, ...]  # the settings that no model in transformers can follow
    files: tuple[str, ...]


def export_run(run: RunFolder, to: Path, which: Which = "latest", tensorboard: bool = False) -> Job[Exported]:
    if tensorboard:
        require_tensorboard()
    checkpoint, history = read_checkpoint(run.checkpoint_file(which)), RunHistory(run)
    header = checkpoint.header
    settings = ShortNames([header.config]).config(header.config)
    with building(to) as folder:
        yield Working("writing the model")
        architecture = _write_model(checkpoint, folder)
        (folder / "settings.toml").write_text(to_toml(settings), "utf-8")
        yield from write_csv(history, folder)
        if tensorboard:
            yield from write_tensorboard(history, folder / "tensorboard")
        files = tuple(sorted(path.name for path in folder.iterdir()))
    return Exported(header.status.step, architecture, obstacles(header.config.model), files)


def _write_model(checkpoint: Checkpoint, to: Path) -> str | None:
    header, settings = checkpoint.header, checkpoint.header.config.model
    speaker = load_speaker(checkpoint)  # which checks that the weights fit the settings
    tokenizer, weights = speaker.tokenizer, speaker.model.cpu().state_dict()
    ids = {"bos_token_id": tokenizer.start, "eos_token_id": tokenizer.boundary}
    config: dict[str, Any]
    if obstacles(settings):
        switches = asdict(settings.switches) if settings.type == "gpt" else {}
        config = {"model_type": "nplm-tui", "model": settings.model_dump() | switches}
    else:
        config, weights = transformers_form(weights, settings)
        limits = {"max_length": settings.block_size, "pad_token_id": tokenizer.boundary}
        _write_json(to / "generation_config.json", ids | limits)
    _write_weights(to / "model.safetensors", weights)
    _write_json(to / "config.json", config | {"vocab_size": len(tokenizer)} | ids)

    converted = library_tokenizer(tokenizer)
    (to / "tokenizer.json").write_text(converted.to_str(), "utf-8")
    _write_json(to / "tokenizer_config.json", tokenizer_config(tokenizer, converted, settings.context))

    if "task" in header.extras:
        head = {name: weight for name, weight in checkpoint.weights.items() if name.startswith("head.")}
        _write_weights(to / "head.safetensors", head)
        _write_json(to / "task.json", header.extras["task"])
    architecture: str | None = config.get("architectures", [None])[0]
    return architecture


def _write_json(path: Path, values: dict[str, Any]) -> None:
    path.write_text(json.dumps(values, indent=2) + "\n", "utf-8")


def _write_weights(path: Path, weights: dict[str, Tensor]) -> None:
    path.write_bytes(save({name: weight.contiguous() for name, weight in weights.items()}, {"format": "pt"}))
