"""What every family in the list must do. A new one is tested as soon as it is listed."""

import itertools
import json
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.torch import load_file
from torch.nn import functional as F

from engine.config.families import DECLARED, FAMILIES
from engine.experiment.loaded import LoadedRun
from engine.experiment.opening import build_task
from engine.factory import build_model, layer_sizes, parameter_count
from engine.job import finish
from engine.probes.diagram import draw_model
from engine.probes.trace import trace
from engine.runs.folder import RunFolder
from engine.sampling.predict import Continuation
from engine.sampling.settings import SamplingSettings
from engine.service import commands
from engine.service.open_run import OpenRun
from tests.engine.finetune.tables import labelled
from tests.helpers import assert_same_run, command, replies, resume, tiny, train

GPT_SWITCHES = {
    "norm": "pre",
    "positions": "rotary",
    "activation": "relu2",
    "block_init": "zero",
    "tie_output": False,
    "bias": False,
    "qk_norm": True,
    "token_shift": True,
    "norm_type": "rms",
    "kv_heads": 1,
    "ngram_embeddings": 4,
}
GPT_ABLATIONS = {"positions": "none", "norm": "none", "residual": False, "feed_forward": False}
FORMS = [
    *({"type": family} for family in FAMILIES),
    {"type": "mlp", "direct": True},
    {"type": "mlp", "layers": 3, "norm": "batch", "output_norm": True, "activation": "relu"},
    {"type": "mlp", "layers": 2, "norm": "layer", "activation": "none"},
    {"type": "lstm", "layers": 2},
    *({"type": "gpt", name: value} for name, value in GPT_ABLATIONS.items()),
    {"type": "gpt", "style": "gpt1", "residual": False},
    {"type": "gpt", "style": "gpt1"},
    {"type": "gpt", "style": "gpt2"},
    {"type": "gpt", "style": "speedrun"},
    {"type": "gpt", "style": "llama", "kv_heads": 1, "rotary_base": 50.0},
    *({"type": "gpt", "style": "gpt1", name: value} for name, value in GPT_SWITCHES.items()),
]
CONTEXT, VOCABULARY = 12, 14
every_family = pytest.mark.parametrize("family", FAMILIES)
every_form = pytest.mark.parametrize("form", FORMS, ids=lambda form: "-".join(map(str, form.values())))


def config_of(form, values=None, **train):
    sizes = {"block_size": CONTEXT, "embedding_dim": 8, "hidden_size": 16, "dropout": 0.1}
    form = {"type": form} if isinstance(form, str) else form
    model = {f"model.{name}": value for name, value in (sizes | form).items()}
    return tiny(values=model | (values or {}), **{"optimizer": "adamw", "lr": 0.02} | train)


def scrambled(model):
    """With random weights throughout: a layer that starts at zero would hide a leak."""
    torch.manual_seed(0)
    if not model.settings.learns_by_gradient:
        model.count(torch.randint(VOCABULARY, (500, model.context)), torch.randint(VOCABULARY, (500,)))
    for weight in (weight for weight in model.parameters() if weight.requires_grad):
        weight.detach().normal_(std=0.3)
    return model.eval()


def model_of(form):
    return scrambled(build_model(config_of(form).model, VOCABULARY))


def logits_after_each_token(model, tokens):
    if model.sequential:
        return model(tokens)
    return torch.stack([model.next_logits(tokens[:, : n + 1], 0) for n in range(tokens.shape[1])], 1)


@every_family
@pytest.mark.parametrize("kind", ["lines", "text"])
@pytest.mark.parametrize("optimizer", ["adamw", "muon"])
def test_it_learns(family, kind, optimizer):
    config = config_of(family, {"data.kind": kind}, steps=80, batch_size=32, optimizer=optimizer)
    status = train(config).status()
    assert status.metrics["val_loss"] < status.baselines["uniform"] - 0.4


@every_family
@pytest.mark.parametrize("precision", ["fp32", "bf16"])
def test_resuming_is_exact(family, precision):
    config = config_of(family, precision=precision)
    first = 7 if DECLARED[family].learns_by_gradient else 0
    assert_same_run(resume(resume(train(config, until=first), until=2 * first)), train(config))


@every_form
def test_it_sees_the_past_and_not_the_future(form):
    model, tokens = model_of(form), torch.randint(VOCABULARY, (2, CONTEXT))
    before = logits_after_each_token(model, tokens)
    for place in range(CONTEXT):
        changed = tokens.clone()
        changed[:, place] = (changed[:, place] + 1) % VOCABULARY
        after = logits_after_each_token(model, changed)
        assert torch.equal(before[:, :place], after[:, :place])
        assert not torch.allclose(before[:, place], after[:, place])


