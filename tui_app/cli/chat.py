"""The chat command, which holds a conversation on standard input and output."""

import os
import signal
import sys
from collections.abc import Iterator
from contextlib import closing, redirect_stdout, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, NoReturn

import typer

from engine.errors import UserError
from engine.sampling import CHAT_TEMPERATURE
from tui_app.cli.options import CheckpointChoice, Device, Json, loaded_run, watch, with_sampling_options
from tui_app.cli.output import print_json, to_stderr, to_stdout
from tui_app.leaving import STOPPED, on_stop_signals
from tui_app.text import unescaped

if TYPE_CHECKING:
    from engine.events import Answered, Sample
    from engine.job import Job
    from engine.runs.choice import Choice
    from engine.sampling.generate import Sampler
    from engine.sampling.settings import SamplingSettings

GREETING = "Type a message. /new forgets the conversation, Ctrl+C cuts an answer short, and /quit ends."
SPEAKERS = ("tuned", "base")  # With --base, the model from before fine-tuning answers too.
OPTIONS = ("temperature", "top_p", "max_tokens", "repetition_penalty", "seed")


@with_sampling_options(OPTIONS, temperature=CHAT_TEMPERATURE)
def chat(
    run: Annotated[Path, typer.Argument(help="A run folder, an export, or hf:OWNER/MODEL.")],
    settings: "SamplingSettings",
    base: Annotated[bool, typer.Option("--base", help="Also show the base model's answer.")] = False,
    system: Annotated[str, typer.Option(help="A system message, in place of the model's own.")] = "",
    checkpoint: CheckpointChoice = "auto",
    device: Device = "auto",
    json: Json = False,
) -> None:
    """Talk with a model. Each line of input is one message.

    \b
    Example: nplm-tui chat runs/chat-lora-1 --base
    """
    from engine.events import Conversation

    samplers = _chat_models(run, checkpoint, device, base)
    from engine.sampling.conversation import answers

    turns: tuple[str, ...] = ()
    record: list[dict[str, Any]] = []
    for message in _messages():
        if message == "/new":
            turns = ()
            continue
        asked = Conversation((*turns, unescaped(message)), unescaped(system))
        try:
            said = _streamed(answers(samplers, asked, settings), labelled=base, quietly=json)
        except UserError as error:
            if not sys.stdin.isatty():
                raise
            to_stderr(str(error))  # The conversation continues.
            continue
        turns = (*asked.turns, said[0].text) if said else turns
        texts = dict(zip(("answer", "base"), (each.text for each in said), strict=False))
        record.append({"user": asked.turns[-1], **texts, "cut": any(each.cut for each in said[:1])})
    if json:
        print_json({"step": samplers[0].step, "turns": record})


def _chat_models(run: Path, checkpoint: "Choice", device: str, with_base: bool) -> list["Sampler"]:
    from engine.pretrained import is_hub_model

    if is_hub_model(source := run.as_posix()) and with_base:
        raise UserError(f"--base is for a run that was tuned. {source} is a base itself.")
    loaded = None if is_hub_model(source) else loaded_run(run, checkpoint, device)
    from engine.experiment.loaded import base_chat_model, untuned_chat_model
    from engine.sampling.conversation import chat_model

    if loaded is None:
        return [watch(untuned_chat_model(source, device))]
    return [
        chat_model(loaded.sampler, source),
        *([watch(base_chat_model(loaded, device))] if with_base else []),
    ]


def _messages() -> Iterator[str]:

    if is_typed := sys.stdin.isatty():
        to_stderr(GREETING)
    while True:
        try:
            line = _typed_line() if is_typed else sys.stdin.buffer.readline().decode("utf-8-sig")
        except UnicodeDecodeError:
            raise UserError("Standard input is not UTF-8 text.") from None
        if not line or line.strip() == "/quit":
            return
        if line.strip() == "/help":
            to_stderr(GREETING)
        elif line.strip():
            yield line.strip()


def _typed_line() -> str:
    """Read a line from the terminal, with its line break. Return "" at the end of input.

    The terminal's own line editing cuts a line at 1,024 bytes on macOS, and at 4,096 on Linux. `input` uses
    readline instead, but only if standard output is a terminal, so output goes to standard error meanwhile.
    """
    stdout = os.dup(1)
    os.dup2(2, 1)
    try:
        with suppress(ImportError):  # Windows has no readline.
            import readline  # noqa: F401
        with redirect_stdout(sys.__stdout__), on_stop_signals(_leave):
            return input("> ") + "\n"
    except EOFError:
        return ""
    finally:
        os.dup2(stdout, 1)
        os.close(stdout)


def _leave(signal_number: int) -> NoReturn:
    """Exit by raising an exception, so that readline restores the terminal's settings."""
    raise typer.Exit(STOPPED + signal_number)


def _streamed(job: "Job[Answered]", labelled: bool, quietly: bool) -> tuple["Sample", ...]:
    """Print the answers as they grow, and return them. At a terminal, Ctrl+C only cuts them short."""
    from engine.events import Answered, Notice
    from engine.job import with_result

    printed = ""
    signals: list[int] = []
    said: tuple[Sample, ...] = ()
    with on_stop_signals(signals.append), closing(with_result(job)) as events:
        for event in events:
            if isinstance(event, Notice):
                to_stderr(event.text)
            if isinstance(event, Answered):
                said = event.answers
                text = "\n".join(
                    f"{speaker}: {answer.text}" if labelled else answer.text
                    for speaker, answer in zip(SPEAKERS, said, strict=False)
                )
                text = text if event.done else text.rstrip("\ufffd")  # Hold back an incomplete character.
                if not quietly:
                    to_stdout(text[len(printed) :], end="")
                printed = text
            if signals:
                break
    if not quietly:
        to_stdout("")
    for whose, each in zip(("The", "The base's"), said, strict=False):
        if each.cut:
            to_stderr(f"{whose} answer was cut, at --max-tokens or at the end of the context.")
    if signals and not (signals[0] == signal.SIGINT and sys.stdin.isatty()):
        raise typer.Exit(STOPPED + signals[0])
    return said
