"""What the engine thread says for itself, beside the events of its jobs."""

from pathlib import Path

from engine.config.own import OwnSettings
from engine.events import Event, Message


class Reply(Message):
    """From the engine thread, with the id of the command that it answers."""

    id: int  # training belongs to the last command that steered the run
    event: Event


class Done(Event):
    """The last reply to a command that was not cancelled."""


class Failed(Event):
    message: str
    settings: tuple[str, ...] = ()  # the keys that the message names
    untrusted: OwnSettings | None = None  # the model, if it failed for want of consent to run its code


class RunState(Event):
    """Which run is open, and what is being done with it. Its steps and scores are in its folder."""

    run_dir: Path | None = None
    is_training: bool = False
    is_writer: bool = False  # this process holds its lock
    vocab_size: int = 0  # known while it does
