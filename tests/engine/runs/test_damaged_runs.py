"""A file that is cut short, foreign or newer is refused by name, and harms no other run."""

import json
import os
import pickle
import shutil
from pathlib import Path

import pytest
import torch
from safetensors import safe_open
from safetensors.torch import load_file, save_file

from engine.runs.checkpoint import HEADER_KEY
from engine.runs.history import RunHistory
from tests.helpers import assert_same_run, command, resume, tiny, train, write_preset


class Trap:
    def __reduce__(self):
        return os.mkdir, ("sprung",)


def rewritten(change):
    def harm(path):
        with safe_open(path, "pt") as file:
            header = json.loads(file.metadata()[HEADER_KEY])
        tensors = {name: tensor.clone() for name, tensor in load_file(path).items()}
        change(header, tensors)
        save_file(tensors, path, {HEADER_KEY: json.dumps(header)})

    return harm


def overwritten(place):
    def harm(path):
        data = path.read_bytes()
        at = place(data)
        path.write_bytes(data[:at] + bytes([data[at] ^ 1]) + data[at + 1 :])

    return harm


HARMS = {
    "a bit of a weight": (overwritten(lambda data: len(data) - 9), "checksum"),
    "a bit of its settings": (overwritten(lambda data: data.index(b'seed\\":1') + 7), "checksum"),
    "empty": (lambda path: path.write_bytes(b""), "cut short"),
    "cut in its header": (lambda path: path.write_bytes(path.read_bytes()[:100]), "cut short"),
    "cut in its tensors": (lambda path: path.write_bytes(path.read_bytes()[:-9]), "cut short"),
    "pickle": (lambda path: path.write_bytes(pickle.dumps(Trap())), "not an nplm-tui checkpoint"),
    "torch.save": (lambda path: torch.save(Trap(), path), "not an nplm-tui checkpoint"),
    "foreign": (lambda path: save_file({"w": torch.ones(2)}, path), "not written by nplm-tui"),
    "newer": (rewritten(lambda header, _: header["status"].update(format=99)), "newer"),
    "no config": (rewritten(lambda header, _: header.pop("config")), "damaged"),
    "no tokenizer": (rewritten(lambda header, _: header["tokenizer"].clear()), "damaged"),
    "other sizes": (rewritten(lambda header, _: header["config"]["model"].update(hidden_size=3)), "damaged"),
}


@pytest.mark.parametrize("kind", HARMS)
def test_a_bad_checkpoint_is_refused_by_name(kind):
    run, (harm, words) = train(tiny(), until=5), HARMS[kind]
    harm(run.checkpoint_file())
    before = run.checkpoint_file().read_bytes()
    for name in ("sample", "eval", "resume"):
        message = command(name, run.path).refusal
        assert "latest.safetensors" in message and words in message
    assert run.checkpoint_file().read_bytes() == before
    assert not Path("sprung").exists()
    assert command("sample", run.path, "--checkpoint", "best").status == 0


@pytest.mark.parametrize("name", ["sample", "eval", "resume", "fork"])
def test_a_damaged_checkpoint_offers_the_other(name):
    run = train(tiny(optimizer="adamw"), until=15)
    overwritten(lambda data: len(data) - 3000)(run.checkpoint_file())  # in the optimizer's state
    assert "--checkpoint best" in command(name, run.path).refusal
    assert list(Path("runs").iterdir()) == [run.path]
    assert command("fork", run.path, "--checkpoint", "best", "--json").json["step"] == 20


def test_a_damaged_best_never_replaces_the_latest():
    run = train(tiny(), until=5)
    early = run.checkpoint_file().read_bytes()
    resume(run, until=15).checkpoint_file().write_bytes(early)  # as a kill would leave it
    overwritten(lambda data: len(data) - 9)(run.checkpoint_file("best"))
    assert (
        command("resume", run.path, "--json").json["val_loss"] == train(tiny()).status().metrics["val_loss"]
    )


