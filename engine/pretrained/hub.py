"""Loading a pretrained model from the Hugging Face hub or from a folder, to fine-tune or sample from."""

import json
from dataclasses import replace
from pathlib import Path

from engine.errors import UserError
from engine.events import Working
from engine.job import Job
from engine.pretrained.download import download, download_small_files, missing_file
from engine.pretrained.weights import Pretrained

WEIGHTS = "model.safetensors"


def load_hub_model(
    source: str, weights: bool = True, *, prepare_text: bool = True, special_tokens: bool = True
) -> Job[Pretrained]:
    """Load hf:OWNER/MODEL or a folder. Its config is checked before its weights are downloaded."""
    is_remote = source.startswith("hf:")
    folder = (yield from download_small_files(source.removeprefix("hf:"))) if is_remote else Path(source)
    revision = folder.name if is_remote else None  # The cache names each folder after its commit.
    _require(source, folder, "config.json")
    yield Working(f"reading {source}")
    from engine.pretrained import reading

    config = reading.read_config(folder, source)
    if not (folder / "vocab.json").is_file():
        _require(source, folder, "tokenizer.json")
    tokenizer = reading.read_tokenizer(folder, config, source, prepare_text, special_tokens)
    hub_model = Pretrained(source, reading.likely_settings(config), tokenizer, {}, revision)
    if not weights:
        return hub_model

    names = _weight_files(folder)
    for name in names:
        if is_remote:
            yield from download(f"{source.removeprefix('hf:').partition('@')[0]}@{revision}", name)
        _require(source, folder, name)
    yield Working(f"reading {source}")
    stored = reading.read_tensors([folder / name for name in names])
    net = reading.read_model(folder, config, source, stored)
    return reading.with_weights(replace(hub_model, stored=stored), net)


def _weight_files(folder: Path) -> list[str]:
    index = folder / f"{WEIGHTS}.index.json"
    if (folder / WEIGHTS).is_file() or not index.is_file():
        return [WEIGHTS]
    try:
        names: list[str] = sorted(set(json.loads(index.read_bytes())["weight_map"].values()))
        if all(Path(name).name == name for name in names):
            return names
    except (ValueError, TypeError, KeyError, AttributeError):
        pass
    raise UserError(f"{index} should name, for each weight, a file beside it.")


def _require(source: str, folder: Path, name: str) -> None:
    if not (folder / name).is_file():
        raise UserError(missing_file(source, name, lambda other: (folder / other).is_file()))
