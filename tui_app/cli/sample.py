"""The sample command, which generates text and can filter or save it."""

from collections.abc import Callable
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from engine.sampling import SAMPLING_OPTIONS
from engine.text import counted
from tui_app.cli.options import CheckpointChoice, Device, Json, Run, loaded_run, watch, with_sampling_options
from tui_app.cli.output import print_json, to_stderr, to_stdout

if TYPE_CHECKING:
    from engine.data.tokens.base import Tokenizer
    from engine.events import Samples
    from engine.job import Job
    from engine.runs.choice import Choice
    from engine.sampling.settings import SamplingSettings


@with_sampling_options(SAMPLING_OPTIONS)
def sample(
    run: Run,
    settings: "SamplingSettings",
    by_category: Annotated[bool, typer.Option("--by-category", help="Draw -n of each category.")] = False,
    to: Annotated[Path | None, typer.Option(help="A new text, CSV or JSON file to save them in.")] = None,
    checkpoint: CheckpointChoice = "auto",
    device: Device = "auto",
    json: Json = False,
) -> None:
    """Generate text from a run, or from hf:OWNER/MODEL.

    \b
    Example: nplm-tui sample runs/mlp-1 --prompt em -n 20 --new --unique
    """
    from engine.export.documents import as_text, require_new_file, save_by_category, save_samples

    if to:
        require_new_file(to)
    result, tokenizer = _draw_samples(run, checkpoint, device, settings, by_category)
    is_running_text = tokenizer.boundary is None  # Running text has no start-and-end token.
    written = [each.shown for each in result.samples]
    cut = sum(each.cut for each in result.samples)
    notes = []
    if cut:
        or_context = ", or at the end of the context" if tokenizer.prompts else ""
        notes.append(f"{cut:,} of the samples were cut at --max-tokens {settings.max_tokens:,}{or_context}.")
    if result.shortfall:
        notes.append(result.shortfall)
    if to and written and by_category:
        save_by_category(result.samples, to)
    elif to and written:
        save_samples(written, is_running_text, to)
    if json:
        print_json({"step": result.step, "notes": notes, "samples": [*map(asdict, result.samples)]})
    elif written:
        wrote = f"Wrote {counted(len(written), 'sample')} to {to}"
        to_stdout(wrote if to else as_text(written, is_running_text))
        if not (is_running_text or settings.new) and result.samples[0].copied is not None:
            notes.append(f"{sum(not each.copied for each in result.samples):,} of {len(written):,} are new.")
    for note in notes:
        to_stderr(note)
    raise typer.Exit(1 if result.shortfall else 0)


def _draw_samples(
    run: Path, checkpoint: "Choice", device: str, settings: "SamplingSettings", of_each_category: bool
) -> tuple["Samples", "Tokenizer"]:
    from engine.pretrained import is_hub_model
    from engine.sampling.generate import by_category

    draw: Callable[[SamplingSettings], Job[Samples]]
    if is_hub_model(run.as_posix()):
        from engine.experiment.loaded import published_sampler
        from engine.sampling.generate import generate

        sampler = watch(published_sampler(run.as_posix(), device))
        draw, tokenizer = partial(generate, sampler), sampler.tokenizer
    else:
        loaded = loaded_run(run, checkpoint, device)
        draw, tokenizer = loaded.sample, loaded.tokenizer
    job = by_category(tokenizer.categories, draw, settings) if of_each_category else draw(settings)
    return watch(job), tokenizer
