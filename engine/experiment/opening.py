"""Builds a task from settings or from a checkpoint, and opens a session that trains a run folder.

A task is a model with its data and its loss. A base is the pretrained model that a run fine-tunes.
"""

import math
from collections.abc import Callable, Mapping
from contextlib import ExitStack, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from engine.config import Config
from engine.config.root import validated
from engine.data.loading import Data, load_data
from engine.data.seen import base_overlap_notes
from engine.errors import UserError
from engine.events import DataNotes, Estimate, Notice, Working
from engine.experiment.bases import ensure_base_copy, starting_point
from engine.experiment.session import Session
from engine.experiment.timing import estimate
from engine.factory import blank_model, build_model, check_user_model
from engine.job import Job, finish
from engine.models.base import LanguageModel
from engine.pretrained.stored import adapted_model, base_of, require_same_base
from engine.pretrained.weights import Pretrained
from engine.runs.checkpoint import Checkpoint, other_checkpoint_advice, read_checkpoint
from engine.runs.continuing import continued, minutes_as_steps
from engine.runs.folder import RunFolder
from engine.runs.lock import RunLock
from engine.runs.same_data import data_of, relocated, require_data
from engine.runs.status import RunStatus
from engine.runtime.choice import Runtime
from engine.runtime.devices import ALONE, Ranks
from engine.runtime.plan import Plan, require_memory_to_build, suitable_runtime, with_working_precision
from engine.tasks.base import Task, task_class
from engine.text import shell_quoted
from engine.training.loop import Trainer


def build_task(
    config: Config,
    checkpoint: Checkpoint | None = None,
    data: Data | None = None,
    run_lock: RunLock | None = None,
) -> Job[Task]:
    """Build a new task, or the one in `checkpoint`. Save `task.config`, which may differ from `config`."""
    _, build = yield from plan_task(config, checkpoint, data, run_lock)
    return build()


def plan_task(
    config: Config,
    checkpoint: Checkpoint | None = None,
    data: Data | None = None,
    run_lock: RunLock | None = None,
) -> Job[tuple[Plan, Callable[[], Task]]]:
    """Do everything except allocate the model. Return the plan, and a function that builds the task.

    Pass `data` to avoid reading it again. A new run needs `run_lock` to store files in its folder.
    """
    yield Working("reading the data")
    if checkpoint:
        data = yield from data_of(config, checkpoint.header)
    elif data is None:
        data = load_data(config)
    yield DataNotes(data.notes)
    task_class(config).check(config, data)
    if checkpoint:  # A checkpoint needs its base only if it holds LoRA adapters.
        tokenizer = checkpoint.tokenizer()
        base = (yield from base_of(checkpoint, config)) if checkpoint.header.base else None
    else:
        config, tokenizer, base = yield from starting_point(config, data, open_session, run_lock)

    task_type = task_class(config)  # The base may have changed the tokenizer, and with it the task.
    prepared = yield from task_type.prepare(config, data, tokenizer)
    tokenizer, lengths = prepared.tokenizer, prepared.lengths
    by_base = data.manifest.base_overlap  # the share of each held-out split that the base trained on
    yield DataNotes((*prepared.notes, *base_overlap_notes(by_base)))

    yield Working("building the model")
    if epochs := config.train.epochs:
        steps = math.ceil(epochs * lengths.examples / config.train.batch_size)
        config = config.with_values({"train.steps": steps, "train.epochs": None})
    recorded = Runtime(*checkpoint.header.runtime) if checkpoint else None
    runtime = yield from suitable_runtime(config, len(tokenizer), lengths, recorded)
    overlap = {split: data.overlap.get(split, 0) + by_base.get(split, 0) for split in data.overlap | by_base}
    identity = base.identity(config.get("finetune.base")) if base and config.lora_rank else None
    plan = Plan(config, tokenizer, lengths, runtime, data.digest, data.manifest, overlap, identity)
    require_memory_to_build(plan, is_stored=checkpoint is not None)
    if not checkpoint:
        check_user_model(config, len(tokenizer))
    if runtime != recorded:
        runtime = yield from with_working_precision(config, len(tokenizer), runtime)
        plan = replace(plan, runtime=runtime)

    def build() -> Task:
        runtime.activate()
        task = task_type(plan, _model(plan, base, checkpoint), prepared.dataset)
        if checkpoint:
            checkpoint.load_into(task, left_out=task.left_out())
        task.to(runtime.device)
        if not checkpoint:
            task.start()
        return task

    return plan, build


def _model(plan: Plan, base: Pretrained | None, checkpoint: Checkpoint | None) -> LanguageModel:
    config = plan.config
    torch.default_generator.manual_seed(config.seed)
    if base and config.lora_rank:
        model = adapted_model(base, config, plan.tokenizer)
    elif base:
        model = base.model(config.model, plan.tokenizer)
    elif checkpoint:
        model = blank_model(config.model, len(plan.tokenizer))
    else:
        model = build_model(config.model, len(plan.tokenizer), config.data.tokenizer == "word")
    freeze = config.get("finetune.freeze")
    if freeze == "all":
        model.requires_grad_(False)
    elif freeze == "blocks":
        for layer in model.parts().body:
            layer.requires_grad_(False)
    return model


