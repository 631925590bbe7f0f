"""Loads the base (the pretrained model, if any): a run, a preset or a hub model. It is never modified."""

import hashlib
import os
import time
from collections.abc import Callable, Mapping
from contextlib import closing, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from engine.config import Config
from engine.config.files import SOURCE_KEYS, is_base_recipe, load_base_recipe
from engine.config.migration import FORMAT_VERSION
from engine.config.places import with_paths
from engine.config.root import model_settings
from engine.data.loading import Data, load_data, load_unlabelled, tokenizer_for, tokenizer_from_base
from engine.data.seen import Seen, base_overlap, seen_in, source_name, unknown_data_notes, with_the_same_split
from engine.data.sources import cache_folder
from engine.data.tokens.base import Tokenizer
from engine.errors import UserError
from engine.events import DataNotes, Notice, Progress, Unsaved, Working
from engine.experiment.session import Session
from engine.factory import is_sequential, supports_lora
from engine.job import Job
from engine.pretrained import is_hub_model
from engine.pretrained.stored import as_base, copy_base, copy_base_of, read_run_or_export
from engine.pretrained.weights import Pretrained
from engine.runs.checkpoint import Checkpoint, Header
from engine.runs.choice import choose_checkpoint
from engine.runs.folder import RunBusyError, RunFolder, find_runs, folder_name, is_export
from engine.runs.lock import RunLock
from engine.runs.same_data import read_seen, relocated, write_seen
from engine.text import near_miss
from presets import preset_files

# If finetune.base names a preset or a TOML file (a recipe), the base has to be trained first. The caller
# passes in the function that opens that training session.
OpenSession = Callable[[RunFolder, Mapping[str, Any]], Job[Session]]
# The user is told if the base model overrides any of these settings.
SIZES = ("model.type", "model.embedding_dim", "model.layers", "model.heads")


def starting_point(
    config: Config, data: Data, open_session: OpenSession | None, run_lock: RunLock | None = None
) -> Job[tuple[Config, Tokenizer, Pretrained | None]]:
    """Return the config to record, a tokenizer that covers the data, and the base, if there is one.

    This also notes in the data's manifest how much of the held-out splits the base has trained on. A new run
    passes its `run_lock`, so that the hashes of its data and any LoRA base are stored in its folder. Without
    `open_session`, no weights are loaded.
    """
    start = yield from _load(config, data, open_session)
    if start.seen.sets:
        data.manifest.base_overlap = base_overlap(config, data, start.seen)
    if start.seen.unknown:
        yield DataNotes(unknown_data_notes(start.seen))
    if (base := start.base) is None:
        tokenizer = tokenizer_for(config.data, data)
    else:
        config = yield from _with_base_architecture(base, config)
        tokenizer = tokenizer_from_base(base.tokenizer, config.data, data)
    if run_lock and config.model.learns_by_gradient:  # A count-based (n-gram) model can never be a base.
        seen = start.seen + seen_in(config.data, data)
        run_lock.write(lambda: write_seen(run_lock.run.seen_file, seen))
    if run_lock and base and start.checkpoint and config.lora_rank:
        base_config = relocated(start.checkpoint.header.config, RunFolder(Path(base.source)))
        yield from copy_base(start.checkpoint, base_config, base.identity(base.source).sha256, run_lock)
    return config, tokenizer, base


def ensure_base_copy(
    checkpoint: Checkpoint, config: Config, run_lock: RunLock, open_session: OpenSession
) -> Job[None]:
    """Copy a resumed LoRA run's base into its folder if it is missing, as in runs of release 0.2.0.

    A preset that is no longer in the cache is trained again, and accepted if its weights come out the same.
    """
    try:
        yield from copy_base_of(checkpoint, config, run_lock)
    except UserError:
        if not is_base_recipe(source := config.get("finetune.base")):
            raise
        recipe = load_base_recipe(source)
        found = {key: run_lock.run.candidate_paths(recipe.get(key)) for key in SOURCE_KEYS if recipe.get(key)}
        recipe = with_paths(recipe, {key: places[0] for key, places in found.items() if places})
        recipe = with_the_same_split(recipe, config).with_values(
            {"data.read_as_format": config.data.read_as_format}
        )
        run = yield from _trained_once(
            source, recipe, load_unlabelled(recipe.data).digest, config.device, open_session
        )
        yield from copy_base_of(checkpoint, with_paths(config, {"finetune.base": str(run.path)}), run_lock)


