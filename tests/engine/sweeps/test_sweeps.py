"""Grids of runs: what they are made of, how they continue, and what they dare to rank."""

import subprocess
import sys
from contextlib import closing
from pathlib import Path

import psutil
import pytest

from engine.errors import UserError
from engine.events import Working
from engine.job import finish
from engine.runs.folder import find_runs
from engine.sweeps import run as sweep_module
from engine.sweeps.plan import grid
from engine.sweeps.run import sweep
from tests.helpers import assert_same_run, command, tiny, train, wait_for, write_preset, write_words


def rows(*options):
    return command("sweep", write_preset(tiny()), *options, "--json").json["rows"]


def test_a_grid_is_every_combination():
    variants = grid(["train.lr=0.1, 1e-1,0.5", "data.fractions=[0.8,0.2,0],[0.5,0.5,0]"])
    assert [label for label, _ in variants][:2] == [
        "lr=0.1, fractions=0.8, 0.2, 0",
        "lr=0.1, fractions=0.5, 0.5, 0",
    ]
    assert variants[3][1] == {"train.lr": 0.5, "data.fractions": [0.5, 0.5, 0]}


@pytest.mark.parametrize(
    ("vary", "words"),
    [
        (["train.lr"], "needs values"),
        (["train.rl=1,2"], "train.rl is not a setting"),
        (["seed=1", "seed=2"], "twice"),
        ([f"{key}={','.join(map(str, range(1, 41)))}" for key in ("seed", "train.steps")], "1,600 runs"),
    ],
)
def test_a_bad_grid_is_refused(vary, words):
    with pytest.raises(UserError, match=words):
        grid(vary)


def test_a_bad_value_is_refused_before_anything_trains():
    assert "train.lr = -1" in command("sweep", write_preset(tiny()), "--vary", "train.lr=0.1,-1").refusal
    assert not find_runs()


def test_rows_hold_the_mean_and_spread_of_ordinary_runs():
    slow, fast, broken = rows("--vary", "train.lr=1e-5,0.3,1e30", "--seeds", 2)
    one, two = (train(tiny("mlp", {"seed": seed}, lr=0.3)).status().metrics["val_loss"] for seed in (1, 2))
    assert fast["settings"] == {"train.lr": 0.3}
    assert (fast["val_loss_mean"], fast["val_loss_std"]) == pytest.approx(
        ((one + two) / 2, abs(one - two) / 2**0.5)
    )
    assert (fast["comparison"], broken["comparison"], broken["val_loss_mean"]) == ("best", "diverged", None)
    assert slow["comparison"].startswith("+")


@pytest.mark.parametrize("vary", ["data.source=words.txt,other.txt", "data.tokenizer=char,word"])
def test_losses_on_other_data_or_tokens_are_not_ranked(vary):
    write_words("other.txt", seed=1)
    assert [row["comparison"] for row in rows("--vary", vary, "--set", "data.max_unknown=1")] == [
        "other data or tokens: not ranked"
    ] * 2


def test_characters_and_pieces_are_ranked_by_bits_per_character_and_words_are_not():
    values = {"data.vocab_size": 300, "data.min_count": 1, "data.max_unknown": 1.0}
    sweep_of = ("sweep", write_preset(tiny(values=values)), "--vary")
    char, bpe, word = command(*sweep_of, "data.tokenizer=char,bpe,word", "--json").json["rows"]
    best, other = sorted((char, bpe), key=lambda row: row["val_bits_per_char_mean"])
    gap = other["val_bits_per_char_mean"] - best["val_bits_per_char_mean"]
    assert (best["rank"], best["comparison"], best["ranked_by"]) == (
        1,
        "best by bits/char",
        "val_bits_per_char",
    )
    assert (other["rank"], other["comparison"]) == (2, f"+{gap:.3f} bits, seed noise unknown")
    assert (word["rank"], word["val_bits_per_char_mean"]) == (None, None)
    table = command(*sweep_of, "data.tokenizer=char,bpe,word").out
    assert "bits/char" in table.splitlines()[0] and f"{best['val_bits_per_char_mean']:.3f}" in table


@pytest.mark.parametrize(
    ("vary", "words"),
    [
        ("model.embedding_dim=65536,8", "A model of"),
        ("model.embedding_dim=1000000,8", "less than or equal"),
        ("model.heads=3,2", "model.heads"),
        ("data.source=missing.txt,words.txt", "missing.txt does not exist"),
        ("finetune.base=missing,none", "is not a run folder"),
    ],
)
def test_a_variant_that_is_refused_costs_only_its_row(vary, words):
    options = ("sweep", write_preset(tiny("gpt")), "--vary", vary, "--seeds", 2)
    refused, fine = command(*options, "--json").json["rows"]
    assert words in refused["error"] and refused["run_dirs"] == []
    assert (fine["finished"], fine["error"]) == (2, None)
    assert len(find_runs()) == 2
    again = command(*options)
    assert again.status == 0 and words in again.out.splitlines()[1]