def measure(
    config: Config, patient: bool = False, duration: float = 0.15, data: Data | None = None
) -> Job[Estimate]:
    """Estimate a model's size and speed. If `patient` is true, time full-size steps, however slow."""
    plain: dict[str, object] = {"mixture.type": "none"}  # The n-gram counts do not affect step time.
    if not patient:
        plain["train.compile"] = False
    plan, build = yield from plan_task(config.with_values(plain), data=data)
    return (yield from estimate(plan, build, patient, duration))


def open_session(
    run: RunFolder,
    values: Mapping[str, Any] | None = None,
    ranks: Ranks = ALONE,
    run_lock: RunLock | None = None,
    data: Data | None = None,
) -> Job[Session]:
    """Take the run's lock and load its latest checkpoint, if it has one yet. `values` change its settings."""
    values = values or {}
    if run.unfinished_fit_file.exists():
        resume = f"nplm-tui resume {shell_quoted(run.path)}"
        raise UserError(f"{run.path} is a fit that has not yet chosen its model. To go on with it: {resume}")
    with ExitStack() as on_failure:
        run_lock = run_lock or RunLock(run)
        on_failure.callback(run_lock.release)
        checkpoint = _latest_checkpoint(run)
        if checkpoint:
            header = checkpoint.header
            config, live_changes = continued(
                relocated(header.config, run),
                header.status.step,
                minutes_as_steps(run, header.status, values),
            )
            require_data(config, run)
            if header.base and (named := values.get("finetune.base")):
                yield from require_same_base(checkpoint, named)
            yield from ensure_base_copy(checkpoint, config, run_lock, open_session)
        else:
            config, live_changes = run.config(), {}
            config = config.with_values({"data.read_as_format": config.data.read_as_format, **values})
        if config.train.minutes and not checkpoint:
            steps = (yield from measure(config, patient=True)).steps
            yield Notice(f"{config.train.minutes:g} minutes is about {steps:,} steps here.")
            config = config.with_values({"train.steps": steps})
        task = yield from build_task(config, checkpoint, data, run_lock)
        run_lock.follow()
        saved = _resumed_status(run, checkpoint.header.status) if checkpoint else None
        ranks.require_shareable(task.config.at(saved.step if saved else 0).with_values(live_changes))
        ranks.broadcast((task.config.model_dump(), run.checkpoint_file() if checkpoint else None))
        session = Session(run_lock, restored(task, checkpoint, ranks), saved)
        on_failure.callback(session.close)
        if notice := session.adjust(live_changes):
            yield notice
        on_failure.pop_all()
    return session


def _latest_checkpoint(run: RunFolder) -> Checkpoint | None:
    latest = run.checkpoint_file()
    if not latest.exists():
        if run.checkpoint_file("best").exists() or run.status().step:
            raise UserError(f"{latest} is missing.{other_checkpoint_advice(latest)}")
        return None
    run.promote_newer_best()
    return read_checkpoint(latest, optimizer=True)


def _resumed_status(run: RunFolder, saved: RunStatus) -> RunStatus:
    """Return the checkpoint's status, or status.json's if the run diverged. No checkpoint records that."""
    with suppress(UserError):
        if (announced := run.status()).status == "diverged" and announced.step == saved.step:
            return announced
    return saved.model_copy(update={"status": "stopped"}) if saved.status == "training" else saved


def follow(ranks: Ranks) -> None:
    """Run a data-parallel worker other than rank 0: build the same model, and take the same steps."""
    orders: tuple[dict[str, Any], Path | None] | None = ranks.broadcast(None)
    if orders:
        config, path = orders
        checkpoint = read_checkpoint(path, optimizer=True) if path else None
        task = finish(build_task(validated(config), checkpoint))
        restored(task, checkpoint, ranks).follow_rank_zero()


def restored(task: Task, checkpoint: Checkpoint | None, ranks: Ranks = ALONE) -> Trainer:
    trainer = Trainer(task, ranks, checkpoint.header.status.step if checkpoint else 0)
    if checkpoint:
        device = task.runtime.device
        _require_matching_optimizer_state(trainer, checkpoint)
        trainer.optimizer.state = {
            name: value.to(device, copy=True) for name, value in checkpoint.optimizer.items()
        }
    return trainer


def _require_matching_optimizer_state(trainer: Trainer, checkpoint: Checkpoint) -> None:
    """Refuse optimizer state of the wrong shape, since fused kernels would write past its end."""
    for name, value in checkpoint.optimizer.items():
        kind, _, owner = name.partition(".")
        if (weight := trainer.optimizer.parameters.get(owner)) is None:
            continue
        if (value.shape, value.dtype) != (() if kind == "steps" else weight.shape, weight.dtype):
            raise UserError(f"{checkpoint.path} is damaged: its optimizer state does not fit its weights.")
