"""The generation loop. predict.py samples each token, and filters.py accepts or rejects each sample."""

import itertools
import math
import secrets
import time
import unicodedata
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import torch

from engine.data.tokens.base import Tokenizer
from engine.errors import UserError
from engine.events import Notice, Sample, Samples, Working
from engine.job import Job, within
from engine.models.base import LanguageModel, evaluating
from engine.sampling import DEFAULT_COUNT
from engine.sampling.filters import Marker, RejectionSampler, require_possible
from engine.sampling.healing import TokenHealing, tokens_to_take_back
from engine.sampling.predict import Continuation, RepetitionPenalty, choose
from engine.sampling.settings import SamplingSettings
from engine.text import counted

REPORT_SECONDS = 0.05
BATCH_TOKENS = 32_768  # A batch holds at most this much context, which bounds the KV cache.
EXAMPLE_PROMPTS = 6
LARGE_MODEL_PARAMETERS = 50_000_000
MAX_TOKENS_PER_CHARACTER = 4  # A UTF-8 character has up to four bytes.


@dataclass(frozen=True)
class Sampler:
    """A model and its tokenizer, from a live run or from a checkpoint."""

    model: LanguageModel
    tokenizer: Tokenizer
    step: int

    def prompt_tokens(self, prompt: str) -> torch.Tensor:
        """Encode a typed prompt as a (1, T) tensor."""
        return self.row(self.tokenizer.typed(unicodedata.normalize("NFC", prompt)))

    def row(self, tokens: list[int]) -> torch.Tensor:
        return torch.tensor([tokens], device=next(self.model.parameters()).device)


class GenerationBatch:
    """A batch of samples that grow side by side, a token at a time."""

    def __init__(self, sampler: Sampler, settings: SamplingSettings, prompt: str, size: int) -> None:
        self._model, self._tokenizer, self._settings = sampler.model, sampler.tokenizer, settings
        self._chosen_prompt = "" if settings.prompt else prompt
        opening = self._tokenizer.opening(prompt, settings.starts_with)
        start = self._tokenizer.encode(settings.starts_with).tolist()
        taken_back = tokens_to_take_back(self._tokenizer, opening, start)
        # Only a model that answers prompts gets a `prompt`. Text to be continued is in `starts_with`.
        # An answer ends where the context does: beyond that, the model would no longer see the prompt.
        tokens_left = self._model.context + 1 - len(opening) if prompt else math.inf
        if tokens_left < 1:
            length, context = len(opening), self._model.context
            raise UserError(f"The prompt takes {length:,} tokens, and the model sees only {context:,}.")
        self.most_tokens = int(min(settings.max_tokens, tokens_left)) + len(taken_back)
        prompts = sampler.row(opening[: len(opening) - len(taken_back)]).expand(size, -1)
        self._healing = TokenHealing(self._model, self._tokenizer, prompts, taken_back)
        self._continuation = Continuation(self._model, prompts, self._tokenizer.start)
        self._repetition = RepetitionPenalty(settings.repetition_penalty, prompts)
        # The tokens of `starts_with` are decoded together with the rest, so that the spacing comes out right.
        self._start = start[: len(start) - len(taken_back)]
        self._decoded_start = self._tokenizer.decode(start)
        self._rows: list[list[int]] = [[] for _ in range(size)]
        self.growing = list(range(size))

    def grow(self, generator: torch.Generator) -> None:
        with evaluating(self._model), torch.inference_mode():
            logits = self._repetition.penalised(self._continuation.logits())
            tokens = choose(self._healing.constrained(logits), self._settings, generator)
        self._continuation.append(tokens)
        self._repetition.append(tokens)
        self._healing.append(tokens)
        drawn = tokens.tolist()
        self.growing = [row for row in self.growing if drawn[row] != self._tokenizer.boundary]
        for row in self.growing:
            self._rows[row].append(drawn[row])
        if self._settings.stop or self._settings.max_length:
            self.growing = [row for row in self.growing if not self._is_over(self._rows[row])]

    def samples(self) -> list[Sample]:
        start, stop = self._settings.starts_with, self._settings.stop
        # An item that is still growing is marked as cut. Running text has no end, so it is never cut.
        cut = set(self.growing) if self._tokenizer.boundary is not None else set()
        texts = (text.partition(stop)[0] if stop else text for text in map(self._written, self._rows))
        return [
            Sample(start + text, cut=row in cut, prompt=self._chosen_prompt) for row, text in enumerate(texts)
        ]

    def _written(self, tokens: list[int]) -> str:
        text = self._tokenizer.decode(self._start + tokens)[len(self._decoded_start) :]
        # A word tokenizer drops the space at the end of `starts_with`, and then decodes one of its own.
        has_space = self._settings.starts_with.endswith(" ") and not self._decoded_start.endswith(" ")
        return text.removeprefix(" ") if has_space else text

    def _is_over(self, tokens: list[int]) -> bool:
        """Return whether a sample contains the stop string, or is already too long to be kept."""
        settings = self._settings
        if settings.stop:  # Only the recent tokens are decoded at first, which saves time.
            recent = tokens[-MAX_TOKENS_PER_CHARACTER * (len(settings.stop) + 1) :]
            return settings.stop in self._tokenizer.decode(recent) and settings.stop in self._written(tokens)
        characters_left = (settings.max_length or 0) - len(settings.starts_with)
        return len(tokens) > characters_left and len(self._written(tokens).rstrip("\ufffd")) > characters_left


