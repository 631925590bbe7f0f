import dataclasses

import numpy as np
import pytest
import torch

from engine.config.files import load_config
from engine.config.train import learning_rate, lr_share
from engine.errors import UserError
from engine.experiment.opening import build_task
from engine.job import finish
from engine.models import gpt
from engine.probes.inside import look_inside
from engine.probes.lr_finder import find_lr, suggest
from engine.probes.overfit import check_overfit, memorise
from engine.tasks.next_token import NextToken
from engine.training.loop import Trainer
from tests.helpers import tiny, train
from tui_app.playground.panes.inside import pace

SMALL_GPT = ["model.layers=1", "model.embedding_dim=32", "model.heads=2", "train.threads=1"]


def test_five_seeds_agree_on_a_rate_that_trains_well():
    configs = [load_config("mlp-classic", [f"seed={seed}"]) for seed in range(1, 6)]
    rates = [finish(find_lr(config)).suggested_lr for config in configs]
    assert 0.03 <= min(rates) <= max(rates) <= min(0.5, 3 * min(rates))

    def loss_at(rate):
        values = {
            "train.lr": rate,
            "train.steps": 2000,
            "train.eval_every": 2000,
            "train.schedule": "constant",
        }
        return train(configs[0].with_values(values)).status().metrics["val_loss"]

    assert loss_at(rates[0]) < min(loss_at(rates[0] / 10), loss_at(rates[0] * 10))


def test_the_suggestion_trains_as_well_as_the_tuned_rate_and_owes_it_nothing():
    tuned = load_config("mlp", ["train.eval_every=1000"])
    rate = finish(find_lr(tuned)).suggested_lr
    assert finish(find_lr(tuned.with_values({"train.lr": 1e-6}))).suggested_lr == rate
    found, best = (
        train(c).status().metrics["val_loss"] for c in (tuned.with_values({"train.lr": rate}), tuned)
    )
    assert found < best + 0.03


def test_a_second_valley_does_not_draw_the_suggestion_up():
    rates = np.geomspace(1e-5, 10, 121)
    losses = np.interp(np.log10(rates), [-3, -1.5, -1, 0, 1], [4.5, 2.5, 2.7, 2.45, 6])
    assert 0.02 < suggest(rates, losses, 1, diverged=True).suggested_lr < 0.035


def test_a_flat_curve_gets_no_suggestion():
    noise = 3 + 0.2 * np.random.default_rng(0).standard_normal(300)
    assert suggest(np.geomspace(1e-5, 1, 300), noise, 11, diverged=False).suggested_lr is None
    curve = finish(find_lr(tiny("mlp", {"probe.lr_min": 1e-12, "probe.lr_max": 1e-10})))
    assert curve.suggested_lr is None
    assert "probe.lr_max" in curve.message


@pytest.mark.parametrize("lowest", [1e-3, 1e20])
def test_the_finder_stops_when_it_diverges(lowest):
    curve = finish(find_lr(tiny("mlp", {"probe.lr_min": lowest, "probe.lr_max": 1e30})))
    assert len(curve.rates) < 500
    assert np.isfinite(curve.losses).all()


@pytest.mark.parametrize("probe", [find_lr, check_overfit])
def test_a_bigram_has_no_gradient_to_probe(probe):
    with pytest.raises(UserError, match="gradient"):
        finish(probe(tiny("bigram")))


@pytest.mark.parametrize(
    ("preset", "extra"), [("mlp-classic", []), ("gpt-names", SMALL_GPT), ("gpt-text", SMALL_GPT)]
)
def test_a_sound_model_reaches_the_floor(preset, extra):
    report = finish(check_overfit(load_config(preset, extra)))
    assert report.passed
    assert report.floor - 1e-6 <= report.loss <= report.floor + 0.1
    assert len(report.examples) == 32


def test_the_floor_is_the_conditional_entropy(tmp_path):
    (tmp_path / "words.txt").write_text("ab\nac\n" + "zz\n" * 18)
    report = finish(check_overfit(tiny("mlp", {"data.split": "ordered", "probe.overfit_examples": 6})))
    assert report.floor == pytest.approx(2 * np.log(2) / 6)


def planted(preset="mlp-classic", *extra):
    return finish(build_task(load_config(preset, [*extra, "probe.overfit_steps=200"])))


