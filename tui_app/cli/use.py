"""sample, eval and runs: using what has been trained."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from engine.sampling import MAX_TOKENS, TEMPERATURE, TOP_P
from tui_app.cli.options import CheckpointChoice, Json, Run, loaded_run
from tui_app.text import duration, figure


def sample(
    run: Run,
    prompt: Annotated[str, typer.Option(help="Text to continue.")] = "",
    n: Annotated[int | None, typer.Option("-n", help="How many. Default: 10 items, or one text.")] = None,
    temperature: Annotated[
        float, typer.Option(help="Below 1 is safer, above 1 wilder, 0 greedy.")
    ] = TEMPERATURE,
    top_k: Annotated[int | None, typer.Option(help="Draw only from this many likeliest tokens.")] = None,
    top_p: Annotated[float, typer.Option(help="Draw only from the likeliest that add up to this.")] = TOP_P,
    max_tokens: Annotated[int, typer.Option(help="The most tokens in one sample.")] = MAX_TOKENS,
    seed: Annotated[int | None, typer.Option(help="The same seed gives the same samples.")] = None,
    checkpoint: CheckpointChoice = "auto",
    json: Json = False,
) -> None:
    """Generate text from a run, or from hf:OWNER/MODEL.

    \b
    Example: nplm-tui sample runs/mlp-1 --prompt em -n 20
    """
    from engine.pretrained import is_hub_model
    from engine.sampling.settings import sampling_settings
    from tui_app.cli.output import print_json, to_stderr, to_stdout
    from tui_app.cli.watch import watch

    odds = {"temperature": temperature, "top_k": top_k, "top_p": top_p}
    settings = sampling_settings(prompt=prompt, n=n, max_tokens=max_tokens, seed=seed, **odds)
    if is_hub_model(run.as_posix()):
        from engine.experiment.loaded import published_sampler
        from engine.sampling.generate import generate

        result, running = watch(generate(watch(published_sampler(run.as_posix())), settings)), True
    else:
        loaded = loaded_run(run, checkpoint)
        result, running = watch(loaded.sample(settings)), loaded.tokenizer.boundary is None
    cut = sum(each.cut for each in result.samples)
    notes = [f"{cut:,} of the samples were cut at --max-tokens {max_tokens:,}."] * bool(cut)
    for note in notes:
        to_stderr(note)
    if json:
        return print_json(
            {"step": result.step, "notes": notes, "samples": [asdict(each) for each in result.samples]}
        )
    several_lines = any("\n" in each.text for each in result.samples)
    to_stdout(("\n---\n" if running or several_lines else "\n").join(each.text for each in result.samples))
    if not running and result.samples[0].copied is not None:
        to_stderr(f"{sum(not each.copied for each in result.samples):,} of {len(result.samples):,} are new.")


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
    from tui_app.cli.output import print_json, to_stderr, to_stdout
    from tui_app.cli.watch import watch

    loaded = loaded_run(run, checkpoint)
    scored = watch(loaded.score(split))
    if split == "test" and scored.test_scores > 1:
        to_stderr(
            f"Test has now been scored {scored.test_scores} times. Choose settings on validation instead."
        )
    if json:
        return print_json(
            {"split": split, "step": scored.step, "test_scores": scored.test_scores} | scored.metrics
        )
    metrics = "  ".join(f"{name} {figure(value, 4)}" for name, value in scored.metrics.items())
    to_stdout(f"{split} at step {scored.step:,}: {metrics}")


def runs(
    folder: Annotated[Path, typer.Argument(help="Where to look.")] = Path("runs"), json: Json = False
) -> None:
    """List runs, newest first.

    \b
    Example: nplm-tui runs
    """
    from engine.errors import UserError, explain
    from engine.runs.folder import find_runs
    from engine.runs.log import live_status, seconds_left
    from tui_app.cli.output import print_json, print_table, to_stderr, to_stdout

    listed: list[dict[str, Any]] = []
    for run in find_runs(folder):
        try:
            status, config, test_scores = live_status(run), run.config(), run.test_scores()
        except (UserError, OSError) as error:
            to_stderr(f"Skipped: {explain(error)}")
            continue
        what = {"model": config.model.type, "data": config.data.source, "yardstick": status.yardstick}
        left = {"seconds_left": seconds_left(run, status)}
        listed.append({"run_dir": run.path, "test_scores": test_scores} | what | status.result() | left)
    if json:
        return print_json({"runs": listed})
    if not listed:
        return to_stdout(f"No runs in {folder} yet. To make one: nplm-tui run mlp")
    print_table(("run", "status", "step", "model", "data", "val loss"), map(_cells, listed))


def _cells(run: dict[str, Any]) -> tuple[str, ...]:
    step, data = f"{run['step']:,}", Path(run["data"]).name
    status = run["status"] + (f", {duration(run['seconds_left'])} left" if run["seconds_left"] else "")
    return str(run["run_dir"]), status, step, Path(run["model"]).name, data, figure(run["val_loss"])