def generate(
    sampler: Sampler, settings: SamplingSettings, mark: Marker = lambda sample: sample
) -> Job[Samples]:
    """Generate samples, and stream them as they grow or pass the filters. `mark` flags copies of the data."""
    model, tokenizer = sampler.model, sampler.tokenizer
    settings = settings if tokenizer.prompts else settings.for_continuing()
    require_possible(settings, tokenizer, mark)
    yield from _prompt_warnings(sampler, settings)
    seed = secrets.randbits(63) if settings.seed is None else settings.seed
    generator = torch.Generator().manual_seed(seed)
    wanted = settings.n or DEFAULT_COUNT["text" if tokenizer.boundary is None else "items"]
    largest_batch = max(1, BATCH_TOKENS // max(model.context, len(tokenizer) // 64))
    # A model trained on prompts and answers stores example prompts. Given none, it answers those in turn.
    uses_examples = tokenizer.prompts and not settings.prompt
    prompts = tokenizer.prompts[:EXAMPLE_PROMPTS] if uses_examples else [settings.prompt]
    if tokenizer.prompts and not any(prompts):
        raise UserError("This model answers a prompt, and an export holds no examples of one. Give a prompt.")
    turns = itertools.cycle(prompts)
    rejection, reported = RejectionSampler(settings, mark), time.monotonic()
    while len(rejection.kept) < wanted and not rejection.is_hopeless():
        # The more samples have been rejected, the larger the next batch is.
        size = math.ceil((wanted - len(rejection.kept) + rejection.rejected) / len(prompts))
        generation = GenerationBatch(sampler, settings, next(turns), min(size, largest_batch))
        for _ in range(generation.most_tokens):
            generation.grow(generator)
            if time.monotonic() - reported > REPORT_SECONDS:
                so_far = [] if settings.filters else generation.samples()
                growing = (replace(each, cut=False) for each in so_far)
                yield Samples((*rejection.kept, *growing), sampler.step, done=False)
                reported = time.monotonic()
            if not generation.growing:
                break
        for sample in generation.samples():
            if len(rejection.kept) < wanted:
                rejection.offer(sample)
    return Samples(tuple(rejection.kept), sampler.step, done=True, shortfall=rejection.shortfall(wanted))


def _prompt_warnings(sampler: Sampler, settings: SamplingSettings) -> Job[None]:
    context, tokenizer = sampler.model.context, sampler.tokenizer
    if tokenizer.prompts and not settings.prompt:
        return
    tokens = tokenizer.opening(settings.prompt, settings.starts_with)
    if tokenizer.unknown is not None and (unknown := tokens.count(tokenizer.unknown)):
        label = tokenizer.label(tokenizer.unknown)
        yield Notice(f"The prompt has {counted(unknown, 'word')} that the model sees only as {label}.")
    if not tokenizer.prompts and (length := len(tokenizer.encode(settings.starts_with))) > context:
        yield Notice(f"The prompt was cropped: the model sees only its last {context} of {length} tokens.")


def preview_samples(sampler: Sampler, items: int, tokens: int) -> Job[tuple[str, ...]]:
    """Sample `items` short items, or one running text of `tokens` tokens, with a fixed seed."""
    running = sampler.tokenizer.boundary is None
    if sampler.tokenizer.prompts:  # Prompts are answered one at a time, which is slow for a large model.
        parameters = sum(weight.numel() for weight in sampler.model.parameters())
        items = 2 if parameters > LARGE_MODEL_PARAMETERS else EXAMPLE_PROMPTS
    settings = SamplingSettings(n=1 if running else items, max_tokens=tokens if running else 24, seed=0)
    drawn = yield from within(math.inf, generate(sampler, settings), Working("sampling"))
    return tuple(sample.shown for sample in drawn.samples) if drawn else ()


def by_category(
    categories: Sequence[str], draw: Callable[[SamplingSettings], Job[Samples]], settings: SamplingSettings
) -> Job[Samples]:
    """Sample from each category. Each gets its own seed, or they would all give much the same items."""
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
