"""A row holds only runs that are what its label says."""

from contextlib import closing
from pathlib import Path

import pytest

from engine.errors import UserError
from engine.events import SweepReport
from engine.job import finish
from engine.runs.folder import RunFolder, find_runs
from engine.sweeps.plan import grid
from engine.sweeps.run import sweep
from tests.helpers import command, resume, tiny, train, write_preset, write_words


def start(config=None, vary="train.lr=0.01,0.1"):
    return sweep(config or tiny(), "tiny", grid([vary]), 1, Path("runs"))


def tuned_on(base):
    return tiny("gpt", {"finetune.base": str(Path(base).resolve())}, steps=2)


def sweep_dir(config):
    return finish(start(config, "seed=1")).sweep_dir


def test_a_member_that_was_trained_further_is_kept_but_replaced():
    before = finish(start()).rows
    member = resume(RunFolder(before[0].run_dirs[0]), {"train.steps": 200, "train.lr": 0.3})
    after = finish(start()).rows
    assert [row.val_loss_mean for row in after] == [row.val_loss_mean for row in before]
    assert after[0].run_dirs != before[0].run_dirs and after[1].run_dirs == before[1].run_dirs
    assert member.status().step == 200
    assert finish(start()).rows == after


@pytest.mark.parametrize(
    "change", [{"train.lr": 0.5}, {"model.hidden_size": 3}, {"seed": 9}, {"data.limit": 9}]
)
def test_so_is_one_that_was_changed_before_its_first_step(change):
    with closing(start()) as job:
        unstarted = next(event for event in job if isinstance(event, SweepReport)).rows[1].run_dirs
    resume(RunFolder(unstarted[0]), change)
    assert finish(start()).rows[1].run_dirs != unstarted


def test_one_that_is_changed_while_the_sweep_runs_is_left_out():
    with closing(start()) as job:
        [member] = next(event for event in job if isinstance(event, SweepReport)).rows[1].run_dirs
        resume(RunFolder(member), {"train.lr": 0.5})
        row = finish(job).rows[1]
    assert row.val_loss_mean is None and "was changed" in row.error


@pytest.mark.parametrize(("vary", "stays"), [("seed=1", True), ("train.threads=1", False)])
def test_where_a_member_ran_matters_only_if_its_label_says(vary, stays):
    with closing(start(vary=vary)) as job:
        [member] = next(event for event in job if isinstance(event, SweepReport)).rows[0].run_dirs
    resume(RunFolder(member), {"train.threads": 2})
    assert (finish(start(vary=vary)).rows[0].run_dirs == (member,)) == stays


def test_what_a_run_settles_for_itself_is_no_change():
    base = train(tiny("gpt", {"model.embedding_dim": 16, "data.tokenizer": "bpe"}))
    config = tuned_on(base.path).with_values({"train.epochs": 1})
    first = finish(start(config))
    assert [row.finished for row in first.rows] == [1, 1]
    assert finish(start(config)) == first and len(find_runs(first.sweep_dir)) == 2


def test_a_label_cannot_name_a_size_that_the_base_overrules():
    with pytest.raises(UserError, match=r"The base decides model\.layers"):
        finish(start(tuned_on(train(tiny("gpt")).path), "model.layers=2,3"))


def test_a_base_that_was_trained_further_gives_a_new_sweep():
    base = train(tiny("gpt"))
    before = sweep_dir(tuned_on(base.path))
    resume(base)  # it has finished, so this changes nothing
    assert sweep_dir(tuned_on(base.path)) == before
    resume(base, {"train.steps": 30})
    assert sweep_dir(tuned_on(base.path)) != before


def test_so_does_a_base_preset_with_other_settings_or_data():
    def base(steps):
        return write_preset(tiny("gpt", {"data.source": "base.txt"}, steps=steps), "base.toml")

    write_words("base.txt", seed=1)
    folders = {sweep_dir(tuned_on(base(2))), sweep_dir(tuned_on(base(3)))}
    write_words("base.txt", seed=2)
    assert len(folders | {sweep_dir(tuned_on("base.toml"))}) == 3


def test_so_does_a_model_folder_with_other_weights():
    def exported(seed):
        run = train(tiny("gpt", {"model.style": "gpt2", "data.tokenizer": "bpe", "seed": seed}))
        assert command("export", run.path, "--to", f"model{seed}").status == 0
        return Path(f"model{seed}")

    folder, other = exported(1), exported(2)
    before = sweep_dir(tuned_on(folder))
    (other / "model.safetensors").replace(folder / "model.safetensors")
    assert sweep_dir(tuned_on(folder)) != before
