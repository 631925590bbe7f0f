"""Opening a run to train it."""

from collections.abc import Mapping
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

from engine.config import Config
from engine.errors import UserError
from engine.events import Notice
from engine.probes.speed import measure
from engine.runs.changes import continued
from engine.runs.checkpoint import Checkpoint, read_checkpoint, way_out
from engine.runs.claim import Claim
from engine.runs.folder import RunFolder
from engine.runs.relocation import relocated, require_data
from engine.runs.status import RunStatus
from engine.training.objective import Job, Objective
from engine.training.ranks import ALONE, Ranks
from engine.training.session import Session, finish
from engine.training.setup import build_objective
from engine.training.trainer import Trainer


def open_session(
    run: RunFolder, values: Mapping[str, Any] | None = None, ranks: Ranks = ALONE
) -> Job[Session]:
    """Take the run's lock and load its latest checkpoint, if it has one yet. `values` change its settings."""
    values = values or {}
    with ExitStack() as on_failure:
        claim = Claim(run)
        on_failure.callback(claim.release)
        checkpoint = _latest_checkpoint(run)
        if checkpoint:
            header = checkpoint.header
            config, live = continued(relocated(header.config, run), header.status.step, values)
            require_data(config, run)
        else:
            config, live = run.config().with_values(values), {}
        if config.train.minutes and not checkpoint:
            steps = (yield from measure(config, patient=True)).steps
            yield Notice(f"{config.train.minutes:g} minutes is about {steps:,} steps here.")
            config = config.with_values({"train.steps": steps})
        objective = yield from build_objective(config, checkpoint)
        claim.follow()
        saved = _standing(run, checkpoint.header.status) if checkpoint else None
        ranks.require_shareable(objective.config.at(saved.step if saved else 0).with_values(live))
        ranks.share((objective.config, run.checkpoint_file() if checkpoint else None))
        session = Session(claim, restored(objective, checkpoint, ranks), saved)
        on_failure.callback(session.close)
        if notice := session.adjust(live):
            yield notice
        on_failure.pop_all()
    return session


def _latest_checkpoint(run: RunFolder) -> Checkpoint | None:
    latest = run.checkpoint_file()
    if not latest.exists():
        if run.checkpoint_file("best").exists() or run.status().step:
            raise UserError(f"{latest} is missing.{way_out(latest)}")
        return None
    run.promote_newer_best()
    return read_checkpoint(latest, optimizer=True)


def _standing(run: RunFolder, saved: RunStatus) -> RunStatus:
    """A kill can leave status.json behind the checkpoint, but only status.json knows of a divergence."""
    with suppress(UserError):
        if (announced := run.status()).status == "diverged" and announced.step == saved.step:
            return announced
    return saved.model_copy(update={"status": "stopped"}) if saved.status == "training" else saved


def follow(ranks: Ranks) -> None:
    """The whole life of a rank other than 0: it builds the same model, and takes the steps it is told to."""
    orders: tuple[Config, Path | None] | None = ranks.share(None)
    if orders:
        config, path = orders
        checkpoint = read_checkpoint(path, optimizer=True) if path else None
        objective = finish(build_objective(config, checkpoint))
        restored(objective, checkpoint, ranks).follow()


def restored(objective: Objective, checkpoint: Checkpoint | None, ranks: Ranks) -> Trainer:
    trainer = Trainer(objective, ranks)
    if checkpoint:
        trainer.step = checkpoint.header.status.step
        device = objective.runtime.device
        _require_fitting_state(trainer, checkpoint)
        trainer.optimizer.state = {
            name: value.to(device, copy=True) for name, value in checkpoint.optimizer.items()
        }
    return trainer


def _require_fitting_state(trainer: Trainer, checkpoint: Checkpoint) -> None:
    """The optimizer's fused kernels would write past the end of a tensor that is too short."""
    for name, value in checkpoint.optimizer.items():
        kind, _, owner = name.partition(".")
        if (weight := trainer.optimizer.parameters.get(owner)) is None:
            continue
        if (value.shape, value.dtype) != (() if kind == "steps" else weight.shape, weight.dtype):
            raise UserError(f"{checkpoint.path} is damaged: its optimizer state does not fit its weights.")
