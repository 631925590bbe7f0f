"""A wrapper that makes a user's nn.Module a `LanguageModel`. It finds the output shape by a trial call."""

import inspect
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from engine.config.own import OwnSettings
from engine.errors import UserError
from engine.models.base import LanguageModel, LrSearch, Parts, View, ViewKind, evaluating
from engine.user_code.loading import load_class, traceback_name, user_errors

KINDS: dict[tuple[type[nn.Module], ...], ViewKind] = {
    (nn.Tanh, nn.RNNBase, nn.RNNCellBase): "tanh",
    (nn.ReLU, nn.LeakyReLU, nn.GELU, nn.SiLU, nn.ELU): "relu",
    (nn.Sigmoid,): "sigmoid",
}
MOST_VIEWS = 48  # The activations of at most this many layers are shown.
TRIED_ROWS = 3  # the batch size of the trial call


class OwnModel(LanguageModel):
    settings: OwnSettings

    def __init__(self, settings: OwnSettings, vocab_size: int) -> None:
        super().__init__(settings, vocab_size)
        self.vocab_size = vocab_size
        self.net = construct(settings, vocab_size)
        if not list(self.net.parameters()):
            raise UserError(
                f"{settings.title} has no parameters. Keep its layers as attributes of self, and a list of "
                "them in an nn.ModuleList."
            )
        tokens = torch.zeros(TRIED_ROWS, self.context, dtype=torch.int64)
        with evaluating(self):
            self.sequential = self._call(tokens).dim() == 3  # whether the logits are (B, T, V), not (B, V)
            self._takes_any_length = self.sequential and self._accepts_shorter_input(tokens)

    def forward(self, tokens: Tensor) -> Tensor:
        if not self.sequential or self._takes_any_length:
            return self._call(tokens)
        length = tokens.shape[1]  # Padding on the right changes nothing in a causal model.
        return self._call(F.pad(tokens, (0, self.context - length)))[:, :length]

    def next_logits(self, tokens: Tensor, padding: int, cache: object = None) -> Tensor:
        if self.sequential:
            return self(tokens[:, -self.context :])[:, -1]
        return super().next_logits(tokens, padding)

    @property
    def as_written(self) -> nn.Module:
        return self.net

    def file_names(self) -> dict[str, str]:
        return {traceback_name(self.settings): self.settings.file_name}

    @property
    def has_own_loss(self) -> bool:
        # A layer that is kept as self.loss, such as nn.CrossEntropyLoss, counts too.
        return callable(getattr(self.net, "loss", None))

    def loss(self, logits: Tensor, targets: Tensor) -> Tensor | None:
        if not self.has_own_loss:
            return None
        real, own_loss = targets >= 0, getattr(self.net, "loss")  # noqa: B009 (torch types it as a tensor)
        with self._running_on(logits, "loss(logits, targets) is given the shapes (N, V) and (N,)."):
            loss = own_loss(logits[real], targets[real])
        if not isinstance(loss, Tensor) or loss.numel() != 1:
            raise UserError(
                f"{self.settings.title}: loss returned {_described(loss)}. It must be one number."
            )
        return loss.reshape(())

    def lr_search(self) -> LrSearch | None:
        if self.settings.exercise != "lr_finder":  # In that exercise, the learner writes the finder's rules.
            return None

        def call(name: str, *arguments: object) -> Any:
            with user_errors(self.settings):
                return torch.as_tensor(getattr(self.net, name)(*arguments), dtype=torch.float64).tolist()

        return LrSearch(partial(call, "rates"), partial(call, "pick"))

    def parts(self) -> Parts:
        layers = list(self.net.modules())
        tables = [layer for layer in layers if isinstance(layer, nn.Embedding)]
        embedding = next((each for each in tables if each.num_embeddings == self.vocab_size), None)
        position = next((t for t in tables if t.num_embeddings == self.context and t is not embedding), None)
        linears = [layer for layer in layers if isinstance(layer, nn.Linear)]
        outputs = [layer for layer in linears if layer.out_features == self.vocab_size]
        ends = {weight for layer in (*tables, *outputs[-1:]) for weight in layer.parameters()}
        return Parts(embedding, position, body=_layers_without(self.net, ends), outputs=outputs[-1:])

    def views(self) -> list[View]:
        """Show the activation layers. If the model has none, show its inner linear and convolution layers."""
        layers = [(f"{name} ({type(layer).__name__})", layer) for name, layer in self.net.named_modules()]
        views = [
            View(name, [layer], kind)
            for name, layer in layers
            for classes, kind in KINDS.items()
            if isinstance(layer, classes)
        ]
        linear = (nn.Linear, nn.Conv1d)
        inner = [View(name, [layer], "values") for name, layer in layers if isinstance(layer, linear)]
        attention = [layer for _, layer in layers if isinstance(layer, nn.Softmax)]
        return [*(views or inner[:-1])[:MOST_VIEWS], View("attention", attention, "attention")]

    def extra_floats(self, length: int) -> int:
        """Estimate activations from the weights' row counts. A sequence model is assumed to use attention."""
        rows = sum(len(weight) for weight in self.parameters() if weight.dim() > 1)
        return 2 * rows + 4 * length if self.sequential else rows * self.context

    def _call(self, tokens: Tensor) -> Tensor:
        (B, T), V = tokens.shape, self.vocab_size
        with self._running_on(tokens, f"forward was given tokens of shape (B, T) = ({B}, {T})."):
            logits = self.net(tokens.contiguous())
        is_float = isinstance(logits, Tensor) and logits.is_floating_point()
        if not is_float or logits.shape not in ((B, V), (B, T, V)):
            raise UserError(
                f"{self.settings.title} has the wrong output shape. Given tokens of (B, T) = ({B}, {T}), it "
                f"returned {_described(logits)}. It must return logits of (B, V) = ({B}, {V}), or of "
                f"(B, T, V) = ({B}, {T}, {V}). {_shape_hint(logits, B, T, V)}".strip()
            )
        return logits

    @contextmanager
    def _running_on(self, given: Tensor, doing: str) -> Iterator[None]:
        """Make new tensors on the input's device, so that a bare torch.ones(T, T) also works on a GPU."""
        with user_errors(self.settings, doing), nullcontext() if given.is_cpu else given.device:
            yield

    def _accepts_shorter_input(self, tokens: Tensor) -> bool:
        """A model may need all block_size tokens, if it has a weight per position or a wide kernel."""
        with suppress(UserError):
            shorter = [tokens[:, :length] for length in {1, 2, max(1, self.context - 1)}]
            return all(self._call(each).dim() == 3 for each in shorter)
        return False


