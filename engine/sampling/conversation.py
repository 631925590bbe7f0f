"""A model's next turn in a conversation."""

from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace

from engine.data.pairs import JOINT
from engine.data.tokens.chat import ChatTokenizer, can_chat
from engine.errors import UserError
from engine.events import Answered, Conversation, Notice, Sample, Samples
from engine.job import Job
from engine.sampling.generate import Sampler, generate
from engine.sampling.settings import SamplingSettings


def talker(sampler: Sampler, name: str) -> Sampler:
    """One that answers: through its chat template, or else as the model of pairs that it is."""
    if sampler.tokenizer.prompts:
        return sampler
    if sampler.tokenizer.plain is sampler.tokenizer and can_chat(sampler.tokenizer):
        return replace(sampler, tokenizer=ChatTokenizer(sampler.tokenizer, ["Hello!"]))
    raise UserError(
        f"{name} cannot hold a conversation: it has no chat template, and was not trained on pairs. "
        "To have it continue a text, use sample."
    )


def answers(
    samplers: Sequence[Sampler], conversation: Conversation, settings: SamplingSettings
) -> Job[Answered]:
    """Each model's, one after the other, streamed as they grow."""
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
    """A model of plain pairs knows single questions only."""
    turns, system = conversation.turns, [conversation.system] * bool(conversation.system)
    turns = tuple(turn.replace(JOINT, "") for turn in turns)
    if not isinstance(sampler.tokenizer, ChatTokenizer):
        if system:
            raise UserError("Only a model with a chat template takes a system message.")
        turns = turns[-1:]
    context = sampler.model.context
    room = context - min(settings.max_tokens, context // 4)
    kept = turns
    while len(kept) > 1 and len(sampler.tokenizer.opening(JOINT.join([*system, *kept]))) > room:
        kept = kept[2:]
    if len(kept) < len(turns):
        yield Notice(
            f"The context is full, so the model no longer sees the first {len(turns) - len(kept)} messages."
        )
    asked = settings.model_copy(update={"prompt": JOINT.join([*system, *kept]), "n": 1})
    yield (yield from generate(sampler, asked))


def _trimmed(answer: Sample) -> Sample:
    """Some templates leave it to the model to write the space before its answer."""
    return replace(answer, text=answer.text.strip())
