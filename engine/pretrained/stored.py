"""Rebuilds the model in a checkpoint, or in an export (a folder with a model but no training state).

A LoRA checkpoint holds only adapters, so it also needs its "base", the exact model that was fine-tuned.
"""

from collections.abc import Iterator, Sequence
from pathlib import Path

import torch
from safetensors.torch import load_file

from engine.config import Config
from engine.config.files import is_base_recipe
from engine.config.finetune import BaseIdentity
from engine.config.places import has_same_name
from engine.data.sources import Manifest
from engine.data.tokens.base import Tokenizer
from engine.errors import UserError
from engine.factory import blank_model, skeleton
from engine.fast import use_fast_kernels
from engine.job import Job
from engine.models.base import LanguageModel
from engine.models.formats import adapter_for
from engine.models.lora import add_adapters, base_names, merge_adapters
from engine.pretrained import is_hub_model
from engine.pretrained.weights import Pretrained
from engine.runs.checkpoint import UNREADABLE, Checkpoint, parse_header, read_checkpoint, save_checkpoint
from engine.runs.folder import EXPORT_HEADER, RunFolder, Which, is_export
from engine.runs.lock import RunLock
from engine.runs.same_data import relocated
from engine.text import shell_quoted

EXTRA_WEIGHT_FILES = ("head", "counts")  # An export has a file each for a classifier head and n-gram counts.


def read_run_or_export(run: RunFolder, which: Which) -> Checkpoint:
    return _read_export(run.path) if is_export(run.path) else read_checkpoint(run.checkpoint_file(which))


def _read_export(folder: Path) -> Checkpoint:
    path = folder / EXPORT_HEADER
    try:
        header = parse_header(path.read_bytes(), path)
        settings = header.config.model
        path = folder / "model.safetensors"  # From here on, `path` is the file to blame for an error.
        if not path.is_file():
            raise UserError(f"{folder} has no model.safetensors. Open the run that it came from.")
        weights = load_file(path)
        if converter := adapter_for(settings):  # It converts from the layout of transformers.
            weights = converter.our_weights(weights, settings)
        checkpoint = Checkpoint(path, header, {}, {})
        model = skeleton(settings, len(checkpoint.tokenizer()))
        prefix = next(name for name, part in model.named_modules(prefix="model") if part is model.as_written)
        checkpoint.weights.update({f"{prefix}.{name}": weight for name, weight in weights.items()})
        for part in EXTRA_WEIGHT_FILES:
            if (path := folder / f"{part}.safetensors").exists():
                checkpoint.weights.update(load_file(path))
    except UNREADABLE:
        raise UserError(f"{path} is cut short or damaged. Export the run again.") from None
    return checkpoint


def stored_model(checkpoint: Checkpoint, config: Config) -> Job[LanguageModel]:
    """Return a checkpoint's model, with any LoRA adapters merged. Pass `config` through `relocated` first."""
    tokenizer = checkpoint.tokenizer()
    if checkpoint.header.base is None:
        model = blank_model(config.model, len(tokenizer))
        checkpoint.load_into(model, "model.")
        return model
    base = yield from base_of(checkpoint, config)
    with torch.random.fork_rng(devices=[]):
        # A token that is new to the base gets a random embedding, which must be the same as in training.
        torch.default_generator.manual_seed(config.seed)
        model = adapted_model(base, config, tokenizer)
    checkpoint.load_into(model, "model.", left_out=base_names(model, "model"))
    merge_adapters(model)
    return model


def adapted_model(base: Pretrained, config: Config, tokenizer: Tokenizer) -> LanguageModel:
    model = base.model(config.model, tokenizer)
    add_adapters(model, config.lora_rank, base.shared_tokens(tokenizer))
    use_fast_kernels(model)
    return model


def as_base(checkpoint: Checkpoint, run: RunFolder) -> Job[Pretrained]:
    config = relocated(checkpoint.header.config, run)
    return (yield from _as_base(checkpoint, config, str(run.path.absolute())))


def _as_base(checkpoint: Checkpoint, config: Config, source: str) -> Job[Pretrained]:
    weights = stored = checkpoint.weights_under("model.")
    if checkpoint.header.base:
        weights = (yield from stored_model(checkpoint, config)).state_dict()
    return Pretrained(source, config.model, checkpoint.tokenizer(), weights, None, stored)


def base_of(checkpoint: Checkpoint, config: Config) -> Job[Pretrained]:
    """Load a LoRA checkpoint's base from the run's own copy, or else from wherever the base is now."""
    identity, run = checkpoint.header.base, RunFolder(checkpoint.path.parent)
    assert identity
    if (copy := run.base_file(identity.sha256)).exists():
        kept = read_checkpoint(copy)
        return (yield from _as_base(kept, kept.header.config, identity.source))
    return (yield from _base_among(checkpoint, _sources(checkpoint, config)))[0]


