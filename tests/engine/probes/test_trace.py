from contextlib import closing
from pathlib import Path

import pytest
import torch

from engine.config.root import model_settings
from engine.experiment.loaded import LoadedRun
from engine.job import finish
from engine.probes.ablation import score_ablated
from engine.probes.diagram import draw_model
from engine.probes.trace import default_text, trace
from engine.runs.folder import RunFolder
from engine.service import commands
from engine.service.open_run import OpenRun
from tests.engine.finetune.tables import COLUMNS, labelled
from tests.helpers import assert_same_run, command, resume, tiny, train


def gpt(**train):
    return tiny("gpt", {"model.layers": 2, "model.style": "gpt2"}, **{"steps": 40} | train)


def stage(traced, name):
    return next(each for each in traced.stages if each.name == name)


def test_each_stage_has_the_layers_own_numbers_and_line():
    loaded = LoadedRun(train(tiny()))
    traced, model = finish(trace(loaded, "ba")), loaded.model
    rows = model.embedding.weight[[0, *loaded.tokenizer.encode("ba").tolist()]].detach()
    assert torch.tensor(stage(traced, "embedding").maps[0].values).equal(rows)
    hidden = stage(traced, "hidden")
    assert hidden.maps[0].values[0].tolist() == pytest.approx(model.hidden(rows.flatten()).tolist(), abs=1e-6)
    assert (
        hidden.shape == (16,)
        and "self.hidden(x)" in hidden.source.lines[hidden.source.line - hidden.source.first_line]
    )
    assert (traced.target, traced.loss, traced.after_blocks) == (None, None, ())


def test_a_recurrent_layer_has_a_row_for_each_token():
    loaded = LoadedRun(train(tiny(values={"model.type": "gru", "model.block_size": 8})))
    [states] = stage(finish(trace(loaded, "bad")), "cells.0").maps
    assert states.rows == (".", "b", "a", "d")
    assert torch.tensor(states.values).equal(loaded.model.states(loaded.sampler.prompt_tokens("bad"))[0])


def test_a_gpt_shows_each_head_and_what_it_would_say_after_each_block():
    loaded = LoadedRun(train(gpt()))
    traced = finish(trace(loaded, "bad"))
    heads = stage(traced, "blocks.1.attention.attend.softmax").maps
    assert len(heads) == 2 and heads[0].columns == heads[0].rows == (".", "b", "a", "d")
    assert heads[1].values.sum(1).tolist() == pytest.approx([1] * 4) and heads[1].values[0, 1] == 0
    assert dict(traced.after_blocks[1].next) == pytest.approx(dict(traced.next[:5]))
    without_the_last = finish(trace(loaded, "bad", off=((1, None),)))
    assert dict(traced.after_blocks[0].next) == pytest.approx(dict(without_the_last.next[:5]))
    assert dict(without_the_last.unaltered) == pytest.approx(dict(traced.next))


def test_a_head_that_is_off_is_a_head_whose_output_weights_are_zero():
    loaded = LoadedRun(train(gpt()))
    task = finish(loaded.task())
    off, scored = finish(trace(loaded, "bad", off=((0, 1),))), finish(score_ablated(task, ((0, 1),)))
    assert scored.unaltered_loss == finish(task.score("val"))["loss"] != scored.loss
    for model in (loaded.model, task.model):
        model.blocks[0].attention.out.weight.detach()[:, 4:] = 0
    assert dict(off.next) == pytest.approx(dict(finish(trace(loaded, "bad")).next), abs=1e-6)
    assert scored.loss == pytest.approx(finish(task.score("val"))["loss"], abs=1e-6)


@pytest.mark.parametrize(
    "make", [gpt, lambda: labelled(values={"finetune.base": "none", "finetune.freeze": "all"})]
)
def test_switching_off_leaves_a_training_run_as_it_was(make):
    config, off = make(), ((0, None), (0, 1))
    with closing(OpenRun(Path("runs"))) as run:
        finish(run.start(config, "probed", paused=False))
        for probe in (commands.Trace("", 0, off), commands.ScoreWithout(off)):
            for _ in probe.job(run):  # training takes a turn at each of its yields
                finish(run.train_a_little())
    assert_same_run(resume(RunFolder(run.state.run_dir)), train(config))


