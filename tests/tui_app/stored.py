"""A run folder with made-up curves, the same on every machine."""

from pathlib import Path

import numpy as np

from engine.config import Config
from engine.runs.folder import RunFolder
from engine.runs.history import RunHistory
from engine.runs.log import RunLog
from engine.runs.status import RunStatus


def stored_run(path: Path, losses, scores, config: Config | None = None, **status) -> RunHistory:
    """`scores` holds a step and a validation loss for each entry."""
    run = RunFolder.create(config or Config(), path)
    run.write_status(RunStatus(**{"step": len(losses), "total_steps": len(losses)} | status))
    log = RunLog(run, 1)
    with np.errstate(over="ignore"):
        log.add_steps([0.1] * len(losses), np.array(losses, dtype=np.float32))
    for step, loss in scores:
        samples = ["anna", "李明", "marlo"] if step else ["xqzzt", "wkkj"]
        log.add_entry({"step": step, "metrics": {"val_loss": loss}, "samples": samples})
    log.flush()
    return RunHistory(run)


def falling_run(path: Path, floor: float = 2.1, config: Config | None = None) -> RunHistory:
    """It starts with a spike, as the classic MLP does."""

    def loss(step):
        return floor + 24 / (1 + step / 4) ** 2 + 0.9 / (1 + step / 900)

    losses = [loss(step) + (step * 7919 % 101 - 50) / 200 for step in range(10_000)]
    scores = [(step, loss(step) + 0.04) for step in range(0, 10_001, 1000)]
    facts = {"parameters": 11_897, "device": "cpu", "baselines": {"uniform": 3.3, "bigram": 2.45}}
    return stored_run(
        path, losses, scores, config, status="finished", metrics={"val_loss": scores[-1][1]}, **facts
    )
