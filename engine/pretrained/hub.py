"""Reading a hub model, or a folder of the same form, as weights for our own GPT."""

import json
from contextlib import suppress
from pathlib import Path
from typing import Any

from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor

from engine.data.tokens.bpe import BpeTokenizer, Conventions
from engine.errors import MissingFileError, UserError
from engine.job import Job
from engine.models.formats import adapter_of
from engine.pretrained.download import download
from engine.pretrained.gpt1_text import prepared
from engine.pretrained.weights import Pretrained

WEIGHTS = "model.safetensors"


def load_hub_model(
    source: str, weights: bool = True, *, prepare_text: bool = True, special_tokens: bool = True
) -> Job[Pretrained]:
    """`source` is hf:OWNER/MODEL or a folder. The settings are checked before the large file is fetched."""
    path = yield from _file(source, "config.json")
    config = _json(path, "a model's configuration")
    try:
        adapter = adapter_of(config, source)
        settings = adapter.settings(config, source)
    except (ValueError, TypeError):
        raise UserError(f"{path} is not a model's configuration in JSON.") from None
    revision = path.parent.name if source.startswith("hf:") else None  # the cache has a folder a commit
    conventions = (yield from _conventions(source)) if adapter.may_chat else Conventions()
    path = yield from _file(source, "tokenizer.json")
    try:
        definition = path.read_text("utf-8")
        definition = prepared(definition) if prepare_text else definition
        tokenizer = BpeTokenizer(definition, True, special_tokens, conventions)
    except Exception as error:  # the library raises nothing narrower
        raise UserError(f"{path} is not a tokenizer: {error}") from None

    if not weights:
        return Pretrained(source, settings, tokenizer, {})
    theirs = yield from _weights(source)
    try:
        return Pretrained(
            source, settings, tokenizer, adapter.our_weights(theirs, settings), revision, theirs
        )
    except KeyError as error:
        raise UserError(f"{source} lacks the weight {error}.") from None
    except RuntimeError:
        raise UserError(f"The weights of {source} do not fit its own settings.") from None


def _weights(source: str) -> Job[dict[str, Tensor]]:
    """From one file, or else from the shards that an index lists."""
    try:
        paths = [(yield from _file(source, WEIGHTS))]
    except MissingFileError as missing:
        if (index := (yield from _optional_file(source, f"{WEIGHTS}.index.json"))) is None:
            raise missing from None
        places = _json(index, "an index of shards").get("weight_map")
        if not isinstance(places, dict) or any(Path(str(name)).name != name for name in places.values()):
            raise UserError(f"{index} should name, for each weight, a file beside it.") from None
        paths = []
        for name in sorted(set(places.values())):
            paths.append((yield from _file(source, name)))
    weights: dict[str, Tensor] = {}
    for path in paths:
        try:
            weights |= load_file(path)
        except SafetensorError:
            raise UserError(f"{path} is cut short or damaged.") from None
    return weights


def _conventions(source: str) -> Job[Conventions]:
    path = yield from _optional_file(source, "tokenizer_config.json")
    config = _json(path, "a tokenizer's configuration") if path else {}
    template = config.get("chat_template")
    if isinstance(template, list):  # by name
        template = next((each.get("template") for each in template if each.get("name") == "default"), None)
    if not template and (path := (yield from _optional_file(source, "chat_template.jinja"))):
        template = path.read_text("utf-8", errors="replace")
    tokens = (config.get(key) or "" for key in ("bos_token", "eos_token"))
    bos, eos = (str(token.get("content", "") if isinstance(token, dict) else token) for token in tokens)
    return Conventions(bos, eos, str(template or ""))


def _json(path: Path, what: str) -> dict[str, Any]:
    try:
        return dict(json.loads(path.read_bytes()))
    except (ValueError, TypeError):
        raise UserError(f"{path} is not {what} in JSON.") from None


def _optional_file(source: str, name: str) -> Job[Path | None]:
    with suppress(MissingFileError):
        return (yield from _file(source, name))
    return None


def _file(source: str, name: str) -> Job[Path]:
    if source.startswith("hf:"):
        return (yield from download(source.removeprefix("hf:"), name))
    if not (path := Path(source, name)).is_file():
        from engine.pretrained.failures import missing_file

        raise MissingFileError(missing_file(source, name, lambda other: Path(source, other).is_file()))
    return path