@pytest.mark.parametrize("shape", COLUMNS)
def test_a_fine_tuned_model_is_traced_to_its_answer(shape):
    loaded = LoadedRun(train(labelled(shape, steps=3)))
    text = finish(default_text(loaded))
    [answer] = finish(loaded.predictor.predict(loaded.predictor.typed([text]))).predictions
    expected = answer.probabilities or {f"score {answer.score:.3g}": 1}
    assert dict(finish(trace(loaded, text)).next) == pytest.approx(expected, abs=1e-6)
    assert len(finish(loaded.preview_samples()).answers) > 1


def test_the_command():
    run = train(gpt()).path
    result = command("trace", run, "bad", "--next", "o", "--off", "1.0", "--json").json
    assert (result["stages"][0]["shape"], result["stages"][-1]["name"]) == ([4], "probabilities")
    odds = [each["probability"] for each in result["next"]]
    assert odds == sorted(odds, reverse=True) and sum(odds) == pytest.approx(1)
    assert result["target"] == "o" and result["val_loss"] != result["unaltered_val_loss"]
    greedy = command("sample", run, "--prompt", "bad", "--temperature", 0, "--max-tokens", 1, "-n", 1).out
    assert greedy.strip() == "bad" + command("trace", run, "bad", "--json").json["next"][0]["token"]
    printed = command("trace", run, "bad", "--next", "o").out
    assert "engine/models/gpt.py:" in printed and "after block 1" in printed and "the loss is" in printed


@pytest.mark.parametrize(
    ("options", "words"),
    [
        (["--off", "2"], "no block 2"),
        (["--off", "0.2"], "no head 2"),
        (["--off", "x"], "give a block"),
        (["--next", "é"], "'é'"),
        (["--next", "ba"], "is 2 tokens"),
    ],
)
def test_what_cannot_be_traced_is_refused(options, words):
    assert words in command("trace", train(gpt(steps=1)).path, "ba", *options).refusal


def test_a_line_end_names_the_end_of_an_item():
    result = command("trace", train(tiny()).path, "ba", "--next", "\\n", "--json").json
    assert result["target"] == "." and result["loss"] > 0


def test_no_two_stages_share_a_name():
    names = [
        each["name"]
        for each in command("trace", train(tiny("mlp", {"model.type": "gru"})).path, "ba", "--json").json[
            "stages"
        ]
    ]
    assert len(names) == len(set(names))


def test_a_diagram_shows_activations_and_residual_sums():
    boxes = draw_model(model_settings(type="gpt", embedding_dim=8, heads=2, layers=2, style="gpt2"), 30).boxes
    assert " ".join(box.name.rpartition(".")[2] for box in boxes) == (
        "tokens embedding position + norm1 qkv softmax out + norm2 up gelu down + norm logits"
    )


def test_an_mlp_has_nothing_to_switch_off():
    assert "no blocks" in command("trace", train(tiny()).path, "ba", "--off", "0").refusal


def test_a_diagram_has_the_real_shapes_and_draws_like_blocks_once():
    settings = model_settings(type="gpt", block_size=100, embedding_dim=28, heads=7, layers=5, style="gpt2")
    boxes = {box.name: box for box in draw_model(settings, 30).boxes}
    softmax, up = boxes["blocks.attention.attend.softmax"], boxes["blocks.mlp.up"]
    assert (softmax.shape, up.shape, up.repeats, up.parameters) == (
        (7, 100, 100),
        (100, 112),
        5,
        5 * 29 * 112,
    )


def test_a_model_too_large_to_try_is_drawn_by_its_sizes():
    boxes = draw_model(model_settings(hidden_size=2**24, embedding_dim=1000), 27).boxes
    assert [(box.name, box.shape) for box in boxes[1:3]] == [("embedding", ()), ("hidden", ())]
