"""An export opens again, with its run gone."""

import shutil
from pathlib import Path

import pytest

import nplm_tui
from tests.engine.finetune.tables import labelled
from tests.engine.models.own import USE_IT, preset, write_model
from tests.engine.models.test_conformance import config_of
from tests.engine.test_pairs import by_category
from tests.helpers import command, train

FORMS = {
    "counts": lambda: config_of("ngram"),
    "batch norm": lambda: config_of({"type": "mlp", "norm": "batch"}),
    "modern": lambda: config_of("gpt", {"data.kind": "text", "data.tokenizer": "bpe"}),
    "gpt2": lambda: config_of({"type": "gpt", "style": "gpt2", "bias": False, "tie_output": False}),
    "gpt1": lambda: config_of({"type": "gpt", "style": "gpt1", "hidden_size": 32}),
    "opt": lambda: config_of({"type": "gpt", "style": "gpt1", "activation": "relu"}),
    "mixture": lambda: config_of({"type": "gpt", "style": "gpt2"}, {"mixture.type": "ngram"}),
    "pairs": by_category,
}


def answers(folder):
    asked = (("sample", folder, "--seed", 1), ("eval", folder), ("trace", folder, ""))
    return [command(*arguments, "--json").json for arguments in asked]


@pytest.mark.parametrize("form", FORMS)
def test_it_answers_as_its_run_did(form):
    run = train(FORMS[form]())
    expected = answers(run.path)
    assert command("export", run.path, "--to", "out").status == 0
    shutil.rmtree(run.path)
    assert answers("out") == expected and not any("error" in each for each in expected)
    assert command("export", "out", "--to", "again").status == 0 and answers("again") == expected
    assert nplm_tui.load("out").status == "finished"


def test_one_for_onnx_opens_too_and_a_users_model_with_it():
    write_model()
    assert command("run", preset(steps=3), *USE_IT, "--out", "run").status == 0
    command("export", "run", "--to", "out", "--format", "onnx")
    assert command("sample", "out", "--seed", 1).out == command("sample", "run", "--seed", 1).out != ""


def test_a_classifier_predicts():
    run = train(labelled("classify", steps=3))
    command("export", run.path, "--to", "out")
    assert (
        command("predict", "out", "bdo", "--json").json == command("predict", run.path, "bdo", "--json").json
    )


def test_it_is_a_base_like_its_run():
    run = train(config_of("gru"))
    command("export", run.path, "--to", "out")
    tuned = [
        train(config_of("gru", {"finetune.base": str(Path(base).resolve())})) for base in (run.path, "out")
    ]
    assert tuned[0].status().metrics == tuned[1].status().metrics


def test_what_it_cannot_do_and_damage_are_named():
    command("export", train(config_of("mlp")).path, "--to", "out")
    assert "finetune.base=out" in command("resume", "out").refusal
    Path("out/model.safetensors").write_bytes(b"cut")
    assert "model.safetensors is cut short" in command("sample", "out").refusal
