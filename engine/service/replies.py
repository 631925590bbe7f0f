"""The replies that the engine thread sends, besides the events of its jobs."""

from pathlib import Path

from engine.config.own import OwnSettings
from engine.events import Event, Message


class Reply(Message):
    """An event from the engine thread, with the id of the command that it answers."""

    id: int  # Training events have the id of the last command that steered training, such as a start.
    event: Event


class Done(Event):
    """The last reply to a command that was not cancelled."""


class Failed(Event):
    message: str
    settings: tuple[str, ...] = ()  # the settings that the message names, such as train.lr
    untrusted: OwnSettings | None = None  # the model whose code the user has not agreed to run, if any


class RunState(Event):
    """Says which run is open and whether it is training. Its steps and scores are read from its folder."""

    run_dir: Path | None = None
    is_training: bool = False
    is_writer: bool = False  # Whether this process holds the run's lock.
    vocab_size: int = 0  # This is known only while `is_writer` is true.
