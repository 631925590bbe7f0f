"""Each family is the model that its name says."""

import math
from collections import Counter
from pathlib import Path

import pytest
import torch
from torch import nn
from torch.nn import functional as F

from engine.config.files import load_config
from engine.config.root import model_settings
from engine.experiment.loaded import LoadedRun
from engine.experiment.opening import build_task
from engine.factory import build_model, parameter_count
from engine.job import finish
from engine.probes.inside import look_inside
from engine.training.loop import Trainer
from tests.helpers import command, tiny, train, write_preset


def model(vocab_size=9, **settings):
    torch.manual_seed(0)
    return build_model(model_settings(**settings), vocab_size).eval()


@pytest.mark.parametrize(
    ("preset", "published"),
    [("mlp-kaiming", 11_897), ("mlp-batchnorm", 12_097), ("mlp-deep", 47_024), ("wavenet-classic", 76_579)],
)
def test_the_courses_parameter_counts(preset, published):
    assert parameter_count(load_config(preset).model, 27) == published


def kneser_ney(ngrams, context, token, discount, size):
    """From the definition. `ngrams` lists each occurrence; the order below lists each distinct one once."""
    lower = (
        kneser_ney([g[1:] for g in set(ngrams)], context[1:], token, discount, size) if context else 1 / size
    )
    followers = Counter(ngram[-1] for ngram in ngrams if ngram[:-1] == context)
    if not followers:
        return lower
    return (max(followers[token] - discount, 0) + discount * len(followers) * lower) / followers.total()


@pytest.mark.parametrize(("order", "size"), [(1, 5), (2, 4), (4, 3), (70, 2), (6, 200_000)])
def test_the_ngram_is_kneser_ney_however_the_data_is_cut(order, size):
    counting, seen = model(size, type="ngram", order=order, discount=0.6), min(size, 4)
    rows = (size - 1 - torch.randint(seen, (150,))).unfold(0, counting.context + 1, 1)
    for part in rows.split(37):
        counting.count(part[:, :-1], part[:, -1])
    ngrams = [tuple(row[-order:]) for row in rows.tolist()]
    contexts = torch.cat([rows[:3, :-1], size - 1 - torch.randint(min(size, 5), (3, counting.context))])
    odds = counting(contexts).exp()
    assert odds.sum(1).tolist() == pytest.approx([1] * 6, abs=1e-3)
    for context, row in zip(contexts.tolist(), odds, strict=True):
        for token in range(size - seen, size):
            expected = kneser_ney(ngrams, tuple(context[len(context) - order + 1 :]), token, 0.6, size)
            assert float(row[token]) == pytest.approx(expected, rel=1e-4)


def test_an_ngram_reports_how_many_counts_it_holds():
    run = train(tiny(values={"model.type": "ngram", "model.order": 3}))
    assert run.status().parameters == sum(len(each.table.keys) for each in LoadedRun(run).model.orders) > 100


def test_a_bigram_learned_by_gradient_ends_where_counting_does():
    counted = train(tiny("bigram", {"model.smoothing": 1e-3})).status().metrics["train_loss"]
    config = tiny(
        values={"model.type": "neural_bigram"}, steps=1500, batch_size=512, lr=20.0, schedule="linear"
    )
    assert train(config).status().metrics["train_loss"] == pytest.approx(counted, abs=0.01)


@pytest.mark.parametrize("family", ["rnn", "lstm"])
def test_a_recurrent_network_is_torchs(family):
    ours = model(type=family, embedding_dim=3, hidden_size=5)
    cell, theirs = ours.cells[0], getattr(nn, family.upper())(3, 5, batch_first=True)
    if family == "rnn":
        weight, bias = cell.linear.weight, cell.linear.bias
    else:  # their order is input, forget, candidate, output
        weight, bias = (
            torch.cat([gates[5:10], gates[:5], candidate, gates[10:]])
            for gates, candidate in zip(cell.gates.parameters(), cell.candidate.parameters(), strict=True)
        )
    values = weight[:, :3], weight[:, 3:], bias, torch.zeros_like(bias)
    theirs.load_state_dict(dict(zip(theirs.state_dict(), values, strict=True)))
    tokens = torch.randint(9, (4, 3))
    torch.testing.assert_close(ours.states(tokens), theirs(ours.embedding(tokens))[0])