def assert_fails(task, suspect):
    report = finish(memorise(task))
    assert report.passed is False
    assert suspect in report.message


def test_detached_gradients_fail():
    task = planted("mlp")
    task.model.register_forward_hook(lambda _, __, logits: logits.detach())
    assert_fails(task, "detached")


def test_shuffled_targets_fail(monkeypatch):
    sound = NextToken.overfit_batch

    def shuffled(self, examples):
        batch = sound(self, examples)
        return dataclasses.replace(batch, targets=batch.targets[torch.randperm(examples)])

    monkeypatch.setattr(NextToken, "overfit_batch", shuffled)
    assert_fails(planted("mlp"), "targets")


def test_a_gpt_that_sees_its_target_fails(monkeypatch):
    def unmasked(self, q, k, v, where):
        return self.softmax(q @ k.mT / q.shape[-1] ** 0.5) @ v

    monkeypatch.setattr(gpt.DotProductAttention, "forward", unmasked)
    assert_fails(planted("gpt-names", *SMALL_GPT), "see its target")


@pytest.mark.parametrize(("rate", "suspect"), [("1e-6", "too low"), ("1e30", "too high")])
def test_a_bad_rate_is_named(rate, suspect):
    assert_fails(planted("mlp-classic", f"train.lr={rate}"), suspect)


@pytest.mark.parametrize("model", ["mlp", "gpt"])
def test_looking_inside_changes_nothing(model):
    watched, alone = (Trainer(finish(build_task(tiny(model, optimizer="muon")))) for _ in range(2))
    watched.take_steps([0.01] * 5)
    inside = look_inside(watched, "")
    assert watched.take_steps([0.01] * 5).tobytes() == alone.take_steps([0.01] * 10)[5:].tobytes()
    assert len(inside.embeddings) == len(watched.task.tokenizer)
    assert all(layer.gradient_rms > 0 and layer.update_ratio > 0 for layer in inside.layers)
    assert len(inside.layers) >= 3
    assert [sum(row) for row in inside.heatmaps[0].values] == pytest.approx(
        [1] * len(inside.heatmaps[0].rows)
    )


def test_classic_initialisation_shows_as_saturation():
    def saturated(init):
        task = finish(build_task(load_config("mlp-classic", [f"model.init={init}"])))
        return 100 * look_inside(Trainer(task), "").outputs[0].saturated

    assert saturated("classic") > 50 > 5 > saturated("scaled")


@pytest.mark.parametrize(("schedule", "last_update"), [("linear", 299), ("cosine", 299), ("step", 149)])
def test_a_finished_run_shows_its_last_real_update(schedule, last_update):
    config = tiny(optimizer="adamw", lr=0.02, steps=300, schedule=schedule, final_lr_ratio=0.0)
    trainer = Trainer(finish(build_task(config)))
    rates, weight = (
        [learning_rate(config.train, s) for s in range(300)],
        trainer.task.model.hidden.weight,
    )
    trainer.take_steps(rates[:last_update])
    before = weight.detach().clone()
    trainer.take_steps(rates[last_update:])
    real = float((weight.detach() - before).norm() / before.norm())
    layers = {layer.name: layer for layer in look_inside(trainer, "").layers}
    assert real / 2 < layers["hidden"].update_ratio < 2 * real
    assert {pace(layer, lr_share(config.train, 300))[0] for layer in layers.values()} == {""}


def test_the_update_shown_is_the_clipped_one():
    trainer = Trainer(finish(build_task(tiny("mlp", {"model.init": "classic"}, clip=0.1))))
    weight = trainer.task.model.output.weight
    before, shown = weight.detach().clone(), look_inside(trainer, "").layers[-1]
    trainer.take_steps([trainer.settings.lr])
    assert shown.update_ratio == pytest.approx(float((weight.detach() - before).norm() / before.norm()), 1e-3)


def test_layers_that_start_at_zero_are_not_called_slow():
    inside = look_inside(Trainer(finish(build_task(tiny("gpt")))), "")
    words = {layer.name: pace(layer, 1.0)[0] for layer in inside.layers}
    assert (words["output"], words["embedding"]) == ("all zero", "no signal")
    assert "slow" not in words.values()
