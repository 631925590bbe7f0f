"""The model in a checkpoint. One of LoRA adapters needs its base again, and only the very same will do."""

import os
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from engine.config import Config
from engine.config.finetune import BaseIdentity
from engine.data.tokens.base import Tokenizer
from engine.errors import UserError
from engine.job import Job
from engine.models.base import LanguageModel
from engine.models.build import blank_model
from engine.models.lora import add_adapters, base_names, merge_adapters
from engine.pretrained import is_hub_model
from engine.pretrained.exported import read_run_or_export
from engine.pretrained.weights import Pretrained
from engine.runs.checkpoint import Checkpoint, read_checkpoint, save_checkpoint
from engine.runs.folder import RunFolder, Which
from engine.runs.same_data import relocated
from engine.text import shell_quoted


def stored_model(checkpoint: Checkpoint, config: Config) -> Job[LanguageModel]:
    """With any adapters merged. `config` is the checkpoint's, with the base where it is now."""
    tokenizer = checkpoint.tokenizer()
    if checkpoint.header.base is None:
        model = blank_model(config.model, len(tokenizer))
        checkpoint.load_into(model, "model.")
        return model
    model = adapted_model((yield from base_of(checkpoint, config)), config, tokenizer)
    checkpoint.load_into(model, "model.", left_out=base_names(model, "model"))
    merge_adapters(model)
    return model


def adapted_model(base: Pretrained, config: Config, tokenizer: Tokenizer) -> LanguageModel:
    model = base.model(config.model, tokenizer)
    add_adapters(model, config.lora_rank, len(base.tokenizer.plain))
    return model


def as_base(checkpoint: Checkpoint, run: RunFolder) -> Job[Pretrained]:
    weights = stored = checkpoint.weights_under("model.")
    if checkpoint.header.base:
        weights = (yield from stored_model(checkpoint, relocated(checkpoint.header.config, run))).state_dict()
    return Pretrained(
        str(run.path.absolute()),
        checkpoint.header.config.model,
        checkpoint.tokenizer(),
        weights,
        None,
        stored,
    )


def base_of(checkpoint: Checkpoint, config: Config) -> Job[Pretrained]:
    identity, named = checkpoint.header.base, config.get("finetune.base")
    assert identity
    source = identity.source if named == identity.named else named
    problem = ""
    for attempt in _attempts(source, identity):
        try:
            base = yield from attempt
        except UserError as error:
            problem = problem or f"cannot be loaded: {error}"
            continue
        if base.identity(named).sha256 == identity.sha256:
            return base
        problem = f"has other weights than it had then (sha256 {identity.sha256[:12]})."
    raise UserError(
        f"{checkpoint.path.parent} holds only LoRA adapters, and their base {source} {problem} If the same "
        f"one is elsewhere: nplm-tui resume {shell_quoted(checkpoint.path.parent)} --set finetune.base=PATH"
    )


def keep_for_adapters(checkpoint: Checkpoint, run: RunFolder, base: Pretrained) -> None:
    """The run may train on, and adapters are worth nothing without the weights that it has now."""
    path = run.adapted_file(base.identity(base.source).sha256)
    if run.exists() and os.access(run.path, os.W_OK) and not path.exists():
        save_checkpoint(replace(checkpoint, path=path, optimizer={}))


def _attempts(source: str, identity: BaseIdentity) -> Iterator[Job[Pretrained]]:
    """A hub model at its commit first, and of a run the weights that it kept."""
    if is_hub_model(source):
        from engine.pretrained.hub import load_hub_model

        if identity.revision and source.startswith("hf:"):
            yield load_hub_model(f"{source.partition('@')[0]}@{identity.revision}")
        yield load_hub_model(source)
    else:
        run = RunFolder(Path(source))
        if (kept := run.adapted_file(identity.sha256)).exists():
            yield _from_file(kept, run)
        yield from (_from_run(run.path, which) for which in ("latest", "best"))


def _from_file(path: Path, run: RunFolder) -> Job[Pretrained]:
    return (yield from as_base(read_checkpoint(path), run))


def _from_run(path: Path, which: Which) -> Job[Pretrained]:
    if not path.is_dir():
        raise UserError("there is no such folder.")
    run = RunFolder.open_for_reading(path)
    return (yield from as_base(read_run_or_export(run, which), run))
