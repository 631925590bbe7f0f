"""Reading a hub model, or a folder of the same form, as weights for our own GPT."""

import json
from pathlib import Path

from safetensors import SafetensorError
from safetensors.torch import load_file

from engine.data.bpe import BpeTokenizer
from engine.errors import UserError
from engine.job import Job
from engine.models.formats import adapter_of
from engine.pretrained.download import FILES, download
from engine.pretrained.gpt1_text import prepared
from engine.pretrained.weights import Pretrained


def load_hub_model(
    source: str, weights: bool = True, *, prepare_text: bool = True, special_tokens: bool = True
) -> Job[Pretrained]:
    """`source` is hf:OWNER/MODEL or a folder. The settings are checked before the large file is fetched."""
    config_name, tokenizer_name, weights_name = FILES
    path = yield from _file(source, config_name)
    try:
        config = dict(json.loads(path.read_bytes()))
        adapter = adapter_of(config, source)
        settings = adapter.settings(config, source)
    except (ValueError, TypeError):
        raise UserError(f"{path} is not a model's configuration in JSON.") from None

    path = yield from _file(source, tokenizer_name)
    try:
        definition = path.read_text("utf-8")
        tokenizer = BpeTokenizer(prepared(definition) if prepare_text else definition, True, special_tokens)
    except Exception as error:  # the library raises nothing narrower
        raise UserError(f"{path} is not a tokenizer: {error}") from None

    if not weights:
        return Pretrained(source, settings, tokenizer, {})
    path = yield from _file(source, weights_name)
    try:
        return Pretrained(source, settings, tokenizer, adapter.our_weights(load_file(path), settings))
    except SafetensorError:
        raise UserError(f"{path} is cut short or damaged.") from None
    except KeyError as error:
        raise UserError(f"{path} lacks the weight {error}.") from None


def _file(source: str, name: str) -> Job[Path]:
    if source.startswith("hf:"):
        return (yield from download(source.removeprefix("hf:"), name))
    if not (path := Path(source, name)).is_file():
        from engine.pretrained.failures import missing_file

        raise UserError(missing_file(source, name, lambda other: Path(source, other).is_file()))
    return path
