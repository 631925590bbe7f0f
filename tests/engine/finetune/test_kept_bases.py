"""A run of LoRA adapters needs nothing that lives only in a cache, or in another run's folder."""

import shutil
from pathlib import Path

import pytest

from engine.data.sources import cache_folder
from engine.runs.checkpoint import read_header
from engine.runs.folder import RunFolder
from tests.helpers import assert_same_run, command, resume, tiny, train, write_preset


def adapters_on(base):
    return tiny("gpt", {"finetune.base": str(Path(base).resolve()), "finetune.lora_rank": 2})


def samples(run):
    return command("sample", run.path, "-n", 3, "--seed", 1, "--json").json["samples"]


def as_format_3_left_it(run):
    """Without a copy of its base."""
    [copy] = run.path.glob("base-*")
    return copy.rename("taken.safetensors")


def test_a_recipe_outlasts_the_cache_and_its_own_file():
    config = adapters_on(write_preset(tiny("gpt"), "base.toml"))
    whole, run = train(config), train(config, until=7)
    shutil.rmtree(cache_folder())
    Path("base.toml").unlink()
    assert command("fork", run.path, "--out", "fork").status == 0
    assert_same_run(resume(run), whole)
    assert_same_run(RunFolder(Path("fork")), whole)
    assert command("export", run.path, "--to", "out").status == 0


def test_a_base_and_its_base_may_be_deleted():
    first = train(tiny("gpt"))
    second = train(adapters_on(first.path))
    whole, third = train(adapters_on(second.path)), train(adapters_on(second.path), until=7)
    expected = samples(whole)
    shutil.rmtree(first.path)
    shutil.rmtree(second.path)
    assert_same_run(resume(third), whole)
    assert samples(third) == expected


@pytest.mark.parametrize("how", ["resume", "fork"])
def test_another_base_is_refused_though_the_run_has_its_copy(how):
    base, other = train(tiny("gpt")), train(tiny("gpt", {"seed": 2}))
    run = train(adapters_on(base.path), until=7)
    assert "other weights" in command(how, run.path, "--set", f"finetune.base={other.path}").refusal
    assert "not trained on" in command("resume", run.path, "--set", "finetune.base=gpt-names").refusal
    base.path.rename("renamed")
    assert command(how, run.path, "--set", "finetune.base=renamed").status == 0


def test_an_older_run_finds_its_base_in_the_cache_and_trains_it_again_if_that_is_cleared():
    config = adapters_on(write_preset(tiny("gpt"), "base.toml"))
    whole, run = train(config), train(config, until=7)
    expected = samples(run)
    as_format_3_left_it(run)
    assert samples(run) == expected

    shutil.rmtree(cache_folder())
    advice = command("sample", run.path).refusal.rpartition("nplm-tui ")[2]
    assert command(*advice.replace("'", "").split()).status == 0
    assert_same_run(run, whole)
    shutil.rmtree(cache_folder())
    assert samples(run) == samples(whole)


def test_an_older_run_trains_its_base_again_after_its_project_has_moved(monkeypatch):
    Path("old").mkdir()
    monkeypatch.chdir("old")
    config = adapters_on(write_preset(tiny("gpt"), "base.toml"))  # which names its data in full
    whole, run = train(config), train(config, until=7)
    as_format_3_left_it(run)
    shutil.rmtree(cache_folder())
    monkeypatch.chdir("..")
    monkeypatch.chdir(Path("old").rename("new"))
    assert_same_run(resume(run), whole)


def test_an_older_run_finds_the_weights_that_its_base_kept_for_it():
    base = train(tiny("gpt"))
    whole, run = train(adapters_on(base.path)), train(adapters_on(base.path), until=7)
    as_format_3_left_it(run).rename(base.format_3_base_file(read_header(run.checkpoint_file()).base.sha256))
    resume(base, {"train.steps": 100})
    assert_same_run(resume(run), whole)
    shutil.rmtree(base.path)
    assert samples(run) == samples(whole)
