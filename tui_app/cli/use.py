"""sample, eval and runs: using what has been trained."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from tui_app.cli.options import CheckpointChoice, Json, Run, chosen_checkpoint


def sample(
    run: Run,
    prompt: Annotated[str, typer.Option(help="Text to continue.")] = "",
    n: Annotated[int | None, typer.Option("-n", help="How many. Default: 10 items, or one text.")] = None,
    temperature: Annotated[float, typer.Option(help="Below 1 is safer, above 1 wilder, 0 greedy.")] = 1.0,
    top_k: Annotated[int | None, typer.Option(help="Draw only from this many likeliest tokens.")] = None,
    top_p: Annotated[float, typer.Option(help="Draw only from the likeliest that add up to this.")] = 1.0,
    max_tokens: Annotated[int, typer.Option(help="The most tokens in one sample.")] = 300,
    seed: Annotated[int | None, typer.Option(help="The same seed gives the same samples.")] = None,
    checkpoint: CheckpointChoice = "auto",
    json: Json = False,
) -> None:
    """Generate text from a run, or from hf:OWNER/MODEL.

    \b
    Example: nplm-tui sample runs/mlp-1 --prompt em -n 20
    """
    from engine.config.sampling import sampling_settings
    from engine.hub import is_hub_model
    from engine.runs.checkpoint import read_checkpoint
    from engine.runs.folder import RunFolder
    from tui_app.cli.output import say, say_json, tell
    from tui_app.cli.watch import watch

    settings = sampling_settings(
        prompt=prompt,
        n=n,
        temperature=temperature,
        top_k=top_k,
        top_p=top_p,
        max_tokens=max_tokens,
        seed=seed,
    )
    folder = None if is_hub_model(run.as_posix()) else RunFolder.open(run)
    from engine import stored
    from engine.sampling.generate import generate
    from engine.sampling.novelty import marker

    if folder:
        saved = read_checkpoint(folder.checkpoint_file(chosen_checkpoint(folder, checkpoint)))
        speaker = stored.load_speaker(saved)
        result = watch(generate(speaker, settings, marker(folder, saved.header)))
    else:
        speaker = watch(stored.hub_speaker(run.as_posix()))
        result = watch(generate(speaker, settings))
    cut = sum(each.cut for each in result.samples)
    notes = [f"{cut:,} of the samples were cut at --max-tokens {max_tokens:,}."] * bool(cut)
    for note in notes:
        tell(note)
    if json:
        return say_json(
            {"step": result.step, "notes": notes, "samples": [asdict(each) for each in result.samples]}
        )
    running = speaker.tokenizer.boundary is None
    several_lines = any("\n" in each.text for each in result.samples)
    say(("\n---\n" if running or several_lines else "\n").join(each.text for each in result.samples))
    if not running and result.samples[0].copied is not None:
        tell(f"{sum(not each.copied for each in result.samples):,} of {len(result.samples):,} are new.")


def evaluate(
    run: Run,
    split: Annotated[Literal["train", "val", "test"], typer.Option(help="Scoring test is recorded.")] = "val",
    checkpoint: CheckpointChoice = "auto",
    json: Json = False,
) -> None:
    """Score a whole split.

    \b
    Example: nplm-tui eval runs/mlp-1 --split test
    """
    from engine.runs.folder import RunFolder
    from tui_app.cli.output import say, say_json, tell
    from tui_app.cli.watch import watch
    from tui_app.text import figure

    folder = RunFolder.open(run)
    from engine.stored import score

    scored = watch(score(folder, split, chosen_checkpoint(folder, checkpoint)))
    if split == "test" and scored.test_scores > 1:
        tell(f"Test has now been scored {scored.test_scores} times. Choose settings on validation instead.")
    if json:
        return say_json(
            {"split": split, "step": scored.step, "test_scores": scored.test_scores} | scored.metrics
        )
    metrics = "  ".join(f"{name} {figure(value, 4)}" for name, value in scored.metrics.items())
    say(f"{split} at step {scored.step:,}: {metrics}")


def runs(
    folder: Annotated[Path, typer.Argument(help="Where to look.")] = Path("runs"), json: Json = False
) -> None:
    """List runs, newest first.

    \b
    Example: nplm-tui runs
    """
    from engine.errors import UserError, explain
    from engine.runs.folder import find_runs
    from engine.runs.log import live_status
    from tui_app.cli.output import say, say_json, say_table, tell
    from tui_app.text import figure

    listed: list[dict[str, Any]] = []
    for run in find_runs(folder):
        try:
            status, config, test_scores = live_status(run), run.config(), run.test_scores()
        except (UserError, OSError) as error:
            tell(f"Skipped: {explain(error)}")
            continue
        what = {"model": config.model.type, "data": config.data.source, "yardstick": status.yardstick}
        listed.append({"run_dir": run.path, "test_scores": test_scores} | what | status.result())
    if json:
        return say_json({"runs": listed})
    if not listed:
        return say(f"No runs in {folder} yet. To make one: nplm-tui run mlp")
    say_table(
        ("run", "status", "step", "model", "data", "val loss"),
        (
            (
                str(row["run_dir"]),
                row["status"],
                f"{row['step']:,}",
                row["model"],
                Path(row["data"]).name,
                figure(row["val_loss"]),
            )
            for row in listed
        ),
    )
