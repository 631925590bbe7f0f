"""The events that describe a model's internals: layers, activations, gradients and a traced forward pass."""

from typing import Literal

import numpy as np
from numpy.typing import NDArray

from engine.events import Event, Message

InsideView = Literal["embeddings", "activations", "gradients", "updates", "heatmaps"]
TokenProbabilities = tuple[tuple[str, float], ...]  # Each token's label and probability, the likeliest first.
Part = tuple[int, int | None]  # (block, head), counted from 0. A head of None means the whole block.


class Histogram(Message):
    edges: tuple[float, ...]
    counts: tuple[int, ...]
    mean: float
    deviation: float


class Heatmap(Message):
    title: str
    rows: tuple[str, ...]
    columns: tuple[str, ...]
    data: bytes  # Row-major float32, which is far quicker to pass around and compare than tuples.
    are_probabilities: bool = True

    @property
    def values(self) -> NDArray[np.float32]:
        return np.frombuffer(self.data, np.float32).reshape(len(self.rows), len(self.columns))


class LayerOutput(Message):
    name: str
    values: Histogram
    gradients: Histogram | None  # The gradients of the loss with respect to `values`.
    saturated: float | None = None  # The share of values in the flat tails of a tanh or a sigmoid.
    active: float | None = None  # The share of values above zero, for ReLU-like activations.
    dead: float | None = None  # The share of units that were saturated or inactive on every example.


class LayerHealth(Message):
    name: str
    gradient_rms: float
    update_ratio: float  # The update-to-weight ratio. It is inf if the weights are all zero.
    gradients: Histogram | None = None


class Inside(Event):
    """A snapshot of a model's internals. A field is empty if it was not asked for, or does not apply."""

    step: int
    view: InsideView | None = None  # None means every view.
    embeddings: tuple[tuple[str, float, float], ...] = ()  # label, x, y
    projected: bool = False  # Whether PCA reduced the embeddings to two dimensions.
    outputs: tuple[LayerOutput, ...] = ()
    layers: tuple[LayerHealth, ...] = ()
    heatmaps: tuple[Heatmap, ...] = ()
    shows_attention: bool = False  # Whether the heatmaps show attention over a text that the user chooses.


class Source(Message):
    file: str
    first_line: int
    lines: tuple[str, ...]
    line: int  # The number of the line that computes the `Stage` that this source code belongs to.


class Stage(Message):  # One intermediate result of a forward pass.
    name: str
    shape: tuple[int, ...]  # The shape for one example.
    about: str
    source: Source | None
    maps: tuple[Heatmap, ...] = ()  # The stage's values, cropped if large. Attention has one map per head.
    block: int | None = None  # The block that holds this stage, if the model has blocks.


class BlockGuess(Message):
    """The logit lens: what the model would predict if it ended after this block."""

    next: TokenProbabilities
    target_probability: float | None


class Traced(Event):  # One prediction, followed through the forward pass.
    step: int
    text: str
    tokens: tuple[str, ...]  # All the tokens of the text.
    place: int  # The number of tokens that precede the prediction.
    stages: tuple[Stage, ...]  # The last stage is the prediction.
    next: TokenProbabilities
    target: str | None  # The true next token, if it is known.
    loss: float | None
    after_blocks: tuple[BlockGuess, ...] = ()
    off: tuple[Part, ...] = ()  # The blocks and heads that are ablated.
    unaltered: TokenProbabilities = ()  # The probabilities of the tokens in `next` without the ablation.
    separator: str = ""  # Joining `tokens` with this gives readable text.


class Ablation(Event):
    """The run's main metric on a fixed validation sample, with and without some blocks or heads."""

    off: tuple[Part, ...]  # The blocks and heads that are ablated.
    loss: float  # Despite its name, this may be another metric, such as accuracy.
    unaltered_loss: float


class Box(Message):  # One layer in a `Diagram` of the model.
    name: str
    shape: tuple[int, ...]  # The output's shape for one example. It is empty if the model is too large.
    parameters: int  # The total over all repeats.
    about: str
    repeats: int = 1  # The number of identical layers that this box stands for.


class Diagram(Event):
    boxes: tuple[Box, ...]
    sequential: bool  # Whether the model predicts after every token, rather than only after the last.
