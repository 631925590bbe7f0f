"""Opening a run to train it."""

from collections.abc import Mapping
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

from engine.config.root import validated
from engine.data.loading import Data
from engine.errors import UserError
from engine.events import Notice
from engine.experiment.bases import secure_base
from engine.experiment.build import build_objective
from engine.experiment.session import Session
from engine.experiment.timing import measure
from engine.job import Job, finish
from engine.pretrained.stored import require_same_base
from engine.runs.checkpoint import Checkpoint, read_checkpoint, way_out
from engine.runs.claim import Claim
from engine.runs.continuing import continued, minutes_as_steps
from engine.runs.folder import RunFolder
from engine.runs.same_data import relocated, require_data
from engine.runs.status import RunStatus
from engine.text import shell_quoted
from engine.training.loop import Trainer
from engine.training.objective import Objective
from engine.training.ranks import ALONE, Ranks


def open_session(
    run: RunFolder,
    values: Mapping[str, Any] | None = None,
    ranks: Ranks = ALONE,
    claim: Claim | None = None,
    data: Data | None = None,
) -> Job[Session]:
    """Take the run's lock and load its latest checkpoint, if it has one yet. `values` change its settings."""
    values = values or {}
    if run.unfinished_fit_file.exists():
        resume = f"nplm-tui resume {shell_quoted(run.path)}"
        raise UserError(f"{run.path} is a fit that has not yet chosen its model. To go on with it: {resume}")
    with ExitStack() as on_failure:
        claim = claim or Claim(run)
        on_failure.callback(claim.release)
        checkpoint = _latest_checkpoint(run)
        if checkpoint:
            header = checkpoint.header
            config, live = continued(
                relocated(header.config, run),
                header.status.step,
                minutes_as_steps(run, header.status, values),
            )
            require_data(config, run)
            if header.base and (named := values.get("finetune.base")):
                yield from require_same_base(checkpoint, named)
            yield from secure_base(checkpoint, config, claim)
        else:
            config, live = run.config(), {}
            config = config.with_values({"data.read_as_format": config.data.read_as_format, **values})
        if config.train.minutes and not checkpoint:
            steps = (yield from measure(config, patient=True)).steps
            yield Notice(f"{config.train.minutes:g} minutes is about {steps:,} steps here.")
            config = config.with_values({"train.steps": steps})
        objective = yield from build_objective(config, checkpoint, data, claim)
        claim.follow()
        saved = _standing(run, checkpoint.header.status) if checkpoint else None
        ranks.require_shareable(objective.config.at(saved.step if saved else 0).with_values(live))
        ranks.broadcast((objective.config.model_dump(), run.checkpoint_file() if checkpoint else None))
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
    orders: tuple[dict[str, Any], Path | None] | None = ranks.broadcast(None)
    if orders:
        config, path = orders
        checkpoint = read_checkpoint(path, optimizer=True) if path else None
        objective = finish(build_objective(validated(config), checkpoint))
        restored(objective, checkpoint, ranks).follow()


def restored(objective: Objective, checkpoint: Checkpoint | None, ranks: Ranks = ALONE) -> Trainer:
    trainer = Trainer(objective, ranks, checkpoint.header.status.step if checkpoint else 0)
    if checkpoint:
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