@dataclass(frozen=True)
class _Base:
    base: Pretrained | None = None
    seen: Seen = field(default_factory=Seen)  # hashes of its training data, unknown for a hub model
    checkpoint: Checkpoint | None = None  # A hub model has none.


def _load(config: Config, data: Data, open_session: OpenSession | None) -> Job[_Base]:
    if config.finetune is None or (source := config.finetune.base) == "none":
        return _Base()
    if is_base_recipe(source):
        return (yield from _from_preset(source, config, data, open_session))
    if is_hub_model(source):
        from engine.pretrained.hub import load_hub_model

        reading = {"prepare_text": config.finetune.prepare_text, "special_tokens": config.data.special_tokens}
        return _Base((yield from load_hub_model(source, open_session is not None, **reading)))
    if os.path.isfile(RunFolder(Path(source)).config_file) or is_export(Path(source)):  # noqa: PTH113
        return (yield from _from_run(source, config))
    raise UserError(
        f"finetune.base = {source} is not a run folder, a preset, a model's folder, hf:OWNER/MODEL "
        f"or none.{near_miss(Path(source).name, list(preset_files()))}"
    )


def _recipe(source: str, config: Config) -> Config:
    recipe = with_the_same_split(load_base_recipe(source), config)
    if recipe.finetune:
        raise UserError(f"finetune.base = {source} has a base of its own. Run it, and name its run folder.")
    return recipe


def _from_preset(source: str, config: Config, data: Data, open_session: OpenSession | None) -> Job[_Base]:
    recipe = _recipe(source, config)
    corpus = load_unlabelled(recipe.data)
    seen = seen_in(recipe.data, corpus)
    if open_session is None:
        return _Base(Pretrained(source, recipe.model, tokenizer_for(recipe.data, corpus), {}), seen)
    base_overlap(config, data, seen)  # If this refuses the data, it does so before minutes of training.
    run = yield from _trained_once(source, recipe, corpus.digest, config.device, open_session)
    checkpoint = yield from _checkpoint(run, config)
    return _Base((yield from as_base(checkpoint, run)), seen, checkpoint)


def _from_run(source: str, config: Config) -> Job[_Base]:
    run = RunFolder(Path(source))
    if network := _best_neural_candidate(run):
        yield Notice(f"The winner in {run.path.name} is count-based, so the base is its best network.")
        run = network
    checkpoint = yield from _checkpoint(run, config)
    return _Base((yield from as_base(checkpoint, run)), _seen_by(run, checkpoint.header), checkpoint)


def _seen_by(run: RunFolder, header: Header, descendants: tuple[Path, ...] = ()) -> Seen:
    """Return what a run has trained on. If it has no seen.hashes file, reread its data, if unchanged."""
    if recorded := read_seen(run.seen_file):
        return recorded
    config = relocated(header.config, run)
    seen = Seen(unknown=(source_name(config.data),))
    with suppress(UserError):
        if (data := load_data(config, header.manifest)).digest == header.data_digest:
            seen = seen_in(config.data, data)
    if (source := config.get("finetune.base") or "none") == "none" or is_hub_model(source):
        return seen
    with suppress(UserError):
        if is_base_recipe(source):
            recipe = _recipe(source, config)
            return seen_in(recipe.data, load_unlabelled(recipe.data)) + seen
        if (base := RunFolder.open_for_reading(Path(source))).path not in descendants:
            earlier = read_run_or_export(base, "latest").header
            return _seen_by(base, earlier, (*descendants, base.path)) + seen
    return Seen(unknown=(f"the data of {Path(source).name}",)) + seen