def test_optimizer_state_of_the_wrong_size_never_reaches_a_kernel():
    run = train(tiny(optimizer="adamw"), until=5)
    shorten = rewritten(lambda _, t: t.update({name: torch.ones(1) for name in t if "/mean." in name}))
    shorten(run.checkpoint_file())
    assert "optimizer state" in command("resume", run.path).refusal


def test_a_damaged_best_is_replaced():
    run = train(tiny(), until=5)
    run.checkpoint_file("best").write_bytes(b"no")
    assert command("fork", run.path).status == 0
    assert_same_run(resume(run), train(tiny()))
    assert command("eval", run.path, "--checkpoint", "best").status == 0


def test_a_deleted_status_is_read_from_the_checkpoint():
    run = train(tiny())
    status = run.status()
    run.status_file.unlink()
    assert command("runs", "--json").json["runs"][0]["val_loss"] == status.metrics["val_loss"]
    assert command("resume", run.path).status == 0
    assert run.status_file.exists() and run.status() == status


@pytest.mark.parametrize("text", ['{"format": 1, "status": "training", "step": 3}', "{cut"])
def test_resume_mends_a_status_that_is_stale_or_damaged(text):
    run = train(tiny())
    run.status_file.write_text(text)
    assert command("resume", run.path, "--json").json["status"] == "finished"


def test_lost_logs_become_gaps():
    run = train(tiny(), until=5)
    run.steps_file.unlink()
    run.log_file.unlink()
    assert command("resume", run.path).status == 0
    losses = RunHistory(run).curve().mean
    assert (losses == losses).tolist() == [False] * 5 + [True] * 15


def test_what_a_kill_left_half_written_is_cleared_away():
    run = train(tiny(), until=5)
    for name in (".latest.safetensors.partial", ".tmpAb12Cd"):
        (run.path / name).write_bytes(b"half")
    assert_same_run(resume(run), train(tiny()))
    assert [file.name for file in run.path.glob(".*")] in ([".lock"], [])


def test_bad_folders_do_not_break_the_list():
    good = train(tiny())
    bad = {
        "cut-status": ("status.json", "{"),
        "foreign-status": ("status.json", "[1]"),
        "newer-status": ("status.json", '{"format": 99}'),
        "newer-config": ("config.toml", "format = 99\nwarp = 9"),
        "foreign-config": ("config.toml", "[tool.other]"),
    }
    for name, (file, text) in bad.items():
        (shutil.copytree(good.path, Path("runs", name)) / file).write_text(text)
    Path("runs/empty").mkdir()
    Path("runs/stray.txt").touch()
    result = command("runs", "--json")
    assert [row["run_dir"] for row in result.json["runs"]] == [str(good.path)]
    assert all(name in result.err for name in bad)
    assert result.err.count("from a newer nplm-tui") == 2


def test_nothing_is_overwritten():
    preset = write_preset(tiny())
    first, second = (command("run", preset, "--json").json["run_dir"] for _ in range(2))
    assert first != second
    before = Path(first, "latest.safetensors").read_bytes()
    assert "already holds a run" in command("run", preset, "--out", first).refusal
    assert "not empty" in command("run", preset, "--out", ".").refusal
    assert "words.txt" in command("run", preset, "--out", "words.txt").refusal
    assert Path(first, "latest.safetensors").read_bytes() == before


def test_a_refused_run_does_not_remove_the_working_folder(tmp_path):
    assert "missing.txt" in command("run", "mlp", "--set", "data.source=missing.txt", "--out", ".").refusal
    assert tmp_path.is_dir() and not list(tmp_path.iterdir())


def test_checkpoints_are_as_readable_as_the_other_files():
    run = train(tiny())
    assert run.checkpoint_file().stat().st_mode == run.config_file.stat().st_mode


@pytest.mark.parametrize("name", ["resume", "sample", "eval", "fork"])
def test_a_folder_that_is_no_run_is_named(name):
    assert "nowhere is not a run" in command(name, "nowhere").refusal
    assert not Path("nowhere").exists()
