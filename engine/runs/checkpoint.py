"""A checkpoint is one safetensors file: tensors, and JSON in its header. Loading it runs no code."""

import errno
import os
import re
import zlib
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pydantic import BaseModel, ValidationError
from pydantic_core import from_json
from safetensors import SafetensorError, safe_open

from engine.atomic import replacing
from engine.config import Config
from engine.config.finetune import BaseIdentity
from engine.config.migration import FORMAT_VERSION, migrated, require_known_format
from engine.data.sources import Manifest
from engine.errors import UserError
from engine.runs.status import RunStatus
from engine.text import shell_quoted

if TYPE_CHECKING:
    from torch import Tensor, nn

    from engine.data.tokens.base import Tokenizer

RENAMED = {  # a GPT's layer names in version 1 of the run format, and their names now
    "attention.norm": "norm1",
    "attention.layer.qkv": "attention.qkv",
    "attention.layer.out": "attention.out",
    "mlp.norm": "norm2",
    "mlp.layer.up": "mlp.up",
    "mlp.layer.out": "mlp.down",
}
HEADER_KEY = "nplm-tui"
CHECKSUM_KEY = "crc32"  # The checksum covers the header and the tensors. Format 1 has none.
UNREADABLE = (SafetensorError, ValidationError, ValueError, KeyError, TypeError, AttributeError)


def with_todays_names(tensors: dict[str, Any]) -> dict[str, Any]:
    """Rename a GPT's weights and optimizer state from run format 1 to the current layer names."""
    if not any(".attention.layer." in name for name in tensors):
        return tensors
    old = re.compile("|".join(map(re.escape, RENAMED)))
    return {old.sub(lambda match: RENAMED[match[0]], name): tensor for name, tensor in tensors.items()}


class Header(BaseModel):
    """A checkpoint's metadata. It has no RNG state: batches and dropout derive from the seed and the step."""

    status: RunStatus
    config: Config
    tokenizer: dict[str, Any]
    data_digest: str  # the hash of the data
    manifest: Manifest = Manifest()  # what it takes to read the same data again, such as a list of files
    runtime: tuple[str, str, int]  # device, precision, threads
    sample_loss: float | None = None  # The best checkpoint's validation score, negated if higher is better.
    extras: dict[str, Any] = {}  # what the task saves, such as a classifier's labels
    base: BaseIdentity | None = None  # For LoRA, this identifies the pretrained weights, which are not saved.


@dataclass(frozen=True)
class Checkpoint:
    path: Path
    header: Header
    weights: dict[str, "Tensor"]
    optimizer: dict[str, "Tensor"]

    def tokenizer(self) -> "Tokenizer":
        from engine.data.tokens.making import restore_tokenizer

        try:
            return restore_tokenizer(self.header.tokenizer)
        except (KeyError, TypeError, ValueError):
            raise UserError(f"{self.path} is damaged: its tokenizer cannot be read.") from None

    def weights_under(self, prefix: str) -> dict[str, "Tensor"]:
        return {name.removeprefix(prefix): w for name, w in self.weights.items() if name.startswith(prefix)}

    def load_into(self, module: "nn.Module", prefix: str = "", left_out: Collection[str] = ()) -> None:
        """Load the weights under `prefix` into `module`. Those named in `left_out` keep their values."""
        kept = {name: weight for name, weight in module.state_dict().items() if prefix + name in left_out}
        try:
            module.load_state_dict(kept | self.weights_under(prefix))
        except RuntimeError:
            raise UserError(f"{self.path} is damaged: its weights do not fit its own settings.") from None


def save_checkpoint(checkpoint: Checkpoint) -> None:
    groups = {"weights": checkpoint.weights, "optimizer": checkpoint.optimizer}
    arrays = {
        f"{group}/{name}": tensor.cpu().contiguous().numpy()
        for group, named in groups.items()
        for name, tensor in named.items()
    }
    _write(checkpoint.path, checkpoint.header, arrays)


