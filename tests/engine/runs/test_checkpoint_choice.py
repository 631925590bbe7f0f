"""--checkpoint auto: the latest, unless an earlier one is clearly better on validation."""

import json

import pytest

from engine.runs.choice import choose_checkpoint
from tests.helpers import command, tiny, train, write_preset, write_words


def memorising():
    values = {"data.limit": 30, "model.hidden_size": 64, "model.block_size": 6}
    return tiny("mlp", values, steps=300, optimizer="adamw", lr=0.02, batch_size=64)


def test_a_run_that_has_memorised_is_used_at_its_best():
    result = command("run", write_preset(memorising()), "--json").json
    run, best = result["run_dir"], result["best_step"]
    assert 0 < best < result["step"]
    for arguments in (["sample"], ["eval"], ["export", "--to", "out"], ["neighbours", "a"]):
        used = command(arguments[0], run, *arguments[1:], "--json")
        assert used.json["step"] == best and f"Using step {best}" in used.err
    latest = command("eval", run, "--checkpoint", "latest", "--json")
    assert latest.json["loss"] == result["val_loss"] and "Using" not in latest.err
    assert command("fork", run, "--json").json["val_loss"] == result["val_loss"]


def test_a_run_that_is_still_learning_is_used_as_it_is():
    used = command("eval", train(tiny()).path, "--json")
    assert (used.json["step"], used.err) == (20, "")


def test_a_base_is_taken_at_its_best():
    config = memorising().with_values({"finetune.base": str(train(memorising()).path.absolute())})
    preset = write_preset(config.with_values({"train.steps": 1, "train.lr": 1e-9}))
    auto, latest = (
        command("run", preset, "--json"),
        command("run", preset, "--set", "finetune.checkpoint=latest", "--json"),
    )
    assert "From the base: Using step" in auto.err
    assert auto.json["val_loss"] < latest.json["val_loss"] - 1


@pytest.mark.parametrize(
    ("best", "last", "which"),
    [
        ({"val_loss": 2.0}, {"val_loss": 2.03}, "latest"),
        ({"val_loss": 2.0}, {"val_loss": 2.1}, "best"),
        ({"val_loss": 0.3, "val_accuracy": 0.9}, {"val_loss": 0.4, "val_accuracy": 0.93}, "latest"),
        ({"val_loss": 0.3, "val_accuracy": 0.9}, {"val_loss": 0.4, "val_accuracy": 0.89}, "best"),
    ],
)
def test_what_is_clearly_better(best, last, which):
    run = train(tiny(), until=15)
    entries = [{"step": 10, "metrics": best}, {"step": 15, "metrics": last}]
    run.log_file.write_text("".join(json.dumps(entry) + "\n" for entry in entries))
    assert choose_checkpoint(run, "auto")[0] == which


def test_a_short_list_gives_mostly_new_items():
    run = command("run", "mlp", "--set", f"data.source={write_words(count=250)}", "--json").json["run_dir"]
    samples = command("sample", run, "-n", 200, "--seed", 0, "--json").json["samples"]
    assert sum(sample["copied"] for sample in samples) < 60
