"""Exports a model for onnxruntime, which needs no torch. Every model family gets the same interface."""

import importlib.util
import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from engine.data.dialogue import JOINT
from engine.data.tokens.base import Tokenizer
from engine.errors import UserError
from engine.models.base import LanguageModel, evaluating
from engine.models.counts import Counts
from engine.models.mixture import Mixture
from engine.runs.checkpoint import Checkpoint
from engine.sampling.predict import kept_on_overflow

OPSET = 18  # This is the oldest opset that torch's exporter writes.


class NextToken(nn.Module):
    """Maps any number of tokens to the logits of the next one: (T,) -> (V,).

    The inner model always gets one full context, so it is exported at a fixed size and its loops unroll.
    """

    def __init__(self, model: LanguageModel, padding: int) -> None:
        super().__init__()
        self.model, self.padding = model, padding
        self.network = model.network if isinstance(model, Mixture) else model

    def forward(self, tokens: Tensor) -> Tensor:
        context, kept = self.model.context, kept_on_overflow(self.model)
        length = torch.ones_like(tokens).sum()  # The exporter would turn len(tokens) into a constant.
        # As in sampling, the window grows to `context` tokens, shrinks to the last `kept`, and grows again.
        seen = torch.where(length <= context, length, kept + (length - context - 1) % (context - kept + 1))
        # A sequence model is causal, so it is padded on the right. The others expect padding on the left.
        places = torch.arange(context) + length - (seen if self.model.sequential else context)
        is_real = (places >= 0) & (places < length)
        window = torch.where(is_real, tokens[places * is_real], self.padding)
        logits: Tensor = self.network(window[None])[0]
        logits = logits.index_select(0, seen[None] - 1)[0] if self.model.sequential else logits
        if not isinstance(self.model, Mixture):
            return logits
        last = torch.arange(-self.model.counts.context, 0) + length
        recent = torch.where(last >= length - seen, tokens[last * (last >= 0)], self.padding)
        return self.model.blended(logits[None], recent[None])[0]


class ScannedCounts(Counts):
    """A count table that scans all of its keys for a single context, because ONNX has no binary search."""

    def after(self, contexts: Tensor) -> Tensor:
        tokens = self.keys - self.key_of(contexts) * self.base
        follows = (tokens >= 0) & (tokens < self.vocab_size)
        counts = torch.zeros(self.vocab_size).scatter_add(
            0, tokens * follows, (self.counts * follows).float()
        )
        return counts[None]


@contextmanager
def _using_scanned_counts(model: nn.Module) -> Iterator[None]:
    tables = [layer for layer in model.modules() if isinstance(layer, Counts)]
    for table in tables:
        table.__class__ = ScannedCounts
    try:
        yield
    finally:
        for table in tables:
            table.__class__ = Counts


def require_onnx(checkpoint: Checkpoint) -> None:
    if checkpoint.weights_under("head."):
        raise UserError("ONNX is for models that write text. To export this one's head, leave out --format.")
    if importlib.util.find_spec("onnxscript") is None:
        raise UserError("--format onnx needs the exporter's library beside nplm-tui: pip install onnxscript")


def write_onnx(model: LanguageModel, tokenizer: Tokenizer, path: Path) -> None:
    from onnxscript.ir.passes.common import ClearMetadataAndDocStringPass

    wrapped = NextToken(model.cpu(), tokenizer.start)
    try:
        with evaluating(wrapped), _using_scanned_counts(wrapped), _quiet():
            program = torch.onnx.export(
                wrapped,
                (torch.full([2], tokenizer.start),),
                input_names=["tokens"],
                output_names=["logits"],
                dynamic_shapes=[{0: torch.export.Dim.DYNAMIC}],
                opset_version=OPSET,
                verbose=False,
            )
    except torch.onnx.OnnxExporterError as error:
        cause = str(error.__cause__ or error).strip().partition("\n")[0]
        raise UserError(f"torch cannot write this model as ONNX: {cause}") from None
    assert program is not None
    ClearMetadataAndDocStringPass()(program.model)  # The metadata includes this computer's paths.
    program.save(path)


def vocabulary(tokenizer: Tokenizer) -> dict[str, Any]:
    """Return the contents of vocabulary.json. Special tokens are given an empty text."""
    silent = {tokenizer.boundary, *tokenizer.added.values()}
    tokens = ["" if token in silent else tokenizer.label(token) for token in range(len(tokenizer))]
    known = {"tokens": tokens, "start": tokenizer.start, "end": tokenizer.boundary}
    if tokenizer.categories:
        return known | {"categories": dict(tokenizer.added)}
    if tokenizer.added:
        return known | {"answer": tokenizer.added[JOINT]}  # This token separates a prompt from its answer.
    return known


@contextmanager
def _quiet() -> Iterator[None]:
    """Silence the exporter's warnings, which are about torch's internals."""
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.disable(logging.NOTSET)
