"""Opening a run to train it."""

from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from engine.config import Config
from engine.config.root import SETTINGS
from engine.errors import UserError
from engine.events import Notice
from engine.probes.speed import measure
from engine.runs.checkpoint import Checkpoint, read_checkpoint
from engine.runs.folder import RunFolder
from engine.training.objective import Job, Objective
from engine.training.ranks import ALONE, Ranks
from engine.training.session import Session, finish
from engine.training.setup import build_objective
from engine.training.trainer import Trainer

# A moved file is the same data, which its digest confirms.
RELOCATABLE = ("data.source", "data.val_source", "data.test_source", "data.encoding")


def open_session(
    run: RunFolder, values: Mapping[str, Any] | None = None, ranks: Ranks = ALONE
) -> Job[Session]:
    """Take the run's lock and load its latest checkpoint, if it has one yet. `values` change its settings."""
    with ExitStack() as on_failure:
        lock = run.lock()
        on_failure.callback(lock.release)
        checkpoint, live = None, {}
        if run.checkpoint_file().exists():
            checkpoint = read_checkpoint(run.checkpoint_file(), optimizer=True)
            config = checkpoint.header.config
            current = config.at(checkpoint.header.status.step)
            wanted = current.differences(current.with_values(values or {}))
            elsewhere = {k: v for k, v in wanted.items() if SETTINGS[k].when == "resume" or k in RELOCATABLE}
            live = {key: value for key, value in wanted.items() if key not in elsewhere}
            config = config.with_values(elsewhere)
        else:
            if run.status().step:
                raise UserError(f"{run.checkpoint_file()} is missing. Try: nplm-tui fork --checkpoint best")
            config = run.config().with_values(values or {})
        if config.train.minutes and not checkpoint:
            steps = (yield from measure(config)).steps
            yield Notice(f"{config.train.minutes:g} minutes is about {steps:,} steps here.")
            config = config.with_values({"train.minutes": None, "train.steps": steps})
        objective = yield from build_objective(config, checkpoint)
        ranks.require_shareable(objective.config)
        ranks.share((objective.config, checkpoint and checkpoint.path))
        session = Session(
            run, lock, restored(objective, checkpoint, ranks), checkpoint and checkpoint.header.status
        )
        if notice := session.adjust(live):
            yield notice
        on_failure.pop_all()
    return session


def follow(ranks: Ranks) -> None:
    """The whole life of a rank other than 0: it builds the same model, and takes the steps it is told to."""
    orders: tuple[Config, Path | None] | None = ranks.share(None)
    if orders:
        config, path = orders
        checkpoint = read_checkpoint(path, optimizer=True) if path else None
        objective = finish(build_objective(config, checkpoint))
        assert objective
        restored(objective, checkpoint, ranks).follow()


def restored(objective: Objective, checkpoint: Checkpoint | None, ranks: Ranks) -> Trainer:
    trainer = Trainer(objective, ranks)
    if checkpoint:
        trainer.step = checkpoint.header.status.step
        device = objective.runtime.device
        trainer.optimizer.state = {
            name: value.to(device, copy=True) for name, value in checkpoint.optimizer.items()
        }
    return trainer