def _best_neural_candidate(run: RunFolder) -> RunFolder | None:
    """If the `fit` command chose a count-based model, return the best neural network that it tried."""
    if not run.fit_file.exists() or run.config().model.learns_by_gradient:
        return None
    networks = [each for each in find_runs(run.path) if each.config().model.learns_by_gradient]
    scored = [each for each in networks if "val_bits_per_char" in each.status().metrics]
    return min(scored, key=lambda each: each.status().metrics["val_bits_per_char"], default=None)


def _checkpoint(run: RunFolder, config: Config) -> Job[Checkpoint]:
    assert config.finetune
    which, notice = choose_checkpoint(run, config.finetune.checkpoint)
    checkpoint = read_run_or_export(run, which)
    status = checkpoint.header.status
    if notice:
        yield Notice(f'From the base: {notice.text} For its last step, set finetune.checkpoint = "latest".')
    elif which == "latest" and status.status != "finished":
        yield Notice(f"The base is unfinished: {status.step:,} of {status.total_steps:,} steps.")
    if checkpoint.header.config.is_mixture and not config.is_mixture:
        yield Notice("The base is a mixture. Only its network is trained on, and its counts are left behind.")
    return checkpoint


def _with_base_architecture(base: Pretrained, config: Config) -> Job[Config]:
    """Return the config with the base's tokenizer, and all of the base's [model] settings except dropout."""
    assert config.finetune
    settings, context = base.settings, config.finetune.context
    if not settings.learns_by_gradient:
        raise UserError(
            f"finetune.base = {base.source} is count-based, so it cannot be trained further. "
            "To count the old data and the new, give a folder with both as data.source."
        )
    if config.lora_rank and not supports_lora(settings, len(base.tokenizer)):
        raise UserError(
            "LoRA is for a GPT or a published model with plain nn.Linear layers, and finetune.base = "
            f"{base.source} is neither. Set finetune.lora_rank = 0."
        )
    if context and not is_sequential(settings, len(base.tokenizer)):
        raise UserError(f"{settings.name} has weights for its whole context, so unset finetune.context.")
    if context and context > settings.block_size:
        raise UserError(
            f"finetune.context can only shorten the context; the base's is {settings.block_size}."
        )
    kept = {"dropout": config.model.dropout, "block_size": context or settings.block_size}
    model = model_settings(**settings.model_dump() | kept)
    values = {f"model.{name}": value for name, value in model.model_dump().items()}
    shaped = config.with_values(values | {"data.tokenizer": base.tokenizer.plain.state()["type"]})
    sizes = [key for key in config.differences(shaped) if key in SIZES and shaped.get(key)]
    if sizes:
        yield Notice(f"The base decides the model: {', '.join(f'{k} = {shaped.get(k)}' for k in sizes)}.")
    return shaped


def _trained_once(
    preset: str, config: Config, digest: str, device: str, open_session: OpenSession
) -> Job[RunFolder]:
    """Return the preset's cached run, training it first if needed. The cache key hashes settings and data."""
    identity = f"{FORMAT_VERSION} {config.model_dump_json()} {digest}"
    name = folder_name(Path(preset).stem)
    run = RunFolder(cache_folder() / "bases" / f"{name}-{hashlib.sha256(identity.encode()).hexdigest()[:12]}")
    while (status := run.status().status) != "finished":
        if status == "diverged":
            raise UserError(f"finetune.base = {preset} diverged while it trained. Lower its train.lr.")
        try:
            with suppress(UserError):  # The run may exist already.
                RunFolder.create(config, run.path)
            session = yield from open_session(run, {"device": device})
        except RunBusyError:
            yield Working(f"waiting for another process to pre-train {name}")
            time.sleep(0.1)
            continue
        with closing(session):
            yield Notice(f"Pre-training {name} first. It is kept for next time in {run.path}")
            for event in session.train():
                if isinstance(event, Unsaved):
                    yield event
                done = event.step if isinstance(event, Progress) else session.step
                yield Working(f"pre-training {name}", done / session.config.total_steps)
    return run
