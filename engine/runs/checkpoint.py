"""A checkpoint is one safetensors file: tensors, and JSON in its header. Loading it runs no code."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pydantic import BaseModel, ValidationError
from pydantic_core import from_json
from safetensors import SafetensorError, safe_open

from engine.config import Config
from engine.errors import UserError
from engine.runs.atomic import replacing
from engine.runs.status import RunStatus, require_known_format

if TYPE_CHECKING:
    from torch import Tensor, nn

    from engine.data.tokenizers import Tokenizer

HEADER_KEY = "nplm-tui"


class Header(BaseModel):
    """Batches and dropout derive from the seed and the step, so those are the whole random state."""

    status: RunStatus
    config: Config
    tokenizer: dict[str, Any]
    data_digest: str
    runtime: tuple[str, str, int]  # device, precision, threads
    sample_loss: float | None = None  # on the fixed validation sample by which `best` is chosen
    extras: dict[str, Any] = {}


@dataclass(frozen=True)
class Checkpoint:
    path: Path
    header: Header
    weights: dict[str, "Tensor"]
    optimizer: dict[str, "Tensor"]

    def tokenizer(self) -> "Tokenizer":
        from engine.data.tokenizers import restore_tokenizer

        try:
            return restore_tokenizer(self.header.tokenizer)
        except (KeyError, TypeError, ValueError):
            raise UserError(f"{self.path} is damaged: its tokenizer cannot be read.") from None

    def load_into(self, module: "nn.Module", prefix: str = "") -> None:
        weights = {
            name.removeprefix(prefix): w for name, w in self.weights.items() if name.startswith(prefix)
        }
        try:
            module.load_state_dict(weights)
        except RuntimeError:
            raise UserError(f"{self.path} is damaged: its weights do not fit its own settings.") from None


def save_checkpoint(checkpoint: Checkpoint) -> None:
    from safetensors.torch import save_file

    groups = {"weights": checkpoint.weights, "optimizer": checkpoint.optimizer}
    tensors = {f"{group}/{name}": tensor for group, named in groups.items() for name, tensor in named.items()}
    with replacing(checkpoint.path) as partial:
        partial.touch()
        usual_mode = partial.stat().st_mode  # safetensors makes a file that only its owner can read
        try:
            save_file(tensors, partial, {HEADER_KEY: checkpoint.header.model_dump_json()})
        except SafetensorError as error:
            raise UserError(f"Could not save {checkpoint.path}; any previous one is kept. {error}.") from None
        partial.chmod(usual_mode)


def read_header(path: Path) -> Header:
    """Needs no torch."""
    with _opened(path, "numpy") as (_, header):
        return header


def read_checkpoint(path: Path, *, optimizer: bool = False) -> Checkpoint:
    with _opened(path, "pt") as (file, header):

        def group(prefix: str) -> dict[str, "Tensor"]:
            names = [name for name in file.keys() if name.startswith(prefix)]  # noqa: SIM118 (not a dict)
            # These map the file, and Windows would not let the next save replace it while they live.
            mapped = {name.removeprefix(prefix): file.get_tensor(name) for name in names}
            return {name: tensor.clone() for name, tensor in mapped.items()} if os.name == "nt" else mapped

        return Checkpoint(path, header, group("weights/"), group("optimizer/") if optimizer else {})


@contextmanager
def _opened(path: Path, framework: str) -> Iterator[tuple[Any, Header]]:
    if not path.exists():
        raise UserError(f"{path} does not exist yet. To train the run: nplm-tui resume {path.parent}")
    try:
        with safe_open(path, framework) as file:
            values = from_json((file.metadata() or {}).get(HEADER_KEY, '{"status": {}}'))
            require_known_format(values["status"].get("format"), path)
            yield file, Header.model_validate(values)
    except (SafetensorError, ValidationError, ValueError, KeyError, TypeError, AttributeError):
        raise UserError(f"{path} is cut short, damaged, or not an nplm-tui checkpoint.") from None
