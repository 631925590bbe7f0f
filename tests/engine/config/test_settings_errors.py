"""A bad setting gets a message that names it, exit status 2, and no run folder."""

from pathlib import Path

import pytest

from engine.config.files import load_config
from tests.helpers import command, tiny, train


@pytest.mark.parametrize(
    ("assignments", "words"),
    [
        (["train.learning_rat=0.1"], ["train.learning_rat", "Did you mean train.lr?"]),
        (["lr=0.1"], ["Did you mean train.lr?"]),
        (["train.seed=3"], ["Did you mean seed?"]),
        (["train.lr"], ["train.lr needs a value"]),
        (["train.lr=inf"], ["train.lr", "finite"]),
        (["train.lr=nan"], ["train.lr", "finite"]),
        (["train.lr=0"], ["train.lr", "greater than 0"]),
        (["train.lr=0,1"], ["train.lr", "0,1"]),
        (["train.steps=true"], ["train.steps", "integer"]),
        (["train.steps=2.5"], ["train.steps", "integer"]),
        (["train.optimizer=adam"], ["train.optimizer", "adamw"]),
        (["train.compile=maybe"], ["train.compile"]),
        (["device=gpu"], ["device", "cuda"]),
        (["seed=-1"], ["seed"]),
        (["data.fractions=0.5,0.4,0.4"], ["data.fractions", "add up to 1"]),
        (["data.source="], ["data.source"]),
        (["data.source=missing.txt"], ["missing.txt", "does not exist"]),
        (["data.kind=labelled"], ["[finetune]"]),
        (["model.type=gpt", "model.embedding_dim=65", "model.heads=4"], ["embedding_dim (65)", "Try 64"]),
    ],
)
def test_a_bad_assignment_is_named(assignments, words):
    message = command("run", "mlp", *(f"--set={each}" for each in assignments)).refusal
    assert all(word in message for word in words), message
    assert not list(Path().glob("runs/*"))


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("[train]\nlearning_rat = 0.1", ["train.learning_rat", "train.lr"]),
        ("", ["mine.toml", "no settings"]),
        ('[data]\nsource = "NAMES"', ["Did you mean names?"]),
        ("[trian]\nlr = 0.1", ["trian", "[train]"]),
        ("[train]\nlr = inf", ["train.lr"]),
        ("[train]\nlr = 0.1\nlr = 0.2\n", ["mine.toml", "line 3"]),
        ('[train]\nlr = "fast"\nsteps = 0', ["train.lr", "train.steps"]),
        ('model = "gpt"', ["[model]"]),
        ("[train.lr]\nvalue = 1", ["train.lr"]),
        ('extends = "mine.toml"', ["extends itself"]),
        ('extends = "mpl"', ["mpl", "Did you mean mlp?"]),
        ("[[changes]]\nstep = 5\nset = { model.layers = 2 }", ["model.layers", "during a run"]),
        ("[[changes]]\nset = { train.lr = 1 }", ["[[changes]]", "step"]),
        (
            "changes = [{ step = 5, set = { train.lr = -1 } }, { step = 9, set = { train.lr = 1 } }]",
            ["train.lr = -1"],
        ),
        ("format = 99\n[train]\nwarp = 9", ["mine.toml", "newer"]),
    ],
)
def test_a_bad_file_is_explained(text, words):
    Path("mine.toml").write_text(text)
    message = command("run", "mine.toml").refusal
    assert all(word in message for word in words), message


def test_a_data_file_given_as_the_preset_gets_the_command_that_was_meant():
    Path("towns.txt").write_text("New York\nOslo\n")
    assert "--set data.source=towns.txt" in command("run", "towns.txt").refusal


def test_a_misspelt_preset_gets_its_near_miss():
    assert "Did you mean gpt-names?" in command("run", "gpt_names").refusal


@pytest.mark.parametrize(
    ("preset", "assignments", "why"),
    [
        ("mlp", ["model.heads=5"], "model.type is mlp"),
        ("bigram", ["train.lr=1"], "model.type is bigram"),
        ("mlp", ["train.schedule=constant", "train.decay_start=0.5"], "train.schedule is constant"),
        ("mlp", ["data.min_count=2"], "data.tokenizer is char"),
        ("mlp", ["data.encoding=gbk"], "names is built in"),
        ("mlp", ["train.steps=5", "train.epochs=1"], "each say how long"),
        ("finetune-names", ["model.layers=1"], "the base decides"),
        ("finetune-names", ["data.tokenizer=bpe"], "the base decides"),
        ("finetune-names", ["finetune.base=none", "finetune.context=8"], "finetune.base is none"),
    ],
)
@pytest.mark.parametrize("name", ["run", "data", "lr-find", "overfit", "open"])
def test_a_setting_that_would_do_nothing_is_refused(name, preset, assignments, why):
    options = [word for assignment in assignments for word in ("--set", assignment)]
    assert why in command(name, preset, *options).refusal
    assert not Path("runs").exists()


@pytest.mark.parametrize("name", ["resume", "fork"])
def test_a_run_refuses_a_setting_that_would_do_nothing(name):
    run = train(tiny(), until=5)
    assert "train.optimizer is sgd" in command(name, run.path, "--set", "train.beta1=0.5").refusal
    assert list(Path("runs").iterdir()) == [run.path]


def test_a_setting_that_every_variant_overrides_is_refused():
    assert "no effect" in command("sweep", "mlp", "--vary", "train.lr=1,2", "--set", "train.lr=3").refusal


@pytest.mark.parametrize(
    ("key", "typed", "value"),
    [
        ("train.steps", "1e3", 1000),
        ("train.steps", "200_000", 200_000),
        ("train.lr", "1", 1.0),
        ("train.compile", "True", True),
        ("train.threads", "none", None),
        ("data.delimiter", "none", "none"),
        ("data.encoding", "'gbk'", "gbk"),
        ("data.fractions", "[0.9, 0.1, 0]", [0.9, 0.1, 0.0]),
        ("data.text_columns", "first name, 2", ["first name", 2]),
        ("data.text_columns", '["a, b"]', ["a, b"]),
        ("data.text_columns", "nan,1.5", ["nan", "1.5"]),
    ],
)
def test_typed_values_mean_what_they_look_like(key, typed, value):
    assert load_config("mlp", [f"{key}={typed}"]).get(key) == value
