"""What finetune.base stands for: a run, a preset, a hub model or nothing. A base is only ever read."""

import hashlib
import os
import time
from contextlib import closing, suppress
from pathlib import Path

from engine.config import Config
from engine.config.files import is_base_recipe, load_base_recipe
from engine.config.migration import FORMAT_VERSION
from engine.config.root import model_settings
from engine.data.loading import Data, load_data, load_unlabelled, tokenizer_for, with_added_tokens
from engine.data.sources import cache_folder
from engine.data.tokens.base import Tokenizer
from engine.errors import UserError
from engine.events import DataNotes, Notice, Progress, Unsaved, Working
from engine.finetune.leaks import base_overlap, with_the_same_split
from engine.job import Job
from engine.models.build import has_stack, is_sequential
from engine.pretrained import is_hub_model
from engine.pretrained.exported import read_run_or_export
from engine.pretrained.stored import as_base, keep_for_adapters
from engine.pretrained.weights import Pretrained
from engine.runs.checkpoint import Checkpoint
from engine.runs.choice import choose_checkpoint
from engine.runs.claim import Claim
from engine.runs.folder import RunBusyError, RunFolder, find_runs, folder_name, is_export
from engine.runs.same_data import relocated
from engine.text import near_miss
from presets import preset_files

SIZES = ("model.type", "model.embedding_dim", "model.layers", "model.heads")  # worth a notice


def starting_point(
    config: Config, data: Data, weights: bool = True, claim: Claim | None = None
) -> Job[tuple[Config, Tokenizer, Pretrained | None]]:
    """The config to record, a tokenizer that covers the data, and the base if there is one.

    What the base has seen of the held-out splits goes into the data's manifest.
    """
    if (base := (yield from _load(config, data, weights))) is None:
        return config, tokenizer_for(config.data, data), None
    config = yield from _shaped_like(base, config)
    tokenizer = base.tokenizer.adapted(list(map("".join, data.texts().values())), config.data.kind != "text")
    return config, with_added_tokens(tokenizer, data), base


def _load(config: Config, data: Data, weights: bool) -> Job[Pretrained | None]:
    if config.finetune is None or (source := config.finetune.base) == "none":
        return None
    if is_base_recipe(source):
        return (yield from _from_preset(source, config, data, weights))
    if is_hub_model(source):
        from engine.pretrained.hub import load_hub_model

        reading = {"prepare_text": config.finetune.prepare_text, "special_tokens": config.data.special_tokens}
        return (yield from load_hub_model(source, weights, **reading))
    if os.path.isfile(RunFolder(Path(source)).config_file) or is_export(Path(source)):  # noqa: PTH113
        return (yield from _from_run(source, config, data, weights))
    raise UserError(
        f"finetune.base = {source} is not a run folder, a preset, a model's folder, hf:OWNER/MODEL "
        f"or none.{near_miss(Path(source).name, list(preset_files()))}"
    )


def _from_preset(source: str, config: Config, data: Data, weights: bool) -> Job[Pretrained]:
    recipe = with_the_same_split(load_base_recipe(source), config)
    if recipe.finetune:
        raise UserError(f"finetune.base = {source} has a base of its own. Run it, and name its run folder.")
    corpus = load_unlabelled(recipe.data)
    data.manifest.base_overlap = base_overlap(config, data, recipe, corpus)
    if not weights:
        return Pretrained(source, recipe.model, tokenizer_for(recipe.data, corpus), {})
    run = yield from _trained_once(source, recipe, corpus.digest, config.device)
    return (yield from as_base((yield from _checkpoint(run, config)), run))


def _from_run(source: str, config: Config, data: Data, weights: bool) -> Job[Pretrained]:
    run = RunFolder(Path(source))
    if network := _network_of_a_fit(run):
        yield Notice(f"The winner in {run.path.name} only counts, so the base is its best network.")
        run = network
    checkpoint = yield from _checkpoint(run, config)
    theirs = relocated(checkpoint.header.config, run)
    try:
        their_data = load_data(theirs, checkpoint.header.manifest)
    except UserError:
        yield DataNotes(("The base's data is gone, so whether it overlaps with validation is unknown.",))
    else:
        data.manifest.base_overlap = base_overlap(config, data, theirs, their_data)
    base = yield from as_base(checkpoint, run)
    if weights and config.lora_rank:
        keep_for_adapters(checkpoint, run, base)
    return base


def _network_of_a_fit(run: RunFolder) -> RunFolder | None:
    """Where counts have won a race, the best of the others."""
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


def _shaped_like(base: Pretrained, config: Config) -> Job[Config]:
    """The base decides the tokenizer, and all of [model] but dropout."""
    assert config.finetune
    settings, context = base.settings, config.finetune.context
    if not settings.learns_by_gradient:
        raise UserError(
            f"finetune.base = {base.source} only counts, so it cannot be trained further. "
            "To count the old data and the new, give a folder with both as data.source."
        )
    if config.lora_rank and not has_stack(settings, len(base.tokenizer)):
        raise UserError(
            f"LoRA is for a GPT, and finetune.base = {base.source} is none. Set finetune.lora_rank = 0."
        )
    if context and not is_sequential(settings, len(base.tokenizer)):
        raise UserError(f"{settings.name} has weights for its whole context, so unset finetune.context.")
    if context and context > settings.block_size:
        raise UserError(
            f"finetune.context can only shorten the context; the base's is {settings.block_size}."
        )
    mine = {"dropout": config.model.dropout, "block_size": context or settings.block_size}
    model = model_settings(**settings.model_dump() | mine)
    values = {f"model.{name}": value for name, value in model.model_dump().items()}
    shaped = config.with_values(values | {"data.tokenizer": base.tokenizer.plain.state()["type"]})
    sizes = [key for key in config.differences(shaped) if key in SIZES and shaped.get(key)]
    if sizes:
        yield Notice(f"The base decides the model: {', '.join(f'{k} = {shaped.get(k)}' for k in sizes)}.")
    return shaped


def _trained_once(preset: str, config: Config, digest: str, device: str) -> Job[RunFolder]:
    """The preset's run in the cache, trained first if need be. Other settings or data give another run."""
    from engine.experiment.opening import open_session  # a base is itself an experiment

    identity = f"{FORMAT_VERSION} {config.model_dump_json()} {digest}"
    name = folder_name(Path(preset).stem)
    run = RunFolder(cache_folder() / "bases" / f"{name}-{hashlib.sha256(identity.encode()).hexdigest()[:12]}")
    while (status := run.status().status) != "finished":
        if status == "diverged":
            raise UserError(f"finetune.base = {preset} diverged while it trained. Lower its train.lr.")
        try:
            with suppress(UserError):  # it is there already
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
