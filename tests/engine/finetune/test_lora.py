"""LoRA adapters, and their bond with the base."""

import shutil
from pathlib import Path

import pytest
import torch
import transformers

from engine.errors import UserError
from engine.experiment.loaded import LoadedRun
from engine.experiment.opening import build_task
from engine.job import finish
from engine.models.lora import base_names
from engine.runs.checkpoint import read_checkpoint
from engine.training.loop import Trainer
from tests.engine.finetune.llama import chat_config, saved_llama
from tests.engine.finetune.tables import labelled
from tests.engine.test_hub import saved
from tests.engine.test_pairs import by_category
from tests.helpers import assert_same_run, command, resume, tiny, train

SMALL = {"model.block_size": 24}


def on(base, **values):
    return {
        "finetune.base": str(Path(base).resolve()),
        "finetune.lora_rank": 2,
        "data.allow_overlap": True,
    } | values


def hub(kind):
    saved_llama() if kind == "llama" else saved(kind)
    return "model"


EXPERIMENTS = {
    "labels on gpt1": lambda: labelled(values=on(hub("gpt1")), steps=20),
    "labels alone, untied": lambda: labelled(
        values=on(hub("gpt2-untied"), **{"finetune.lm_weight": 0.0}), steps=20
    ),
    "text on gpt2": lambda: tiny("gpt", on(hub("gpt2"), **{"data.kind": "text"})),
    "categories on a run": lambda: by_category(values=on(train(tiny("gpt", SMALL)).path), optimizer="muon"),
    "chat on llama": lambda: hub("llama") and chat_config(),
}
every_experiment = pytest.mark.parametrize("experiment", EXPERIMENTS)


@every_experiment
def test_it_starts_as_the_base_and_only_adapters_move(experiment):
    config = EXPERIMENTS[experiment]()
    adapted, plain = (
        finish(build_task(each)) for each in (config, config.with_values({"finetune.lora_rank": 0}))
    )
    tokens = adapted.example_tokens(12)[None]
    torch.testing.assert_close(adapted.model.eval()(tokens), plain.model.eval()(tokens))

    before = {name: weight.clone() for name, weight in adapted.state_dict().items()}
    Trainer(adapted).take_steps([0.01] * 3)
    moved = {name for name, weight in adapted.state_dict().items() if not weight.equal(before[name])}
    assert not moved & base_names(adapted.model, "model")
    assert {name for name in before if "lora_" in name} <= moved and moved


@every_experiment
def test_a_checkpoint_holds_no_weight_of_the_base_and_resumes_exactly(experiment):
    config = EXPERIMENTS[experiment]()
    run = train(config)
    assert all(
        "lora_" in n or ".rows" in n or n.startswith("head.")
        for n in read_checkpoint(run.checkpoint_file()).weights
    )
    assert_same_run(resume(train(config, until=7)), run)


@every_experiment
def test_merged_it_computes_the_same_and_its_export_needs_no_base(experiment):
    run = train(EXPERIMENTS[experiment]())
    loaded = LoadedRun(run)
    unmerged = finish(loaded.task())
    tokens = unmerged.example_tokens(12)[None]
    expected = unmerged.model.eval()(tokens)
    torch.testing.assert_close(loaded.model.eval()(tokens), expected, atol=1e-4, rtol=1e-4)

    exported = command("export", run.path, "--to", "out", "--json").json
    shutil.rmtree(run.config().finetune.base)
    assert command("eval", "out", "--json").json["loss"] == pytest.approx(
        run.status().metrics["val_loss"], abs=1e-4
    )
    if exported["architecture"]:
        theirs = transformers.AutoModelForCausalLM.from_pretrained("out")
        torch.testing.assert_close(theirs(tokens).logits, expected, atol=1e-4, rtol=1e-4)


def test_a_base_that_is_gone_or_changed_is_named_and_one_that_moved_is_found_again():
    saved_llama()
    run, whole = train(chat_config(), until=10), train(chat_config())
    Path("model").rename("moved")
    assert str(Path("model").resolve()) in command("sample", run.path).refusal
    saved_llama(seed=1)
    for arguments in (("sample",), ("resume",), ("eval",), ("export", "--to", "out")):
        assert "other weights" in command(arguments[0], run.path, *arguments[1:]).refusal
    shutil.copytree("model", "other")
    assert "other weights" in command("resume", run.path, "--set", "finetune.base=other").refusal
    assert command("resume", run.path, "--set", "finetune.base=moved").status == 0
    assert_same_run(run, whole)
    assert command("sample", run.path, "--max-tokens", 2).status == 0


def test_a_base_run_may_train_on_since_its_adapters_keep_a_copy():
    base = train(tiny("gpt"))
    tuned = train(tiny("gpt", on(base.path)))
    before = LoadedRun(tuned).model.state_dict()
    resume(base, {"train.steps": 200})
    torch.testing.assert_close(LoadedRun(tuned).model.state_dict(), before, atol=0, rtol=0)
    [kept] = tuned.path.glob("base-*")
    kept.unlink()
    assert "other weights" in command("sample", tuned.path).refusal


def test_a_run_of_adapters_is_a_base_in_its_turn():
    first = train(tiny("gpt", on(hub("gpt2"))))
    second = train(tiny("gpt", on(first.path)), until=0)
    torch.testing.assert_close(LoadedRun(second).model.state_dict(), LoadedRun(first).model.state_dict())


def test_what_cannot_have_adapters_is_refused():
    with pytest.raises(UserError, match="LoRA is for a GPT"):
        train(tiny(values=on(train(tiny()).path)))
    with pytest.raises(UserError, match="freezes the whole base"):
        tiny("gpt", on("model", **{"finetune.freeze": "blocks"}))
    assert "finetune.base is none" in command("run", "gpt-names", "--set", "finetune.lora_rank=4").refusal
