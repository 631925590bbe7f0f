import numpy as np
import pytest
import torch

from engine.experiment.loaded import LoadedRun
from engine.experiment.opening import build_task
from engine.job import finish
from engine.probes.layers import layer_outputs
from engine.runs.history import RunHistory
from tests.engine.finetune.tables import labelled
from tests.helpers import resume, tiny, train


def outputs_of(task):
    return {each.name: each for each in layer_outputs(task)}


@pytest.mark.parametrize(("activation", "bias"), [("relu", -100), ("tanh", 100), ("sigmoid", -100)])
def test_a_unit_that_is_flat_for_every_example_is_dead(activation, bias):
    task = finish(build_task(tiny(values={"model.activation": activation, "model.layers": 2})))
    task.model.hidden.bias.detach()[:4] = bias
    first = outputs_of(task)[f"layer 0 {activation}"]
    assert first.dead == 4 / 16
    assert first.active < 0.75 if activation == "relu" else first.saturated >= 0.25


@pytest.mark.parametrize(
    ("values", "names"),
    [
        ({"model.layers": 2}, ["layer 0 tanh", "layer 1 tanh"]),
        ({"model.type": "lstm", "model.layers": 2}, ["layer 0 tanh", "layer 1 tanh"]),
        ({"model.type": "wavenet", "model.block_size": 4}, ["layer 0 tanh", "layer 1 tanh"]),
        (
            {"model.type": "gpt", "model.layers": 1, "model.style": "gpt2"},
            ["block 0 mlp.up", "block 0 output"],
        ),
    ],
)
def test_every_layer_has_its_values_and_their_gradients(values, names):
    outputs = outputs_of(finish(LoadedRun(train(tiny(values=values))).task()))
    assert list(outputs) == [*names, "logits"]
    assert all(each.values.deviation and each.gradients.deviation for each in outputs.values())
    assert outputs["logits"].gradients.mean == pytest.approx(0, abs=1e-8)  # a softmax's gradients add up to 0


@pytest.mark.parametrize("freeze", ["none", "all"])
def test_so_has_a_fine_tuned_model(freeze):
    run = train(labelled(values={"finetune.base": "none", "finetune.freeze": freeze}, steps=2))
    assert outputs_of(finish(LoadedRun(run).task()))["block 0 output"].values.deviation


def test_the_logged_update_is_that_steps():
    config = tiny(steps=500)
    before, after = (LoadedRun(train(config, until=step)).model.hidden.weight.detach() for step in (19, 20))
    logged = dict(RunHistory(train(config)).updates()["hidden"])
    assert logged[20] == pytest.approx(float(torch.dist(before, after) / before.norm()), rel=0.01)
    assert (
        50 <= len(logged) <= 60
        and dict(RunHistory(resume(train(config, until=133))).updates()["hidden"]) == logged
    )


def test_tokens_follow_the_batch_size_and_seconds_only_rise():
    history = RunHistory(resume(train(tiny(), until=5), {"train.batch_size": 100}))
    assert history.spent([0, 5, 7, 20], "tokens").tolist() == [0, 40, 240, 1540]
    seconds = history.spent(range(21), "seconds")
    assert (np.diff(seconds) >= 0).all() and seconds[-1] == pytest.approx(
        history.status.train_seconds, abs=1e-3
    )
    running = RunHistory(train(tiny("gpt", {"data.kind": "text"})))
    assert running.spent([20], "tokens") == pytest.approx([20 * 8 * 8], rel=0.01)
