"""sample: generating text, to order if need be."""

from collections.abc import Callable
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from engine.sampling import MAX_TOKENS, TEMPERATURE, TOP_P
from engine.text import counted
from tui_app.cli.options import CheckpointChoice, Device, Json, Run, loaded_run
from tui_app.text import as_meant

if TYPE_CHECKING:
    from engine.data.tokens.base import Tokenizer
    from engine.events import Samples
    from engine.job import Job
    from engine.runs.choice import Choice
    from engine.sampling.settings import SamplingSettings


def sample(
    run: Run,
    prompt: Annotated[str, typer.Option(help="Text to continue or answer; \\n is a line break.")] = "",
    n: Annotated[int | None, typer.Option("-n", help="How many. Default: 10 items, or one text.")] = None,
    by_category: Annotated[bool, typer.Option("--by-category", help="That many of each category.")] = False,
    temperature: Annotated[
        float, typer.Option(help="Below 1 is safer, above 1 wilder, 0 greedy.")
    ] = TEMPERATURE,
    top_k: Annotated[int | None, typer.Option(help="Draw only from this many likeliest tokens.")] = None,
    top_p: Annotated[float, typer.Option(help="Draw only from the likeliest that add up to this.")] = TOP_P,
    max_tokens: Annotated[int, typer.Option(help="The most tokens in one sample.")] = MAX_TOKENS,
    seed: Annotated[int | None, typer.Option(help="The same seed gives the same samples.")] = None,
    new: Annotated[bool, typer.Option("--new", help="Only items that are nowhere in the data.")] = False,
    unique: Annotated[bool, typer.Option("--unique", help="No item twice.")] = False,
    min_length: Annotated[int | None, typer.Option(help="The fewest characters in an item.")] = None,
    max_length: Annotated[int | None, typer.Option(help="The most characters in an item.")] = None,
    starts_with: Annotated[str, typer.Option(help="How each item or answer begins.")] = "",
    ends_with: Annotated[str, typer.Option(help="Only items with this ending.")] = "",
    stop: Annotated[str, typer.Option(help="A running text ends just before this.")] = "",
    repetition_penalty: Annotated[float, typer.Option(help="Above 1, repeats get less likely.")] = 1.0,
    to: Annotated[Path | None, typer.Option(help="Save them in this new text, CSV or JSON file.")] = None,
    checkpoint: CheckpointChoice = "auto",
    device: Device = "auto",
    json: Json = False,
) -> None:
    """Generate text from a run, or from hf:OWNER/MODEL.

    \b
    Example: nplm-tui sample runs/mlp-1 --prompt em -n 20 --new --unique
    """
    from engine.export.documents import as_text, require_new_file, save_by_category, save_samples
    from engine.sampling.settings import sampling_settings
    from tui_app.cli.output import print_json, to_stderr, to_stdout

    odds: dict[str, Any] = {"temperature": temperature, "top_k": top_k, "top_p": top_p, "seed": seed}
    filters = {"new": new, "unique": unique, "min_length": min_length, "max_length": max_length}
    typed = {"prompt": prompt, "starts_with": starts_with, "ends_with": ends_with, "stop": stop}
    texts = {name: as_meant(text) for name, text in typed.items()}
    settings = sampling_settings(
        n=n, max_tokens=max_tokens, repetition_penalty=repetition_penalty, **odds, **filters, **texts
    )
    if to:
        require_new_file(to)
    result, tokenizer = _drawn(run, checkpoint, device, settings, by_category)
    is_running_text = tokenizer.boundary is None
    written, cut = [each.shown for each in result.samples], sum(each.cut for each in result.samples)
    limit = ", or at the end of the context" * bool(tokenizer.prompts)
    notes = [f"{cut:,} of the samples were cut at --max-tokens {max_tokens:,}{limit}."] * bool(cut)
    notes += filter(None, [result.shortfall])
    if to and written and by_category:
        save_by_category(result.samples, to)
    elif to and written:
        save_samples(written, is_running_text, to)
    if json:
        print_json({"step": result.step, "notes": notes, "samples": [*map(asdict, result.samples)]})
    elif written:
        to_stdout(
            f"Wrote {counted(len(written), 'sample')} to {to}" if to else as_text(written, is_running_text)
        )
        if not (is_running_text or new) and result.samples[0].copied is not None:
            notes.append(f"{sum(not each.copied for each in result.samples):,} of {len(written):,} are new.")
    for note in notes:
        to_stderr(note)
    raise typer.Exit(1 if result.shortfall else 0)


def _drawn(
    run: Path, checkpoint: "Choice", device: str, settings: "SamplingSettings", of_each_category: bool
) -> tuple["Samples", "Tokenizer"]:
    from engine.pretrained import is_hub_model
    from engine.sampling.generate import by_category
    from tui_app.cli.watch import watch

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
