"""Checks for the bugs that learners often write. Most raise no error, and some give an excellent loss."""

import re
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from engine.errors import UserError
from engine.models.base import evaluating
from engine.text import first_few
from engine.user_code.adapter import OwnModel
from engine.user_code.loading import user_errors

TOKENS = 512  # The test batch has about this many tokens, and at least three rows.
CUT_POINTS = 8  # Causality is tested at about this many early positions, and as many spread over the rest.
ROUNDING = 2e-5  # A difference below this fraction of the largest logit is rounding error.
UNREGISTERED_ADVICE = (
    "torch cannot see, so it would be neither trained nor saved. Keep layers in an nn.ModuleList, and wrap a "
    "tensor in nn.Parameter."
)

Check = Callable[[OwnModel, Tensor], str | None]  # A check returns what is wrong, or None.


def check_model(model: OwnModel) -> None:
    """Raise an error at the first bug found. The checks overwrite weights, so pass a throwaway model."""
    rows = min(32, max(3, TOKENS // model.context))
    tokens = torch.randint(model.vocab_size, (rows, model.context))
    _require(model, tokens, _complex_weights, _unregistered_layers, _invalid_logits)
    for weight in model.parameters():  # Perturb constant weights, since a layer of zeros would hide bugs.
        if weight.requires_grad and weight.min() == weight.max():
            spread = weight.shape[-1] ** -0.5 if weight.dim() else 0.5
            weight.detach().add_(torch.randn_like(weight), alpha=spread)
    _require(model, tokens, _random_in_evaluation, _examples_mix, _without_gradient)
    _require(model, tokens, _lost_when_saved, _looks_ahead, _never_negative)


def _require(model: OwnModel, tokens: Tensor, *checks: Check) -> None:
    for check in checks:
        if problem := check(model, tokens):
            raise UserError(
                f"{model.settings.title} {problem}\nTo train it all the same, set model.checks = false."
            )


def _logits(model: OwnModel, tokens: Tensor) -> Tensor:
    with evaluating(model):
        return model(tokens).float()


def _training_logits(model: OwnModel, tokens: Tensor) -> Tensor:
    """Return the logits in training mode, with the same dropout mask on every call."""
    with torch.no_grad(), torch.random.fork_rng(devices=[]):
        return model.train()(tokens).float()


def _differ(before: Tensor, after: Tensor) -> bool:
    """Return whether two sets of logits differ by more than rounding. -inf is a valid logit."""
    before, after = before.nan_to_num(neginf=0), after.nan_to_num(neginf=0)
    return bool((before - after).abs().max() > ROUNDING * before.abs().max())


def _other_tokens(model: OwnModel, tokens: Tensor) -> Tensor:
    return (tokens + torch.randint_like(tokens, 1, max(2, model.vocab_size))) % model.vocab_size


def _complex_weights(model: OwnModel, tokens: Tensor) -> str | None:
    for name, weight in model.net.named_parameters():
        if weight.requires_grad and weight.is_complex():
            return (
                f"has a complex parameter, {name}, which only train.optimizer = sgd can train. Store "
                "torch.view_as_real of it, and call torch.view_as_complex in forward."
            )
    return None


def _unregistered_layers(model: OwnModel, tokens: Tensor) -> str | None:
    """Find weights that torch misses, as it looks only in attributes and in containers like nn.ModuleList."""
    known = set(model.parameters())
    for owner in model.net.modules():
        for name, value in vars(owner).items():
            if any(weight.requires_grad and weight.is_leaf for weight in _tensors_in(value) - known):
                return f"has a weight in self.{name} that {UNREGISTERED_ADVICE}"
    return None


def _tensors_in(value: object) -> set[Tensor]:
    if isinstance(value, dict):
        value = list(value.values())
    found: set[Tensor] = set()
    for item in value if isinstance(value, list | tuple) else [value]:
        if isinstance(item, nn.Module):
            found.update(item.parameters())
        elif isinstance(item, Tensor):
            found.add(item)
    return found


def _invalid_logits(model: OwnModel, tokens: Tensor) -> str | None:
    logits = _logits(model, tokens)
    _logits(model, tokens[:1])  # Sampling uses a batch of one, which exposes a careless squeeze().
    if logits.isnan().any():
        return "gives NaN before any training. Suspect a log or a division of 0, or a row that is all masked."
    if logits.min() >= 0 and (logits.sum(-1) - 1).abs().max() < 1e-4:
        return "returns probabilities. Return the logits, without the softmax: the loss applies its own."
    return None


def _random_in_evaluation(model: OwnModel, tokens: Tensor) -> str | None:
    if _differ(_logits(model, tokens), _logits(model, tokens)):
        return (
            "gives different logits for the same tokens in evaluation, so no score would repeat. Suspect "
            "dropout without training=self.training, a layer made in forward, or a state kept between calls."
        )
    return None


def _examples_mix(model: OwnModel, tokens: Tensor) -> str | None:
    before = _logits(model, tokens)
    for row in (0, -1):
        changed = _other_tokens(model, tokens)
        changed[row] = tokens[row]
        if _differ(before[row], _logits(model, changed)[row]):
            return (
                "lets one example affect another in evaluation: a row's logits changed when only the other "
                "rows of the batch did. Suspect a mean or softmax over dimension 0, a view in place of a "
                "transpose, a missing batch_first=True, or batch norm without running statistics."
            )
    return None


def _looks_ahead(model: OwnModel, tokens: Tensor) -> str | None:
    """Check that no logit depends on a later token. A model with (B, V) logits never sees its target."""
    if not model.sequential:
        return None
    tokens, length = tokens[:3], model.context
    buffers = [buffer.clone() for buffer in model.buffers()]
    _training_logits(model, tokens)
    # In training, batch norm's statistics come from all positions. That small leak is customary.
    has_statistics = not all(map(torch.equal, buffers, model.buffers()))
    modes = [_logits] if has_statistics else [_logits, _training_logits]
    places = {*range(1, CUT_POINTS), *range(length - 1, 0, -max(1, length // CUT_POINTS))}
    for place in sorted(place for place in places if place < length):
        changed = torch.cat([tokens[:, :place], _other_tokens(model, tokens[:, place:])], 1)
        if any(_differ(read(model, tokens)[:, :place], read(model, changed)[:, :place]) for read in modes):
            return (
                f"looks ahead: its logits before position {place} changed when only the tokens from {place} "
                "on did. It would read its own targets, so its loss would be excellent and its samples "
                "nonsense. Suspect padding on the right as well as the left, attention without a causal "
                "mask, a bidirectional layer, or a mean or norm over all positions."
            )
    return None


def training_pass(model: OwnModel, tokens: Tensor, precision: AbstractContextManager[Any]) -> Tensor:
    model.train().zero_grad()
    with precision:
        logits = model(tokens).flatten(0, -2).float()
        targets = torch.randint(model.vocab_size, logits.shape[:1]).to(tokens.device)
        loss = model.loss(logits, targets)
        loss = F.cross_entropy(logits, targets) if loss is None else loss
    if loss.requires_grad:
        hint = "That is in the backward pass. Suspect an in-place change, such as +=."
        with user_errors(model.settings, hint):
            torch.autograd.backward(loss)
    return loss


def _without_gradient(model: OwnModel, tokens: Tensor) -> str | None:
    trained = {name: weight for name, weight in model.net.named_parameters() if weight.requires_grad}
    reached_by_batch = []
    # Several passes also expose a graph that is kept from one step to the next.
    for batch in (tokens, _other_tokens(model, tokens), tokens[:1].repeat(len(tokens), 1)):
        loss = training_pass(model, batch, nullcontext())
        if _uses_unregistered_weight(loss, set(model.parameters())):
            return f"uses a weight that {UNREGISTERED_ADVICE} Its class must subclass nn.Module."
        with_gradient = frozenset(name for name, weight in trained.items() if weight.grad is not None)
        reached_by_batch.append(with_gradient)
    reached = frozenset.union(*reached_by_batch)
    unreached = [name for name in trained if name not in reached]
    if len(set(reached_by_batch)) > 1:
        # The data decides which layers run, as in a mixture of experts. Other tokens may reach the rest.
        working = set(map(_without_numbers, reached))
        unreached = [name for name in unreached if _without_numbers(name) not in working]
    if unreached:
        names = first_few(unreached, 4)
        return (
            f"has parameters that get no gradient, and would never learn: {names}. Suspect a layer that "
            "forward does not use, or .detach(), .data, argmax or no_grad on the way to the logits."
        )
    return None if trained else "has only frozen parameters, so there is nothing to train."


def _without_numbers(name: str) -> str:
    """Drop the indices from a name, so that experts.3.weight and experts.17.weight compare equal."""
    return re.sub(r"\d+", "", name)


def _uses_unregistered_weight(loss: Tensor, parameters: set[nn.Parameter]) -> bool:
    """Search the autograd graph for a leaf tensor that needs a gradient, but is not a parameter."""
    waiting, seen = [loss.grad_fn], set()
    while waiting:
        if (node := waiting.pop()) is not None and node not in seen:
            seen.add(node)
            waiting += (earlier for earlier, _ in node.next_functions)
    leaves = (getattr(node, "variable", None) for node in seen)
    return any(leaf is not None and leaf not in parameters for leaf in leaves)


def _lost_when_saved(model: OwnModel, tokens: Tensor) -> str | None:
    """Check that saving and loading keeps the logits. Earlier checks have moved any running statistics."""
    loaded = OwnModel(model.settings, model.vocab_size)
    with user_errors(model.settings, "A second one, built the same way, could not take its weights."):
        loaded.load_state_dict(model.state_dict())
    if _differ(_logits(model, tokens), _logits(loaded, tokens)):
        return (
            "gives different logits once it is saved and loaded, so its checkpoints are no use. It keeps a "
            "plain tensor that is random, or that training changes. Make a weight an nn.Parameter, and give "
            "anything else, such as a running mean, to self.register_buffer."
        )
    return None


def _never_negative(model: OwnModel, tokens: Tensor) -> str | None:
    """Detect an activation after the last layer: even with random weights, no logit is negative."""
    for weight in model.parameters():
        if weight.requires_grad:
            weight.detach().normal_(std=0.3)
    logits = _logits(model, tokens)
    if 0 <= logits.min() < logits.max():
        return "gives no logit below zero. Suspect an activation after the last layer, which needs none."
    return None
