"""run, resume and fork."""

from pathlib import Path
from typing import TYPE_CHECKING

from tui_app.cli.options import (
    CheckpointChoice,
    Json,
    Out,
    Preset,
    Run,
    Set,
    chosen_checkpoint,
    preset_config,
)

if TYPE_CHECKING:
    from engine.runs.folder import RunFolder


def run(preset: Preset, out: Out = None, assignments: Set = None, json: Json = False) -> None:
    """Train a preset without the playground.

    \b
    Example: nplm-tui run mlp --set data.source=words.txt
    """

    def create() -> "RunFolder":
        from engine.runs.folder import RunFolder, reserve_folder

        config = preset_config(preset, assignments)
        return RunFolder.create(config, out or reserve_folder(Path(preset).stem))

    from tui_app.cli.headless import train

    train(create, [], json, is_new=True)


def resume(run: Run, assignments: Set = None, json: Json = False) -> None:
    """Continue a run from its latest checkpoint.

    \b
    Example: nplm-tui resume runs/mlp-1 --set train.steps=5000
    """
    from engine.runs.folder import RunFolder
    from tui_app.cli.headless import train

    train(lambda: RunFolder.open(run), assignments or [], json)


def fork(
    run: Run,
    checkpoint: CheckpointChoice = "latest",
    out: Out = None,
    assignments: Set = None,
    json: Json = False,
) -> None:
    """Continue from a run's checkpoint in a new folder, leaving the run as it is.

    \b
    Example: nplm-tui fork runs/mlp-1 --checkpoint best --set train.lr=0.001
    """
    from engine.runs.folder import RunFolder
    from engine.runs.fork import fork
    from tui_app.cli.headless import train

    def create() -> RunFolder:
        original = RunFolder.open(run)
        return fork(original, chosen_checkpoint(original, checkpoint), out)

    train(create, assignments or [], json, is_new=True)
