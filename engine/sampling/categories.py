"""As many samples from each of a model's categories."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from engine.errors import UserError
from engine.events import Sample, Samples
from engine.job import Job
from engine.sampling.settings import SamplingSettings


def by_category(
    categories: Sequence[str], draw: Callable[[SamplingSettings], Job[Samples]], settings: SamplingSettings
) -> Job[Samples]:
    """Each has a seed of its own, since the same draws would give them all much the same items."""
    if not categories:
        raise UserError("This model has no categories. It gets them from a table of categories and items.")
    if settings.prompt:
        raise UserError("A prompt names one category. Leave it out to get them all.")
    samples: list[Sample] = []
    shortfalls = []
    for number, category in enumerate(categories):
        seed = None if settings.seed is None else settings.seed ^ number
        drawn = yield from draw(settings.model_copy(update={"prompt": category, "seed": seed}))
        samples += (replace(each, prompt=category) for each in drawn.samples)
        if drawn.shortfall:
            shortfalls.append(f"{category}: {drawn.shortfall}")
    return replace(drawn, samples=tuple(samples), shortfall="\n".join(shortfalls))
