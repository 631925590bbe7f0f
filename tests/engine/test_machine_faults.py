"""A lack of memory or a failing disk is never recorded as a result, and never costs a run."""

import errno
from contextlib import closing
from pathlib import Path

import psutil
import pytest

import nplm_tui
from engine.config.exercises import hand_out, unsolved
from engine.errors import MemoryInUseError, UserError, is_machine_fault
from engine.experiment import opening
from engine.fit import race
from engine.fit.record import FitRecord
from engine.job import finish
from engine.runs.folder import RunFolder, find_runs
from engine.sweeps import run as sweep_module
from engine.sweeps.plan import grid
from tests.helpers import assert_same_run, command, tiny, train, wait_for, write_preset, write_words

NO_MEMORY = [
    MemoryError(),
    RuntimeError("CUDA out of memory. Tried to allocate 2.00 GiB"),
    MemoryInUseError("The model needs more memory than is free."),
]
FAILING_DISK = [OSError(errno.EDQUOT, "Disk quota exceeded"), OSError(errno.EIO, "Input/output error")]


def fail_to_build(monkeypatch, fault, when):
    real = opening.build_task

    def build(config, *rest, **keywords):
        if when(config):
            raise type(fault)(*fault.args)
        return real(config, *rest, **keywords)

    monkeypatch.setattr(opening, "build_task", build)


def states(folder):
    return [run.status().status for run in sorted(find_runs(Path(folder)), key=lambda run: run.path)]


@pytest.mark.parametrize(
    ("cause", "expected"), [(FAILING_DISK[1], True), (FileNotFoundError(errno.ENOENT, "No such file"), False)]
)
def test_rewording_an_error_does_not_change_whose_fault_it_is(cause, expected):
    with pytest.raises(UserError) as caught:
        try:
            raise cause
        except OSError:
            raise UserError("words.txt cannot be read.") from None
    assert is_machine_fault(caught.value) == expected


@pytest.mark.parametrize("fault", NO_MEMORY + FAILING_DISK, ids=repr)
def test_a_queue_keeps_every_run_and_goes_past_only_a_lack_of_memory(fault):
    presets = [
        write_preset(tiny(lr=lr), f"{name}.toml") for name, lr in zip("abc", (0.1, 0.2, 0.3), strict=True)
    ]
    with pytest.MonkeyPatch.context() as monkeypatch:
        fail_to_build(monkeypatch, fault, lambda config: config.train.lr == 0.2)
        result = command("run", *presets, "--out", "q", "--json")
    assert "nplm-tui resume q/b-1" in result.refusal
    assert states("q") == ["finished", "stopped", "finished" if fault in NO_MEMORY else "stopped"]
    assert command("resume", "q").status == 0
    assert states("q") == ["finished"] * 3


@pytest.mark.parametrize("fault", NO_MEMORY + FAILING_DISK, ids=repr)
def test_a_sweep_does_the_same(fault, monkeypatch):
    monkeypatch.setattr(sweep_module, "ALL_THREADS", 1)
    arguments = ("sweep", write_preset(tiny()), "--vary", "train.lr=0.1,0.2,0.3", "--json")
    with pytest.MonkeyPatch.context() as failing:
        fail_to_build(failing, fault, lambda config: config.train.lr == 0.2)
        assert "The same command continues" in command(*arguments).refusal
    assert states("runs") == ["finished", "stopped", "finished" if fault in NO_MEMORY else "stopped"]
    assert [row["finished"] for row in command(*arguments).json["rows"]] == [1, 1, 1]


@pytest.mark.parametrize("fault", NO_MEMORY + FAILING_DISK, ids=repr)
def test_a_fit_stops_with_no_candidate_failed(fault, monkeypatch):
    monkeypatch.setattr(race, "entries", lambda *_: [])
    with pytest.MonkeyPatch.context() as failing:
        fail_to_build(failing, fault, lambda _: True)
        assert "nplm-tui resume fit" in command("fit", write_words(), "--out", "fit").refusal
    assert [each.status for each in FitRecord.read(RunFolder(Path("fit"))).candidates] == ["training"]
    assert {each["status"] for each in command("resume", "fit", "--json").json["candidates"]} == {"finished"}


def test_a_sweep_takes_over_the_run_of_a_helper_that_was_killed(monkeypatch):
    monkeypatch.setattr(sweep_module, "ALL_THREADS", 2)
    others = set(psutil.Process().children())
    config = tiny(steps=3000, eval_every=1000)
    with closing(sweep_module.sweep(config, "tiny", grid(["seed=1,2"]), 1, Path("runs"))) as job:
        next(_ for _ in job if any(run.steps_file.exists() for run in find_runs()))
        [helper] = set(psutil.Process().children()) - others
        [theirs] = (run for run in find_runs() if run.config().seed == 2)
        wait_for(lambda: theirs.steps_file.exists() and theirs.steps_file.stat().st_size)
        helper.kill()
        assert [(row.finished, row.error) for row in finish(job).rows] == [(1, None)] * 2
    assert_same_run(theirs, train(theirs.config()))


def test_a_run_from_python_is_kept(monkeypatch):
    fail_to_build(monkeypatch, MemoryError(), lambda _: True)
    with pytest.raises(MemoryError):
        nplm_tui.train(write_preset(tiny()))
    assert states("runs") == ["stopped"]


def test_an_empty_exercise_file_is_written_again_and_an_attempt_is_not():
    file = Path("attempt.py")
    file.touch()
    assert hand_out("cross_entropy", file) and file.read_text("utf-8") == unsolved("cross_entropy")
    file.write_text("# mine")
    assert not hand_out("cross_entropy", file) and file.read_text() == "# mine"