@pytest.mark.parametrize(
    ("vary", "words"),
    [
        ("model.embedding_dim=65536,64000", "embedding_dim=64000: A model of"),
        ("model.heads=3,5", "model.heads"),
        ("data.source=missing.txt", "missing.txt does not exist"),
    ],
)
def test_a_sweep_with_no_variant_left_is_refused(vary, words):
    assert words in command("sweep", write_preset(tiny("gpt")), "--vary", vary).refusal
    assert not list(Path().glob("runs/*"))


def test_the_notes_are_shown_also_when_every_run_had_finished():
    Path("rows.csv").write_text(
        "text,label\n,a\n" + "".join(f"a long row {n},{'ab'[n % 2]}\n" for n in range(40))
    )
    table = {"data.kind": "labelled", "data.source": "rows.csv", "data.text_columns": ["text"]}
    config = tiny("gpt", table | {"data.label_column": "label", "finetune.base": "none"}, steps=2)
    first, again = (command("sweep", write_preset(config), "--vary", "seed=1,2", "--json") for _ in range(2))
    assert [note.split()[0] for note in first.json["notes"]] == ["Skipped", "Truncated"]
    assert again.json["notes"] == first.json["notes"]
    assert all(again.err.count(note) == 1 for note in first.json["notes"])


def test_an_interrupted_sweep_continues_where_it_stopped():
    arguments = (tiny(), "tiny", grid(["model.block_size=1,2,3"]), 1, Path("runs"))
    with closing(sweep(*arguments)) as job:
        next(
            _
            for _ in job
            if sorted(run.status().status for run in find_runs())[::2] == ["finished", "training"]
        )
        for _ in range(6):
            next(job)
    [done] = (run for run in find_runs() if run.status().status == "finished")
    written = done.checkpoint_file().stat().st_mtime_ns
    report = finish(sweep(*arguments))
    assert [row.finished for row in report.rows] == [1, 1, 1]
    assert done.checkpoint_file().stat().st_mtime_ns == written
    for run in find_runs(report.sweep_dir):
        assert_same_run(run, train(run.config()))


def test_changed_data_starts_another_sweep():
    before = rows("--vary", "seed=1")
    write_words(seed=1)
    assert rows("--vary", "seed=1")[0]["run_dirs"] != before[0]["run_dirs"]


def test_progress_only_moves_forward(monkeypatch):
    monkeypatch.setattr(sweep_module, "REPORT_SECONDS", 0)
    events = sweep(tiny(), "tiny", grid(["seed=1,2,3"]), 1, Path("runs"))
    fractions = [event.fraction or 0 for event in events if isinstance(event, Working)]
    assert fractions == sorted(fractions) and fractions[-1] > 0.6


def test_a_helper_shares_the_work_then_saves_and_leaves_with_the_sweep(monkeypatch):
    monkeypatch.setattr(sweep_module, "ALL_THREADS", 2)
    Path("engine.py").write_text("raise SystemExit('the helper picked up a file of the user')")
    others = set(psutil.Process().children())
    with closing(
        sweep(tiny(steps=10**9, eval_every=10**8), "tiny", grid(["seed=1,2"]), 1, Path("runs"))
    ) as job:
        next(_ for _ in job if any(run.steps_file.exists() for run in find_runs()))
        [helper] = set(psutil.Process().children()) - others
        [theirs] = (run for run in find_runs() if run.config().seed == 2)
        wait_for(lambda: theirs.steps_file.exists() and theirs.steps_file.stat().st_size > 100)
    wait_for(lambda: not helper.is_running() or helper.status() == psutil.STATUS_ZOMBIE)
    assert theirs.status().status == "stopped"
    assert theirs.status().step == theirs.steps_file.stat().st_size // 8


def test_a_helper_loads_numpy_before_it_waits_on_its_input():
    """On Windows, the other order hangs."""
    script = """
import os, sys, threading
from engine.sweeps import queue
threading.Thread.start = lambda _: os._exit(0 if "numpy" in sys.modules else 1)
queue.main()
"""
    assert subprocess.run([sys.executable, "-c", script], input=b"[]\n").returncode == 0


def test_a_setting_that_families_share_takes_any_of_their_values():
    assert [label for label, _ in grid(["model.norm=pre,batch"])] == ["norm=pre", "norm=batch"]
    with pytest.raises(UserError, match="should be"):
        grid(["model.norm=pre,prre"])