@pytest.mark.parametrize(("bias", "keeps"), [(-50, True), (50, False)])
def test_a_grus_update_gate_keeps_the_state_or_replaces_it(bias, keeps):
    cell, x, h = (
        model(type="gru", embedding_dim=3, hidden_size=5).cells[0],
        torch.randn(2, 3),
        torch.randn(2, 5),
    )
    nn.init.constant_(cell.gates.bias, bias)
    torch.testing.assert_close(cell(x, h), h if keeps else cell.candidate(torch.cat([x, h], 1)).tanh())


@pytest.mark.parametrize(
    ("settings", "knows_order"),
    [
        ({"type": "bow"}, False),
        ({"type": "gpt", "layers": 1, "positions": "none"}, False),
        ({"type": "gpt", "layers": 1, "positions": "none", "style": "gpt1"}, False),
        ({"type": "gpt", "layers": 1}, True),
    ],
)
def test_without_positions_the_order_of_earlier_tokens_is_lost(settings, knows_order):
    net = model(block_size=5, embedding_dim=8, **settings)
    for weight in net.parameters():
        weight.detach().normal_(std=0.5)
    logits = net(torch.tensor([[1, 2, 3, 4, 5], [4, 3, 2, 1, 5]]))[:, -1]
    assert torch.allclose(*logits, atol=1e-4) != knows_order


def test_each_ablation_takes_its_part_away():
    def gpt(**switches):
        return model(type="gpt", embedding_dim=8, layers=1, **switches)

    bare = gpt(norm="none")
    assert not any(isinstance(layer, nn.LayerNorm) for layer in bare.modules()) and not bare.settings.qk_norm
    assert not [
        name for name, _ in gpt(feed_forward=False).named_parameters() if "mlp" in name or "norm2" in name
    ]
    for residual in (True, False):  # once a block's layers give zero, only the sum can carry the tokens
        net = gpt(residual=residual)
        nn.init.zeros_(net.blocks[0].mlp.down.weight)
        assert bool(net.states(torch.tensor([[1, 2]])).any()) == residual


@pytest.mark.parametrize(
    "switch", [{"positions": "none"}, {"norm": "none"}, {"residual": False}, {"feed_forward": False}]
)
def test_an_ablated_gpt_learns_and_is_not_exported_as_another_model(switch):
    values = {f"model.{name}": value for name, value in switch.items()}
    status = train(tiny("gpt", values, steps=150, batch_size=32)).status()
    assert status.metrics["val_loss"] < status.baselines["uniform"] - 0.3
    run = train(tiny("gpt", values | {"model.style": "gpt2"}, steps=2))
    exported = command("export", run.path, "--to", "out", "--json").json
    assert exported["architecture"] is None and next(iter(values)) in exported["obstacles"][0]
    assert look_inside(finish(LoadedRun(run).trainer()), "").shows_attention


@pytest.mark.parametrize("context", [1, 2, 3, 6, 8, 9])
def test_a_wavenet_reads_all_of_any_context(context):
    net = model(type="wavenet", block_size=context)
    tokens = torch.cat([torch.zeros(1, context), torch.eye(context)]).long()
    assert len(net(tokens).unique(dim=0)) == context + 1


def test_an_mlp_with_no_activation_is_linear():
    net = model(layers=3, activation="none", init="classic", hidden_size=4)
    a, b, c, d = net(torch.tensor([[1, 1, 1], [2, 1, 1], [1, 1, 2], [2, 1, 2]]))
    torch.testing.assert_close(a - b, c - d, atol=1e-3, rtol=1e-4)


@pytest.mark.parametrize(("activation", "gain"), [("tanh", 5 / 3), ("relu", math.sqrt(2)), ("none", 1)])
def test_kaimings_gain(activation, gain):
    net = model(layers=2, activation=activation, init="kaiming")
    assert float(net.hidden.weight.detach().std()) == pytest.approx(gain / math.sqrt(30), rel=0.03)
    assert float(net.deeper[0].weight.detach().std()) == pytest.approx(gain / math.sqrt(200), rel=0.03)


