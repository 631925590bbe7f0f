"""The events that show a model's insides: its layers, one prediction's stages, and their numbers."""

from typing import Literal

import numpy as np
from numpy.typing import NDArray

from engine.events import Event, Message

InsideView = Literal["embeddings", "activations", "gradients", "updates", "heatmaps"]
Chances = tuple[tuple[str, float], ...]  # label and probability, likeliest first
Part = tuple[int, int | None]  # a block and one of its heads, from 0; or, with None, the whole block


class Histogram(Message):
    edges: tuple[float, ...]
    counts: tuple[int, ...]
    mean: float
    deviation: float


class Heatmap(Message):
    title: str
    rows: tuple[str, ...]
    columns: tuple[str, ...]
    data: bytes  # float32, row by row: far quicker to hand over and to compare than tuples
    are_probabilities: bool = True

    @property
    def values(self) -> NDArray[np.float32]:
        return np.frombuffer(self.data, np.float32).reshape(len(self.rows), len(self.columns))


class LayerOutput(Message):
    name: str
    values: Histogram
    gradients: Histogram | None  # of the loss, with respect to those values
    saturated: float | None = None  # the share of values in the flat tails of a tanh or a sigmoid
    active: float | None = None  # the share above zero, for a ReLU and its kin
    dead: float | None = None  # the share of units that were saturated, or inactive, for every example


class LayerHealth(Message):
    name: str
    gradient_rms: float
    update_ratio: float  # the size of an update, over the size of the weights; inf if those are all zero
    gradients: Histogram | None = None


class Inside(Event):
    """A look inside the model. A part that was not asked for, or that the model lacks, is empty."""

    step: int
    view: InsideView | None = None  # None: all of them
    embeddings: tuple[tuple[str, float, float], ...] = ()  # label, x, y
    projected: bool = False  # by PCA
    outputs: tuple[LayerOutput, ...] = ()
    layers: tuple[LayerHealth, ...] = ()
    heatmaps: tuple[Heatmap, ...] = ()
    shows_attention: bool = False  # in the heatmaps, for a text that can be chosen


class Source(Message):
    file: str
    first_line: int
    lines: tuple[str, ...]
    line: int  # the one that does the work


class Stage(Message):
    name: str
    shape: tuple[int, ...]  # for one example
    about: str
    source: Source | None
    maps: tuple[Heatmap, ...] = ()  # its numbers, or a corner of them; one for each head, if it has heads
    block: int | None = None  # that it is in, for a model with a stack of them


class BlockGuess(Message):
    """What the model would predict if it ended after this block."""

    next: Chances
    target_probability: float | None


class Traced(Event):
    step: int
    text: str
    tokens: tuple[str, ...]  # of the whole text
    place: int  # how many of them the prediction comes after
    stages: tuple[Stage, ...]  # the last is the prediction
    next: Chances
    target: str | None  # the true next token, if that is known
    loss: float | None
    after_blocks: tuple[BlockGuess, ...] = ()
    off: tuple[Part, ...] = ()
    unaltered: Chances = ()  # what `next`'s tokens get with nothing switched off
    separator: str = ""  # between `tokens`, for them to read as text


class SwitchedOff(Event):
    """Validation loss, on the same fixed sample, with and without some parts."""

    off: tuple[Part, ...]
    loss: float
    unaltered_loss: float


class Box(Message):
    name: str
    shape: tuple[int, ...]  # of its output for one example; empty for a model too large to try
    parameters: int  # of all its repeats
    about: str
    repeats: int = 1


class Diagram(Event):
    boxes: tuple[Box, ...]
    sequential: bool
