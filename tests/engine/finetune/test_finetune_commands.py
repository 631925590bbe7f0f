from pathlib import Path

import pytest

from engine.events import LabelResults, NearestWords, Predicted
from engine.job import finish
from engine.runs.folder import RunFolder
from engine.service import commands
from engine.service.open_run import OpenRun
from tests.engine.finetune.tables import SHAPES, labelled
from tests.helpers import assert_same_run, command, replies, tiny, train, write_preset


def test_a_classifier_answers_texts_and_files_after_its_table_is_gone():
    run = train(labelled(steps=60, eval_every=60)).path
    Path("table.csv").unlink()
    answer = command("predict", run, "blko", "--json").json
    assert answer["label"] == "o"
    assert list(answer["probabilities"]) == ["a", "e", "o"]
    assert sum(answer["probabilities"].values()) == pytest.approx(1)

    Path("ask.txt").write_text("blko\nDÅka\n" + "b" * 40, "utf-8")
    asked = command("predict", run, "--file", "ask.txt", "--json")
    first, second, _ = asked.json["predictions"]
    assert first["probabilities"] == pytest.approx(answer["probabilities"], abs=1e-5)
    assert (second["text"], second["label"]) == ("DÅka", "a")
    assert "'Å'" in asked.err and "Cropped 1 row" in asked.err
    assert "blko" in command("predict", run, "blko").out
    assert len(command("sample", run, "-n", 3, "--json").json["samples"]) == 3


def test_pairs_and_choices_are_asked_by_their_parts():
    graded, choosing = (train(labelled(shape)).path for shape in ("similarity", "choice"))
    score = command("predict", graded, "bda", "klmo", "--json").json["score"]
    assert 80 < score < 160
    assert command("predict", graded, "klmo | bda", "--json").json["score"] == pytest.approx(score)
    assert "two texts" in command("predict", graded, "bda").refusal
    assert list(command("predict", choosing, "b", "ka", "ko", "ke", "--json").json["probabilities"]) == list(
        "123"
    )
    assert len(command("predict", choosing, "--file", "table.csv", "--json").json["predictions"]) == 160


def test_a_plain_language_model_has_nothing_to_predict():
    run = train(tiny()).path
    assert "finetune-names" in command("predict", run, "emma").refusal
    assert "finetune-names" in command("results", run).refusal


def test_results_agree_with_the_run_and_with_predict():
    run = train(labelled(steps=2))
    results = command("results", run.path, "--json").json
    confusion, mistakes = results["confusion"], results["mistakes"]
    right, total = sum(row[n] for n, row in enumerate(confusion)), sum(map(sum, confusion))
    assert right / total == results["accuracy"] == run.status().metrics["val_accuracy"]
    assert command("eval", run.path, "--json").json["accuracy"] == results["accuracy"]
    assert len(mistakes) == total - right > 0
    assert mistakes == sorted(mistakes, key=lambda mistake: -mistake["confidence"])
    worst = command("predict", run.path, mistakes[0]["text"], "--json").json
    assert worst["probabilities"][mistakes[0]["predicted"]] == pytest.approx(
        mistakes[0]["confidence"], abs=1e-5
    )
    assert "true \\ predicted" in command("results", run.path).out
    assert "off by" in command("results", train(labelled("similarity", steps=2)).path).out


@pytest.mark.parametrize("shape", SHAPES)
def test_each_shape_passes_the_overfit_check(shape):
    preset = write_preset(labelled(shape, {"probe.overfit_examples": 6, "model.embedding_dim": 16}))
    report = command("overfit", preset, "--json").json
    assert report["passed"] and report["steps"] < 500


def test_data_lr_finder_and_sweep_take_a_labelled_task():
    preset = write_preset(labelled(values={"model.block_size": 7, "probe.lr_steps": 20}, epochs=0.5))
    long = sum(len(line.split(",")[0]) > 5 for line in Path("table.csv").read_text().splitlines())
    assert command("data", preset, "--json").json["truncated"] == long > 0
    assert len(command("lr-find", preset, "--json").json["rates"]) > 5
    rows = command("sweep", preset, "--vary", "finetune.lm_weight=0.5", "--json").json["rows"]
    assert 0 <= rows[0]["val_accuracy_mean"] <= 1


def test_asking_during_training_leaves_the_run_as_it_was():
    run = OpenRun(Path("runs"))

    def last(question):
        return replies(question.job(run))[-1]

    def ask():
        results, predicted = last(commands.Results()), last(commands.Predict(("bka",)))
        assert isinstance(results, LabelResults) and isinstance(predicted, Predicted)
        assert isinstance(last(commands.Neighbours("a")), NearestWords)
        assert last(commands.Inspect()).heatmaps

    finish(commands.Start(labelled(), "asked").job(run))
    while run.state.is_writer:
        finish(run.train_a_little())
        ask()
    assert_same_run(RunFolder(run.state.run_dir), train(labelled()))
