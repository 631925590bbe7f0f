"""Reading one of our own exports, as a checkpoint that has no optimizer."""

from pathlib import Path

from safetensors.torch import load_file

from engine.errors import UserError
from engine.factory import skeleton
from engine.models.formats import adapter_for
from engine.runs.checkpoint import UNREADABLE, Checkpoint, parse_header, read_checkpoint
from engine.runs.folder import EXPORT_HEADER, RunFolder, Which, is_export

BESIDE_THE_MODEL = ("head", "counts")  # each in a file of that name, if the run had it


def read_run_or_export(run: RunFolder, which: Which) -> Checkpoint:
    return _read_export(run.path) if is_export(run.path) else read_checkpoint(run.checkpoint_file(which))


def _read_export(folder: Path) -> Checkpoint:
    path = folder / EXPORT_HEADER
    try:
        header = parse_header(path.read_bytes(), path)
        settings, path = header.config.model, folder / "model.safetensors"
        if not path.is_file():
            raise UserError(f"{folder} has no model.safetensors. Open the run that it came from.")
        weights = load_file(path)
        if adapter := adapter_for(settings):
            weights = adapter.our_weights(weights, settings)
        checkpoint = Checkpoint(path, header, {}, {})
        model = skeleton(settings, len(checkpoint.tokenizer()))
        prefix = next(name for name, part in model.named_modules(prefix="model") if part is model.as_written)
        checkpoint.weights.update({f"{prefix}.{name}": weight for name, weight in weights.items()})
        for part in BESIDE_THE_MODEL:
            if (path := folder / f"{part}.safetensors").exists():
                checkpoint.weights.update(load_file(path))
    except UNREADABLE:
        raise UserError(f"{path} is cut short or damaged. Export the run again.") from None
    return checkpoint
