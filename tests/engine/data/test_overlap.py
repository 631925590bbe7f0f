"""Validation that a model has trained on is refused, or measured and shown beside the loss."""

import shutil
from pathlib import Path

import pytest

from engine.data.overlap import text_overlap
from engine.runs.checkpoint import read_header
from tests.engine.finetune.tables import labelled
from tests.helpers import command, tiny, train, write_preset, write_words


def text(seed, count=3000):
    return write_words(f"text{seed}.txt", count, seed).read_text()


@pytest.mark.parametrize("share", [0, 0.25, 0.5, 1])
def test_the_share_of_a_text_that_stands_in_another_is_measured(share):
    seen, fresh = text(1), text(2)
    held_out = seen[777 : 777 + int(8000 * share)] + fresh[: int(8000 * (1 - share))]
    assert text_overlap(seen, held_out) == pytest.approx(share, abs=0.01)


@pytest.mark.parametrize("kind", ["lines", "text"])
@pytest.mark.parametrize("key", ["data.val_source", "data.test_source"])
@pytest.mark.parametrize("name", ["words.txt", "copy.txt"])
def test_the_same_file_is_refused(kind, key, name):
    preset = write_preset(tiny(values={"data.kind": kind}))
    shutil.copy("words.txt", "copy.txt")
    assert "is the same data" in command("run", preset, "--set", f"{key}={name}").refusal


@pytest.mark.parametrize("values", [{"data.kind": "text"}, {"data.split": "shuffled"}])
def test_other_overlap_is_shown_beside_the_loss(values):
    Path("words.txt").write_text(text(1, 300) * 2)
    result = command("run", write_preset(tiny(values=values)), "--json").json
    assert result["val_overlap"] > 0.6 and "is also in train" in result["notes"][0]
    assert command("eval", result["run_dir"], "--json").json["overlap"] == result["val_overlap"]


def on_the_same_table(values):
    table = labelled().data.source
    return tiny("gpt", {"data.source": table, "data.text_columns": ["a"], "model.block_size": 16} | values)


@pytest.mark.parametrize("values", [{"data.fractions": [0.5, 0.5, 0.0]}, {"data.split": "ordered"}])
def test_a_base_never_trains_on_the_validation_rows(values):
    recipe = on_the_same_table({})
    following = labelled(
        values=values | {"finetune.base": str(Path(write_preset(recipe, "base.toml")).absolute())}
    )
    assert read_header(train(following).checkpoint_file()).manifest.base_overlap == {}

    leaking = write_preset(labelled(values=values | {"finetune.base": str(train(recipe).path.absolute())}))
    assert "The base has trained on" in command("run", leaking).refusal
    assert command("run", leaking, "--set", "data.allow_overlap=true", "--json").json["val_overlap"] > 0.4


@pytest.mark.parametrize("kind", ["pairs", "labelled"])
def test_a_run_is_a_base_for_its_own_data_though_its_rows_share_parts(kind):
    rows = [f"ask {number},fact {number % 5},{'ab'[number % 2]}" for number in range(60)]
    Path("facts.csv").write_text("\n".join(["prompt,answer,label", *rows]))
    data = {"data.source": str(Path("facts.csv").resolve()), "data.kind": kind, "model.block_size": 24}
    if kind == "labelled":
        data |= {
            "data.text_columns": ["prompt", "answer"],
            "data.label_column": "label",
            "finetune.base": "none",
        }
    base = train(tiny("gpt", data, steps=2))
    further = train(tiny("gpt", data | {"finetune.base": str(base.path.resolve())}, steps=2))
    assert read_header(further.checkpoint_file()).manifest.base_overlap == {}


def test_what_a_base_on_other_data_has_seen_is_measured():
    base = train(tiny("gpt", {"data.split": "ordered"}))
    Path("other.txt").write_text(text(5, 90) + "\n".join(Path("words.txt").read_text().split()[:10]))
    values = {"data.source": str(Path("other.txt").absolute()), "finetune.base": str(base.path.absolute())}
    values |= {"data.split": "ordered", "data.fractions": [0.8, 0.2, 0.0]}
    result = command("run", write_preset(tiny("gpt", values)), "--json").json
    assert result["val_overlap"] == pytest.approx(0.5, abs=0.1)
    assert command("eval", result["run_dir"], "--json").json["overlap"] == result["val_overlap"]