@every_form
def test_an_item_scores_the_same_whatever_is_packed_beside_it(form):
    task = finish(build_task(config_of(form)))
    model, boundary = scrambled(task.model), task.tokenizer.boundary
    stream = torch.from_numpy(task.dataset.streams["val"].astype(np.int64))
    starts = (stream == boundary).nonzero()[:, 0].tolist()
    items = [stream[None, start : end + 1] for start, end in itertools.pairwise(starts)]
    assert boundary == 0 and len(items) > 10
    alone = [
        F.cross_entropy(logits_after_each_token(model, item[:, :-1])[0], item[0, 1:], reduction="none")
        for item in items
    ]
    assert finish(task.score("val"))["loss"] == pytest.approx(torch.cat(alone).mean().item(), abs=1e-5)


@every_form
def test_sampling_with_a_cache_gives_the_logits_of_sampling_without(form):
    model, tokens = model_of(form), torch.randint(VOCABULARY, (2, CONTEXT))
    uncached, continuation = logits_after_each_token(model, tokens), Continuation(model, tokens[:, :3], 0)
    for length in range(3, CONTEXT):
        torch.testing.assert_close(continuation.logits(), uncached[:, length - 1], atol=1e-5, rtol=1e-4)
        continuation.append(tokens[:, length])


@every_form
def test_its_size_is_known_before_it_is_built(form):
    model = build_model(config_of(form).model, VOCABULARY)
    size = sum(weight.numel() for weight in model.parameters())
    assert parameter_count(model.settings, VOCABULARY) == size
    assert sum(count for _, count in layer_sizes(model.settings, VOCABULARY)) == size


@every_form
def test_a_traces_last_stage_is_its_prediction(form):
    loaded = LoadedRun(train(config_of(form, steps=3)))
    model, tokenizer = scrambled(loaded.model), loaded.tokenizer
    for text in ("b", "bado", "badokemi" * 3):
        traced = finish(trace(loaded, text, back=1))
        tokens = loaded.sampler.prompt_tokens(text)
        odds = model.next_logits(tokens[:, :-1], tokenizer.start)[0].softmax(-1).detach()
        logits, probabilities = (torch.tensor(stage.maps[0].values[0]) for stage in traced.stages[-2:])
        assert probabilities.tolist() == pytest.approx(odds.tolist(), abs=1e-6)
        assert logits.softmax(-1).tolist() == pytest.approx(odds.tolist(), abs=1e-6)
        assert dict(traced.next) == pytest.approx(
            {tokenizer.label(n): float(p) for n, p in enumerate(odds)}, abs=1e-6
        )
        assert traced.loss == pytest.approx(-float(odds[tokens[0, -1]].log()), abs=1e-4)
        assert all(stage.about and stage.maps for stage in traced.stages)
        assert all(stage.source.file.startswith("engine/models/") for stage in traced.stages[1:-1])


@every_form
def test_its_diagram_holds_every_parameter_once(form):
    settings = config_of(form).model
    boxes = draw_model(settings, VOCABULARY).boxes
    assert sum(box.parameters for box in boxes) == parameter_count(settings, VOCABULARY)
    logits = model_of(form)(torch.zeros(1, settings.context, dtype=torch.int64))
    assert boxes[-1].shape == logits.shape[1:] and all(box.shape and box.about for box in boxes)


@every_family
def test_no_probe_changes_the_run(family):
    config = config_of(family, {"probe.lr_steps": 20, "probe.overfit_steps": 10})
    probes = [commands.Generate(SamplingSettings(n=2)), commands.Explain("ba"), commands.Inspect("ba")]
    probes += [
        commands.Trace("bado", 1),
        commands.PreviewSamples(),
        commands.DrawModel(config.model, VOCABULARY),
    ]
    probes += [commands.Measure(config), commands.DescribeData(config), commands.ScoreTest()]
    if DECLARED[family].learns_by_gradient:
        probes += [commands.Neighbours("a"), commands.FindLr(config), commands.Overfit(config)]
    with closing(OpenRun(Path("runs"))) as run:
        finish(run.start(config, "probed", paused=True))
        for steps in (9, 11):
            for probe in probes:
                assert replies(probe.job(run))
            finish(run.train(steps))
            while run.idle_seconds() is not None:
                finish(run.train_a_little())
    assert_same_run(RunFolder(run.state.run_dir), train(config))


@every_family
def test_it_is_reported_and_exported(family):
    run = train(config_of(family))
    assert command("report", run.path, "--to", "report.html").status == 0
    page = Path("report.html").read_text("utf-8")
    assert run.config().model.title in page and f"{run.status().metrics['val_loss']:.3f}" in page

    assert command("export", run.path, "--to", "out").status == 0
    assert json.loads(Path("out/config.json").read_text())["model"]["type"] == family
    weights = LoadedRun(run).model.state_dict()
    torch.testing.assert_close(load_file("out/model.safetensors"), weights, atol=0, rtol=0)


@pytest.mark.parametrize("family", [family for family in FAMILIES if model_of(family).sequential])
def test_a_sequential_one_is_fine_tuned_on_labels(family):
    base = train(config_of(family, {"model.block_size": 16}))
    tuned = train(labelled(values={"finetune.base": str(base.path.resolve())}, steps=80))
    assert command("predict", tuned.path, "bdo", "--json").json["label"] == "o"
