"""What finetune.base stands for: a run, a preset, a hub model or nothing. A base is only ever read."""

import hashlib
import os
import time
from contextlib import closing, suppress
from pathlib import Path

from engine.config import Config, ModelSettings
from engine.config.files import load_config
from engine.config.root import check
from engine.data.corpus import load_corpus
from engine.data.marked import MarkedTokenizer
from engine.data.sources import cache_folder
from engine.data.tokenizers import Tokenizer, fit_tokenizer
from engine.errors import UserError, near_miss
from engine.events import Notice, Progress, Working
from engine.finetune.pretrained import Pretrained
from engine.hub import is_hub_model
from engine.runs.checkpoint import read_checkpoint
from engine.runs.folder import RunBusyError, RunFolder, folder_name
from engine.runs.status import FORMAT_VERSION
from engine.training.objective import Job
from presets import preset_files


def starting_point(
    config: Config, texts: dict[str, list[str]], weights: bool = True
) -> Job[tuple[Config, Tokenizer, Pretrained | None]]:
    """The config to record, a tokenizer that covers each split's `texts`, and the base if there is one."""
    base = yield from _load(config, weights)
    if base:
        config = yield from _shaped_like(base, config)
        joined = ["\n".join(items) for items in texts.values()]
        tokenizer = base.tokenizer.adapted(joined, config.data.kind != "text")
    else:
        tokenizer = fit_tokenizer(config.data, texts)
    return config, MarkedTokenizer(tokenizer) if config.data.kind == "labelled" else tokenizer, base


def _load(config: Config, weights: bool) -> Job[Pretrained | None]:
    source = config.finetune.base if config.finetune else "none"
    if source == "none":
        return None
    if source in preset_files() or os.path.isfile(source):  # noqa: PTH113 (never raises)
        recipe = load_config(source)
        if recipe.finetune:
            raise UserError(
                f"finetune.base = {source} has a base of its own. Run it, and name its run folder."
            )
        corpus = load_corpus(recipe.data)
        if not weights:
            return Pretrained(source, recipe.model, fit_tokenizer(recipe.data, corpus.splits), {})
        run = yield from _trained_once(source, recipe, corpus.digest, config.device)
    elif is_hub_model(source):
        from engine.hub.load import load_hub_model

        return (yield from load_hub_model(source, weights))
    elif os.path.isfile(RunFolder(Path(source)).config_file):  # noqa: PTH113
        run = RunFolder(Path(source))
    else:
        raise UserError(
            f"finetune.base = {source} is not a run folder, a preset, a model's folder, hf:OWNER/MODEL "
            f"or none.{near_miss(Path(source).name, list(preset_files()))}"
        )
    checkpoint = read_checkpoint(run.checkpoint_file())
    header = checkpoint.header
    if header.status.status != "finished":
        yield Notice(
            f"The base is unfinished: {header.status.step:,} of {header.status.total_steps:,} steps."
        )
    prefix = "model."
    own = {name.removeprefix(prefix): w for name, w in checkpoint.weights.items() if name.startswith(prefix)}
    return Pretrained(source, header.config.model, checkpoint.tokenizer(), own)


def _shaped_like(base: Pretrained, config: Config) -> Job[Config]:
    """The base decides the tokenizer, and all of [model] but dropout."""
    assert config.finetune
    settings, context = base.settings, config.finetune.context
    if settings.type == "bigram" or (config.data.kind == "labelled" and settings.type != "gpt"):
        raise UserError(f"finetune.base = {base.source} has model.type = {settings.type}. This needs a gpt.")
    if context and (settings.type != "gpt" or context > settings.block_size):
        raise UserError(
            f"finetune.context can only shorten a GPT's context; the base's is {settings.block_size}."
        )
    mine = {"dropout": config.model.dropout, "block_size": context or settings.block_size}
    model = check(ModelSettings, settings.model_dump() | mine)
    sizes = ("embedding_dim", "layers", "heads")
    if any(getattr(config.model, size) != getattr(model, size) for size in sizes):
        listed = ", ".join(f"model.{size} = {getattr(model, size)}" for size in sizes)
        yield Notice(f"The base decides the model: {listed}.")
    state = base.tokenizer.state()
    values = {f"model.{name}": value for name, value in model.model_dump().items()}
    return config.with_values(values | {"data.tokenizer": state.get("inner", state)["type"]})


def _trained_once(preset: str, config: Config, digest: str, device: str) -> Job[RunFolder]:
    """The preset's run in the cache, trained first if need be. Other settings or data give another run."""
    from engine.training.opening import open_session  # which itself builds objectives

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
                done = event.step if isinstance(event, Progress) else session.step
                yield Working(f"pre-training {name}", done / session.config.total_steps)
    return run
