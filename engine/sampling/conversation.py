"""Generating a model's next turn in a conversation."""

from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace
from itertools import cycle

from engine.data.dialogue import Turn
from engine.data.tokens.answering import AnsweringTokenizer
from engine.data.tokens.chat import ChatTokenizer, can_chat
from engine.errors import UserError
from engine.events import Answered, Conversation, Notice, Sample, Samples
from engine.job import Job
from engine.sampling.generate import Sampler, generate
from engine.sampling.settings import SamplingSettings


def chat_model(sampler: Sampler, name: str, advice: str = "") -> Sampler:
    """Return a sampler that answers prompts. It needs a chat template, or training on prompt-answer pairs."""
    if sampler.tokenizer.prompts:  # Only a model that was trained to answer has example prompts.
        return sampler
    if sampler.tokenizer.plain is sampler.tokenizer and can_chat(sampler.tokenizer):
        return replace(sampler, tokenizer=ChatTokenizer(sampler.tokenizer, ["Hello!"]))
    raise UserError(
        f"{name} cannot hold a conversation: it has no chat template, and was not trained on pairs. "
        + (advice or "To have it continue a text, use sample.")
    )


def answers(
    samplers: Sequence[Sampler], conversation: Conversation, settings: SamplingSettings
) -> Job[Answered]:
    """Generate each model's answer in turn, and stream the answers as they grow."""
    done: list[Sample] = []
    for sampler in samplers:
        with closing(_answer(sampler, conversation, settings)) as job:
            for event in job:
                if not isinstance(event, Samples):
                    yield event
                elif event.done:
                    done += map(_trimmed, event.samples)
                else:
                    yield Answered(conversation, (*done, *map(_trimmed, event.samples)), done=False)
    return Answered(conversation, tuple(done), done=True)


def _answer(sampler: Sampler, conversation: Conversation, settings: SamplingSettings) -> Job[None]:
    tokenizer, system = sampler.tokenizer, conversation.system
    *texts, prompt = conversation.turns
    assert isinstance(tokenizer, AnsweringTokenizer)
    if system and tokenizer.categories:
        raise UserError("This model is asked for a category, so it takes no system message.")
    earlier = [Turn(role, text) for role, text in zip(cycle(("user", "assistant")), texts, strict=False)]
    context = sampler.model.context
    prompt_limit = context - min(settings.max_tokens, context // 4)  # The rest is left for the answer.
    kept = earlier if tokenizer.remembers else []
    while kept and len(tokenizer.after(kept, system).opening(prompt)) > prompt_limit:
        kept = kept[2:]  # Drop the oldest question and its answer.
    if tokenizer.remembers and (dropped := len(earlier) - len(kept)):
        yield Notice(f"The context is full, so the model no longer sees the first {dropped} messages.")
    continuing = replace(sampler, tokenizer=tokenizer.after(kept, system))
    yield (yield from generate(continuing, settings.model_copy(update={"prompt": prompt, "n": 1})))


def _trimmed(answer: Sample) -> Sample:
    """Strip the answer, since some chat templates leave the model to write the space before it."""
    return replace(answer, text=answer.text.strip())