def test_from_zeros_only_the_output_bias_can_learn():
    weights = LoadedRun(train(tiny(values={"model.init": "zero"}))).model.state_dict()
    assert [name for name, weight in weights.items() if weight.any()] == ["output.bias"]


@pytest.mark.parametrize("family", ["mlp", "gpt"])
def test_label_smoothing_changes_the_gradient_and_no_reported_loss(family):
    plain, smoothed = (
        Trainer(finish(build_task(tiny(family, label_smoothing=share)))) for share in (0.0, 0.3)
    )
    plain.take_steps([0.01] * 5)
    smoothed.task.load_state_dict(plain.task.state_dict())
    assert finish(smoothed.task.final_metrics()) == finish(plain.task.final_metrics())
    assert smoothed.task.train() and plain.task.train() and not smoothed.numpy_steps
    assert smoothed.forward_backward.gradient(0, smoothed.settings).equal(
        plain.forward_backward.gradient(0, plain.settings)
    )
    assert not torch.allclose(smoothed.optimizer.gradients()[-1], plain.optimizer.gradients()[-1])

    task = smoothed.task.eval()
    batch = task.get_batch(0, 8, slice(0, 8))
    logits = task.model(batch.inputs, *[batch.positions] * task.model.sequential).flatten(0, -2)
    assert task(batch) == F.cross_entropy(logits, batch.targets.flatten())


BATCH_NORM = {"model.norm": "batch", "model.layers": 2}


@pytest.mark.parametrize("settings", [["train.batch_size=1"], ["train.batch_size=3", "train.accumulate=2"]])
def test_batch_norm_refuses_one_example_at_a_time_and_loses_nothing(settings):
    options = [word for setting in settings for word in ("--set", setting)]
    config = tiny(values=BATCH_NORM)
    assert "Batch norm cannot" in command("run", write_preset(config), "--out", "a", *options).refusal
    assert not Path("a").exists()
    run = train(config, until=5)
    assert "Batch norm cannot" in command("resume", run.path, *options).refusal
    assert command("resume", run.path, "--json").json["status"] == "finished"


@pytest.mark.parametrize("preset", ["mlp-batchnorm", "mlp-deep", "wavenet", "gru"])
def test_a_sound_model_passes_the_overfit_check(preset):
    assert command("overfit", preset, "--set", "data.limit=100", "--json").json["passed"]


def test_another_family_does_not_inherit_a_gpts_layers_or_norm():
    Path("a.toml").write_text('extends = "gpt-names"\n[model]\nnorm = "post"\n')
    Path("b.toml").write_text('extends = "a.toml"\n[model]\ntype = "mlp"\n')
    for config in (load_config("a.toml", ["model.type=mlp"]), load_config("b.toml")):
        assert (config.model.layers, config.model.norm, config.model.embedding_dim) == (1, "none", 96)
    assert load_config("a.toml", ["model.type=gpt"]).model.norm == "post"
    assert load_config("mlp", ["model.type=gpt"]).model.layers == 2


def test_a_sweep_over_families_keeps_the_layers_that_were_asked_for():
    options = ("--vary", "model.type=mlp,rnn", "--set", "model.layers=3", "--json")
    rows = command("sweep", write_preset(tiny(steps=2)), *options).json["rows"]
    assert [load_config(f"{row['run_dirs'][0]}/config.toml").model.layers for row in rows] == [3, 3]


@pytest.mark.parametrize(
    ("values", "words"),
    [
        ({"model.init": "zero"}, "model.init"),
        ({"model.norm": "batch", "model.norm_momentum": 0.001}, "model.norm_momentum"),
        ({"train.label_smoothing": 0.5}, "train.label_smoothing"),
        ({"model.type": "neural_bigram"}, "one token of context"),
        ({"model.type": "ngram", "model.order": 20}, "Try a shorter context"),
    ],
)
def test_the_verdict_names_the_setting_that_holds_a_run_back(values, words):
    assert words in command("run", write_preset(tiny(values=values, steps=100, batch_size=64))).out
