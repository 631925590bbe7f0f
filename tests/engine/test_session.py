"""When training goes wrong, the last good checkpoint stays."""

import errno
import math
from pathlib import Path
from types import SimpleNamespace

import pytest
import safetensors.numpy
import torch
from safetensors import SafetensorError

from engine.experiment import saver
from engine.runs.checkpoint import read_checkpoint, save_checkpoint
from engine.runs.folder import RunFolder
from engine.runs.log import RunLog
from engine.training.loop import Trainer
from tests.helpers import assert_same_run, command, resume, tiny, train, write_preset

RUN = RunFolder(Path("run"))


@pytest.mark.parametrize("steps", [1, 20])
@pytest.mark.parametrize("optimizer", ["sgd", "adamw", "muon"])
@pytest.mark.parametrize("model", ["mlp", "gpt"])
def test_a_huge_rate_diverges_and_reports_the_last_good_checkpoint(model, optimizer, steps):
    config = tiny(model, lr=1e30, optimizer=optimizer, steps=steps, checkpoint_seconds=0.0)
    result = command("run", write_preset(config), "--out", RUN.path, "--json")
    assert (result.status, result.json["status"], result.json["step"]) == (1, "diverged", 0)
    assert "train.lr" in result.err
    assert result.json["val_loss"] == command("eval", RUN.path, "--json").json["loss"] < 10
    assert result.json["train_loss"] < 10


def test_a_diverged_run_samples_stays_diverged_and_recovers_at_a_lower_rate():
    run = resume(train(tiny("gpt"), until=13), {"train.lr": 1e30})
    assert (run.status().status, run.status().step) == ("diverged", 13)
    assert all(weight.isfinite().all() for weight in read_checkpoint(run.checkpoint_file()).weights.values())
    assert command("sample", run.path).status == 0
    assert command("resume", run.path, "--set", "seed=5").refusal
    assert run.status().status == "diverged"
    again = command("resume", run.path)
    assert again.status == 1 and "At step 13: train_loss" in again.out
    assert command("resume", run.path, "--set", "train.lr=0.01").status == 0
    assert_same_run(run, train(tiny("gpt")))


def test_a_divergence_falls_back_on_the_best_checkpoint_if_that_is_the_newest():
    run = train(tiny().changed(15, {"train.lr": 1e30}))
    assert (run.status().status, run.status().step) == ("diverged", 10)


def test_a_stop_right_after_a_ruinous_step_does_not_save_it():
    status = train(tiny(lr=1e30), until=1).status()
    assert (status.status, status.step) == ("diverged", 0)


def test_a_start_far_above_guessing_is_no_divergence():
    run = train(tiny("mlp", {"model.init": "classic", "model.hidden_size": 60_000}, steps=2, lr=1e-5))
    assert run.status().status == "finished"
    assert run.status().metrics["val_loss"] > 100 * math.log(14)


def failing_after(calls, monkeypatch, owner, name, fail):
    """Lets `owner.name` work that many times."""
    real, allowed = getattr(owner, name), iter(range(calls))
    monkeypatch.setattr(owner, name, lambda *a: real(*a) if next(allowed, None) is not None else fail(*a))


def disk_full(*_):
    raise OSError(errno.ENOSPC, "No space left on device")


def half_a_checkpoint(_tensors, path, _header):
    Path(path).write_bytes(b"half")
    raise SafetensorError("Error while serializing: I/O error: No space left on device (os error 28)")


@pytest.mark.parametrize(
    ("owner", "name", "fail", "words"),
    [
        (safetensors.numpy, "save_file", half_a_checkpoint, "No space left"),
        (RunLog, "add_steps", disk_full, "No space left"),
        (RunLog, "add_entry", disk_full, "No space left"),
        (Trainer, "take_steps", lambda *_: torch.empty(2**50), "Out of memory"),
        (Trainer, "take_steps", lambda *_: bytearray(2**60), "Out of memory"),
    ],
)
def test_running_out_of_disk_or_memory_is_a_message_and_the_run_resumes(owner, name, fail, words):
    config = tiny(checkpoint_seconds=0.0)
    with pytest.MonkeyPatch.context() as monkeypatch:
        failing_after(2, monkeypatch, owner, name, fail)
        message = command("run", write_preset(config), "--out", RUN.path).refusal
    assert words in message and "nplm-tui resume run" in message
    assert RUN.status().status == "stopped"
    assert not list(RUN.path.glob(".*.partial"))
    assert_same_run(resume(RUN), train(config))


@pytest.mark.parametrize(
    ("model", "values", "words"),
    [
        ("gpt", {"model.embedding_dim": 2**15, "model.layers": 1000}, "parameters needs about"),
        ("mlp", {"model.hidden_size": 10**5, "train.batch_size": 10**9}, "train.batch_size"),
        ("mlp", {"device": "cuda:63"}, "no such GPU"),
    ],
)
def test_what_cannot_run_here_is_refused_in_one_line(model, values, words):
    message = command("run", write_preset(tiny(model, values))).refusal
    assert words in message.splitlines()[-1] and message.splitlines()[-1].startswith("Error: ")
    assert not list(Path("runs").iterdir())


@pytest.mark.skipif(torch.cuda.is_available(), reason="there is a GPU")
def test_cuda_without_a_gpu_says_what_to_set():
    assert "device=auto" in command("run", write_preset(tiny()), "--set", "device=cuda").refusal


def test_compiling_without_a_compiler_is_one_line(monkeypatch):
    def compiled(_batch):
        # torch's own wording; really asking it takes ten seconds.
        raise RuntimeError("InvalidCxxCompiler: No working C++ compiler found in torch._inductor\n\nSet ...")

    monkeypatch.setattr(torch, "compile", lambda *_, **__: compiled)
    message = command("run", write_preset(tiny("gpt", compile=True)), "--out", RUN.path).refusal
    assert message.splitlines()[-1].startswith("Error: train.compile needs a C++ compiler")
    assert command("resume", RUN.path, "--set", "train.compile=false").status == 0


def test_slow_saves_are_spaced_out_and_the_best_is_still_the_best(monkeypatch):
    config = tiny(steps=400, lr=1.0, values={"data.limit": 30})
    expected, written, clock = train(config), [], [0.0]

    def slow_save(checkpoint):
        written.append(checkpoint.path.stem)
        clock[0] += 5
        save_checkpoint(checkpoint)

    def slow_steps(self, lrs, take_steps=Trainer.take_steps):
        clock[0] += len(lrs)
        return take_steps(self, lrs)

    monkeypatch.setattr(saver, "time", SimpleNamespace(monotonic=lambda: clock[0]))
    monkeypatch.setattr(saver, "save_checkpoint", slow_save)
    monkeypatch.setattr(Trainer, "take_steps", slow_steps)
    run = train(config)
    assert written == ["latest", "best", "latest", "latest"]
    best, wanted = (read_checkpoint(each.checkpoint_file("best"), optimizer=True) for each in (run, expected))
    assert 0 < best.header.status.step == wanted.header.status.step < 250
    torch.testing.assert_close(best.weights, wanted.weights, atol=0, rtol=0)
