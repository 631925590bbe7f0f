import itertools
import os
import signal
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

import nplm_tui
from engine.runs.folder import RunFolder
from engine.training.optimizers import Optimizer
from tests.engine.finetune.tables import labelled
from tests.engine.models.own import write_model
from tests.helpers import assert_same_run, child, command, outcome, tiny, train, write_preset

ROOT = Path(__file__).parent.parent


def python(*arguments):
    with child(*arguments, program=(sys.executable,)) as process:
        return outcome(process, patience=300)


@pytest.mark.parametrize("family", ["bigram", "mlp", "gpt"])
def test_it_agrees_with_the_commands(family):
    preset = write_preset(tiny(family))
    run = nplm_tui.train(Path(preset), {"seed": np.int64(3), "data": {"fractions": (0.6, 0.2, 0.2)}}, out="a")
    command("run", preset, "--set", "seed=3", "--set", "data.fractions=0.6,0.2,0.2", "--out", "b")
    assert_same_run(RunFolder(run.path), RunFolder(Path("b")))
    samples = command("sample", "b", "-n", 5, "--seed", 1, "--prompt", "b", "--top-k", 3, "--json").json[
        "samples"
    ]
    assert run.sample(5, seed=1, prompt="b", top_k=3) == [each["text"] for each in samples]
    assert run.score("bado") == command("score", "b", "bado", "--json").json["loss"]
    assert nplm_tui.load("b").evaluate("val").items() <= command("eval", "b", "--json").json.items()
    assert run.history["loss"].tolist() == np.fromfile("b/steps.f32", "<f4")[1::2].tolist()
    assert (run.history["val_step"][-1], run.history["step"][-1], run.settings["seed"]) == (
        run.step,
        run.step,
        3,
    )


def test_the_model_that_it_hands_over_is_the_one_that_it_scores():
    run = nplm_tui.load(train(tiny()).path)
    window = [run.tokenizer.start, *run.tokenizer.encode("ba")]
    assert run.model(torch.tensor([window])).shape == (1, len(run.tokenizer)) and not run.model.training
    assert run.tokenizer.decode(torch.tensor(window)) == "ba" and run.tokenizer.tokens[0] == "."
    before = run.evaluate()["loss"]
    for weight in run.model.output.parameters():
        weight.detach().zero_()
    assert run.evaluate()["loss"] == pytest.approx(np.log(len(run.tokenizer))) == run.score("ba")
    assert nplm_tui.load(run.path).evaluate()["loss"] == before
    assert run.evaluate("test") and RunFolder(run.path).test_score_count() == 0
    assert nplm_tui.load(run.path).evaluate("test") and RunFolder(run.path).test_score_count() == 1


def test_importing_it_changes_nothing():
    script = """
import gc, os, signal, sys, threading, warnings
def state():
    signals = [signal.getsignal(each) for each in sorted(signal.valid_signals())]
    return dict(os.environ), gc.get_threshold(), signals, sys.stdout, list(sys.path), threading.active_count()
before = state()
import nplm_tui
assert state() == before and not {"torch", "numpy", "textual"} & set(sys.modules)
"""
    assert python("-c", script).status == 0


def test_using_it_leaves_torch_as_it_was():
    def state():
        return torch.get_rng_state().tolist(), torch.get_num_threads(), torch.is_grad_enabled()

    torch.set_num_threads(2)
    with torch.no_grad():
        before, handler = state(), signal.getsignal(signal.SIGINT)
        run = nplm_tui.train(write_preset(tiny("gpt")))
        assert run.sample() and run.evaluate() and run.score("ba")
        assert (state(), signal.getsignal(signal.SIGINT)) == (before, handler)
    assert_same_run(RunFolder(run.path), train(tiny("gpt")))


def test_an_interrupt_inside_a_step_saves_and_the_run_goes_on_exactly(monkeypatch):
    update, steps = Optimizer.step, itertools.count()

    def interrupted_update(*arguments):
        if next(steps) >= 5:
            signal.raise_signal(signal.SIGINT)
        update(*arguments)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt, match=r"Step \d+ is saved.*resume"):
        patch.setattr(Optimizer, "step", interrupted_update)
        nplm_tui.train(write_preset(tiny("gpt")), out="a")
    stopped = nplm_tui.load("a")
    assert (stopped.status, stopped.resume().status) == ("stopped", "finished")
    assert_same_run(RunFolder(Path("a")), train(tiny("gpt")))


def test_progress_shows_in_a_notebook_and_not_in_a_pipe(monkeypatch, capsys):
    nplm_tui.train(write_preset(tiny()))
    assert not capsys.readouterr().out
    monkeypatch.setitem(sys.modules, "ipykernel", os)
    nplm_tui.train("tiny.toml")
    assert "step 20/20" in capsys.readouterr().out.split("\r")[-1]


def test_a_divergence_is_said(capsys):
    assert nplm_tui.train(write_preset(tiny(lr=1e30))).status == "diverged"
    assert "blew up" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"train.lrr": 1}, "train.lr?"),
        ({"model.heads": 4}, "no effect"),
        ({"data.source": "gone.txt"}, "gone.txt"),
    ],
)
def test_bad_settings_raise_and_leave_no_run(settings, words):
    with pytest.raises(nplm_tui.UserError, match=words):
        nplm_tui.train("mlp", settings, out="a")
    assert not Path("a").exists()


def test_a_users_model_comes_back_as_their_class_and_needs_a_strangers_yes(monkeypatch):
    write_model()
    run = nplm_tui.train(write_preset(tiny()), {"model.type": "mine.py:Net", "model.options.width": 4})
    assert (type(run.model).__name__, run.model.conv.in_channels) == ("Net", 4)
    monkeypatch.setenv("NPLM_TUI_CACHE", "strangers-cache")
    with pytest.raises(nplm_tui.UserError, match="trust_code=True"):
        nplm_tui.load(run.path)
    assert nplm_tui.load(run.path, trust_code=True).sample(seed=1) == run.sample(seed=1)


def test_a_fine_tuned_run_predicts():
    run = train(labelled(steps=2)).path
    assert nplm_tui.load(run).predict("bdo") == command("predict", run, "bdo", "--json").json["predictions"]


def test_a_file_that_hides_the_engine_is_named():
    Path("engine.py").touch()
    assert "engine.py hides the package engine" in python("-c", "import nplm_tui").err


def test_the_cells_of_the_manual_run_and_agree_with_the_commands():
    result = python(ROOT / ".ci/run_manual_cells.py")
    assert result.status == 0, result.err