def construct(settings: OwnSettings, vocab_size: int) -> nn.Module:
    model_class = load_class(settings)
    arguments = {"vocab_size": vocab_size, "block_size": settings.block_size, **settings.arguments()}
    call = ", ".join(f"{name}={value!r}" for name, value in arguments.items())
    try:
        inspect.signature(model_class.__init__).bind(None, **arguments)
    except TypeError as error:
        raise UserError(
            f"{settings.title} cannot be built as {settings.class_name}({call}): {error}. Write it as "
            "__init__(self, vocab_size, block_size, ...), with a default for each further argument."
        ) from None
    with user_errors(settings, f"It was built as {settings.class_name}({call})."):
        return model_class(**arguments)


def _layers_without(module: nn.Module, weights: set[nn.Parameter]) -> list[nn.Module]:
    """Return the largest submodules that contain none of these weights."""
    if weights.isdisjoint(module.parameters()):
        return [module]
    return [layer for child in module.children() for layer in _layers_without(child, weights)]


def _described(value: object) -> str:
    if not isinstance(value, Tensor):
        return "None" if value is None else f"a {type(value).__name__}"
    return f"{tuple(value.shape)}" + ("" if value.is_floating_point() else f" of {value.dtype}")


def _shape_hint(logits: object, B: int, T: int, V: int) -> str:
    if not isinstance(logits, Tensor):
        return "Return the logits alone. For a loss of your own, add a method loss(self, logits, targets)."
    hints: dict[tuple[int, ...], str] = {
        (B, V, T): "A convolution has the positions last: transpose(1, 2) puts them back.",
        (T, B, V): "The batch comes first: torch's recurrent and attention layers need batch_first=True.",
        (B * T, V): "Leave B and T apart. The loss flattens them.",
        (V,): "A bare squeeze() also removes a batch of one. Name the dimension, as in squeeze(1).",
        (T, V): "A bare squeeze() also removes a batch of one. Name the dimension, as in squeeze(1).",
        (B, 1, V): "Return every position, not only the last. For a window model, drop the 1.",
    }
    if logits.shape in hints:
        return hints[tuple(logits.shape)]
    if logits.dim() == 3 and (logits.shape[0], logits.shape[2]) == (B, V):
        return "It needs one prediction for each token. A convolution keeps T if it is padded on the left."
    return "The last layer needs vocab_size outputs." if logits.shape[-1:] != (V,) else ""