def copy_checkpoint(source: Path, path: Path, change: Callable[[Header], Header] | None = None) -> Header:
    """Verify and copy a checkpoint without importing torch. `change` edits the copy's header."""
    with _opened(source, "numpy") as (file, header):
        arrays = _checked_tensors(file, source)
    header = change(header) if change else header
    _write(path, header, arrays)
    return header


def read_header(path: Path) -> Header:
    """Read a checkpoint's metadata without importing torch."""
    with _opened(path, "numpy") as (_, header):
        return header


def read_checkpoint(path: Path, *, optimizer: bool = False) -> Checkpoint:
    with _opened(path, "pt") as (file, header):
        tensors = _checked_tensors(file, path)

    def group(prefix: str) -> dict[str, "Tensor"]:
        # The tensors are memory-mapped. Windows cannot replace a mapped file, so on Windows we copy them.
        mapped = {name.removeprefix(prefix): t for name, t in tensors.items() if name.startswith(prefix)}
        return {name: tensor.clone() for name, tensor in mapped.items()} if os.name == "nt" else mapped

    return Checkpoint(path, header, group("weights/"), group("optimizer/") if optimizer else {})


def _write(path: Path, header: Header, arrays: dict[str, Any]) -> None:
    from safetensors.numpy import save_file

    status = header.status.model_copy(update={"format": FORMAT_VERSION})
    text = header.model_copy(update={"status": status}).model_dump_json()
    with replacing(path) as partial:
        partial.touch()
        usual_mode = partial.stat().st_mode  # safetensors would leave the file readable only by its owner.
        try:
            save_file(arrays, partial, {HEADER_KEY: text, CHECKSUM_KEY: _checksum(text, arrays)})
        except SafetensorError as error:
            # This must not be a UserError, which callers suppress to skip a damaged checkpoint.
            raise OSError(errno.EIO, str(error).rpartition("error: ")[2]) from None
        partial.chmod(usual_mode)


def _checksum(header: str, tensors: dict[str, Any]) -> str:
    import numpy as np

    crc = zlib.crc32(header.encode())
    for name in sorted(tensors):
        crc = zlib.crc32(np.asarray(tensors[name]).data, zlib.crc32(name.encode(), crc))
    return f"{crc:08x}"


def _checked_tensors(file: Any, path: Path) -> dict[str, Any]:
    tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
    metadata = file.metadata()
    if CHECKSUM_KEY in metadata and metadata[CHECKSUM_KEY] != _checksum(metadata[HEADER_KEY], tensors):
        advice = other_checkpoint_advice(path)
        raise UserError(f"{path} is damaged: it no longer matches its checksum.{advice}")
    return with_todays_names(tensors)


@contextmanager
def _opened(path: Path, framework: str) -> Iterator[tuple[Any, Header]]:
    if not path.exists():
        resume = f"nplm-tui resume {shell_quoted(path.parent)}"
        raise UserError(f"{path} does not exist yet. To train the run: {resume}")
    try:
        with safe_open(path, framework) as file:
            yield file, parse_header((file.metadata() or {}).get(HEADER_KEY, '{"status": {}}'), path)
    except UNREADABLE:
        raise UserError(
            f"{path} is cut short, damaged, or not an nplm-tui checkpoint.{other_checkpoint_advice(path)}"
        ) from None


def parse_header(text: str | bytes, path: Path) -> Header:
    values = from_json(text)
    require_known_format(values["status"].get("format"), path)
    return Header.model_validate(_migrated(values))


def other_checkpoint_advice(path: Path) -> str:
    """Return a sentence that suggests the run's other checkpoint, or nothing if there is none."""
    other = "best" if path.stem == "latest" else "latest"
    if not path.with_stem(other).exists():
        return ""
    return (
        f" To use the {other} one instead, add --checkpoint {other}. "
        f"To train on from it: nplm-tui fork {shell_quoted(path.parent)} --checkpoint {other}"
    )


def _migrated(header: dict[str, Any]) -> dict[str, Any]:
    version = header["status"]["format"]
    if version < 2 and header["tokenizer"]:
        header["tokenizer"].get("inner", header["tokenizer"])["special_tokens"] = False
    return header | {"config": migrated(header["config"], version)}
