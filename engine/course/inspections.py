"""Figures for lessons' claims that need the model, not only its logs. `first_` ones are taken at step 0."""

from statistics import fmean

import torch

from engine.experiment.loaded import LoadedRun
from engine.experiment.opening import build_task
from engine.job import finish
from engine.models.base import evaluating
from engine.pictures import LayerOutput, Part
from engine.probes.ablation import score_ablated
from engine.probes.inside import outputs_of
from engine.probes.layers import layer_outputs
from engine.runs.folder import RunFolder
from engine.runs.log import entries_in
from engine.sampling.settings import SamplingSettings
from engine.tasks.base import Task

SAMPLES = 100
VOWELS = "aeiou"
LONGEST_REPEAT = 12  # tokens


def test_loss(run: RunFolder) -> float | None:
    """Return the loss on the test split. As always, the run records that this split was scored."""
    known = {entry["step"]: entry["metrics"] for entry in entries_in(run.test_scores_file)}
    metrics: dict[str, float] = known.get(run.status().step) or finish(LoadedRun(run).score("test")).metrics
    return metrics.get("loss")


def copies(run: RunFolder) -> float:
    """Return the share of samples that are copied from the run's data."""
    samples = finish(LoadedRun(run).sample(SamplingSettings(n=SAMPLES, seed=0))).samples
    return fmean(bool(sample.copied) for sample in samples)


def saturated(run: RunFolder) -> float | None:
    return _mean_saturation(finish(LoadedRun(run).task()))


def first_saturated(run: RunFolder) -> float | None:
    return _mean_saturation(_untrained(run))


def first_deepest_spread(run: RunFolder) -> float | None:
    layers = _hidden_layers(_untrained(run))
    return layers[-1].values.deviation if layers else None  # the standard deviation of its outputs


def vowel_distance(run: RunFolder) -> float | None:
    """Return the mean embedding distance between vowels, divided by that from vowels to other letters."""
    loaded = LoadedRun(run)
    labels = list(map(loaded.tokenizer.label, range(len(loaded.tokenizer))))
    vowels = [token for token, label in enumerate(labels) if label in set(VOWELS)]
    others = [token for token, label in enumerate(labels) if label.isalpha() and token not in vowels]
    if (embedding := loaded.model.parts().embedding) is None or len(vowels) < 2 or not others:
        return None
    table = embedding.weight.detach().cpu()
    return float(torch.pdist(table[vowels]).mean() / torch.cdist(table[vowels], table[others]).mean())


def induction(run: RunFolder) -> float | None:
    return max(_induction_scores(finish(LoadedRun(run).task())).values(), default=None)


def loss_without_induction(run: RunFolder) -> float | None:
    task = finish(LoadedRun(run).task())
    if not (scores := _induction_scores(task)):
        return None
    return finish(score_ablated(task, (max(scores, key=scores.__getitem__),))).loss


def _induction_scores(task: Task) -> dict[Part, float]:
    """Repeat random tokens, and score each (block, head) by its attention to what followed them before."""
    model, first = task.model, task.tokenizer.start + 1
    length = min(LONGEST_REPEAT, (model.context - 1) // 2, len(task.tokenizer) - first)
    if model.stack() is None or length < 2:
        return {}
    draws = torch.rand(32, len(task.tokenizer) - first, generator=torch.Generator().manual_seed(0))
    half = first + draws.argsort(1)[:, :length]
    tokens = torch.cat([torch.full_like(half[:, :1], task.tokenizer.start), half, half], 1)
    attention = next(view for view in model.views() if view.kind == "attention")
    with evaluating(model):
        weights = outputs_of(attention, model, tokens.to(task.runtime.device))  # each (B, H, T, T)
    by_head = (each.diagonal(1 - length, 2, 3)[..., 2:].mean((0, 2)).tolist() for each in weights)
    return {(block, head): score for block, heads in enumerate(by_head) for head, score in enumerate(heads)}


def _untrained(run: RunFolder) -> Task:
    return finish(build_task(run.config()))


def _hidden_layers(task: Task) -> list[LayerOutput]:
    return list(layer_outputs(task))[:-1]


def _mean_saturation(task: Task) -> float | None:
    shares = [layer.saturated for layer in _hidden_layers(task) if layer.saturated is not None]
    return fmean(shares) if shares else None