def require_same_base(checkpoint: Checkpoint, named: str) -> Job[None]:
    """Refuse a new finetune.base with other weights. A run would silently use its copy of the old base."""
    assert checkpoint.header.base
    if not is_base_recipe(named):  # A recipe is a preset or TOML file that is trained to get the base.
        yield from _base_among(checkpoint, [named])
    elif not has_same_name(named, checkpoint.header.base.named):
        raise UserError(f"These adapters were not trained on {named}. Start a new run with that base.")


def _base_among(checkpoint: Checkpoint, sources: Sequence[str]) -> Job[tuple[Pretrained, Checkpoint | None]]:
    """Find the base whose hash the checkpoint records. Return it and its checkpoint (None for the hub)."""
    identity, problem = checkpoint.header.base, ""
    assert identity
    for attempt in (attempt for source in sources for attempt in _loading_jobs(source, identity)):
        try:
            base, found = yield from attempt
        except UserError as error:
            problem = problem or f"cannot be loaded: {error}"
            continue
        if base.identity(identity.named).sha256 == identity.sha256:
            return base, found
        problem = f"has other weights than it had then (sha256 {identity.sha256[:12]})."
    run = checkpoint.path.parent
    resume = f"nplm-tui resume {shell_quoted(run)}"
    advice = f"If the same one is elsewhere: {resume} --set finetune.base=PATH"
    if is_base_recipe(relocated(checkpoint.header.config, RunFolder(run)).get("finetune.base")):
        advice = f"To train it again: {resume}"
    raise UserError(f"{run} holds only LoRA adapters, and their base {sources[0]} {problem} {advice}")


def copy_base(base: Checkpoint, config: Config, sha256: str, run_lock: RunLock) -> Job[None]:
    """Copy a base into the LoRA run's folder, because the original may be trained further or deleted."""
    yield from copy_base_of(base, config, run_lock)
    weights = {name: weight for name, weight in base.weights.items() if name.startswith("model.")}
    header = base.header.model_copy(update={"config": config, "manifest": Manifest()})
    run_lock.write(lambda: save_checkpoint(Checkpoint(run_lock.run.base_file(sha256), header, weights, {})))


def copy_base_of(checkpoint: Checkpoint, config: Config, run_lock: RunLock) -> Job[None]:
    """Copy a LoRA checkpoint's base into the run's folder. A hub model is too large, so it is not copied."""
    identity = checkpoint.header.base
    if identity is None or run_lock.run.base_file(identity.sha256).exists():
        return
    if (copy := RunFolder(checkpoint.path.parent).base_file(identity.sha256)).exists():
        kept = read_checkpoint(copy)
        yield from copy_base(kept, kept.header.config, identity.sha256, run_lock)
    elif not any(map(is_hub_model, sources := _sources(checkpoint, config))):
        _, base = yield from _base_among(checkpoint, sources)
        assert base
        base_run = RunFolder(base.path.parent)
        yield from copy_base(base, relocated(base.header.config, base_run), identity.sha256, run_lock)


def _sources(checkpoint: Checkpoint, config: Config) -> list[str]:
    """Return the places to look for the base. If the user has given another name, only that is tried."""
    identity, named = checkpoint.header.base, config.get("finetune.base")
    assert identity
    if not has_same_name(named, identity.named):
        return [named]
    places = RunFolder(checkpoint.path.parent).candidate_paths(identity.source)
    has_moved = named != identity.named and not is_base_recipe(named)
    return list(dict.fromkeys([named, *places] if has_moved else places)) or [identity.source]


def _loading_jobs(source: str, identity: BaseIdentity) -> Iterator[Job[tuple[Pretrained, Checkpoint | None]]]:
    """Yield a job that loads each version of `source` that may be the base, the likeliest first."""
    if is_hub_model(source):
        if identity.revision and source.startswith("hf:"):
            yield _from_hub(f"{source.partition('@')[0]}@{identity.revision}")
        yield _from_hub(source)
    else:
        run = RunFolder(Path(source))
        if (kept := run.format_3_base_file(identity.sha256)).exists():
            yield _from_file(kept, run)
        yield from (_from_run(run.path, which) for which in ("latest", "best"))


def _from_hub(source: str) -> Job[tuple[Pretrained, None]]:
    from engine.pretrained.hub import load_hub_model

    return (yield from load_hub_model(source)), None


def _from_file(path: Path, run: RunFolder) -> Job[tuple[Pretrained, Checkpoint]]:
    checkpoint = read_checkpoint(path)
    return (yield from as_base(checkpoint, run)), checkpoint


def _from_run(path: Path, which: Which) -> Job[tuple[Pretrained, Checkpoint]]:
    if not path.is_dir():
        raise UserError("there is no such folder.")
    run = RunFolder.open_for_reading(path)
    checkpoint = read_run_or_export(run, which)
    return (yield from as_base(checkpoint, run)), checkpoint
