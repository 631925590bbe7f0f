import shutil
from pathlib import Path

import pytest
import torch

from engine.config.files import load_config
from engine.data.corpus import load_corpus
from engine.data.labelled import load_labelled
from engine.errors import UserError
from engine.events import Notice, Working
from engine.experiment.opening import build_task
from engine.job import finish
from engine.runs.checkpoint import read_checkpoint
from tests.engine.finetune.tables import built, labelled
from tests.helpers import assert_same_run, command, resume, tiny, train, write_preset, write_words


def contents(folder: Path) -> dict[str, bytes]:
    return {file.name: file.read_bytes() for file in folder.iterdir()}


def test_a_run_gives_its_shape_weights_and_token_ids_and_is_not_altered():
    base = train(tiny("gpt", {"model.embedding_dim": 12}))
    before, old = contents(base.path), read_checkpoint(base.checkpoint_file())
    Path("table.csv").write_text("a,ending\n" + "".join(f"bÅ{n}a,{n % 2}\n" for n in range(30)), "utf-8")
    config = labelled(values={"finetune.base": str(base.path.resolve()), "model.dropout": 0.3})
    task = built(config)
    assert task.config.model == old.header.config.model.model_copy(update={"dropout": 0.3})
    characters = old.header.tokenizer["characters"]
    assert task.tokenizer.encode(characters).tolist() == list(range(1, len(characters) + 1))
    assert task.tokenizer.encode("Å")[0] > len(characters)
    for name, weight in old.weights.items():
        assert torch.equal(task.state_dict()[name][: len(weight)], weight)
    train(config)
    assert contents(base.path) == before


def test_resume_needs_no_base():
    base = train(tiny("gpt"))
    config = labelled(values={"finetune.base": str(base.path.resolve())})
    whole, stopped = train(config), train(config, until=5)
    shutil.rmtree(base.path)
    assert_same_run(resume(stopped), whole)


def test_a_preset_is_trained_once_for_the_same_settings_and_data():
    config = labelled(values={"finetune.base": write_preset(tiny("gpt"))})

    def pretrains() -> bool:
        events = list(build_task(config))
        return any(isinstance(e, Notice) and "Pre-training" in e.text for e in events)

    assert command("data", write_preset(config, "task.toml"), "--json").json["items"] == 160
    assert [pretrains(), pretrains()] == [True, False]
    write_words(seed=1)
    assert pretrains()


def test_interrupted_pretraining_goes_on_to_the_same_base():
    recipe = tiny("gpt")
    config = labelled(values={"finetune.base": write_preset(recipe)})
    job = build_task(config)
    next(e for e in job if isinstance(e, Working) and "pre-training" in e.activity and e.fraction)
    job.close()
    name, plain = "model.blocks.0.mlp.up.weight", read_checkpoint(train(recipe).checkpoint_file())
    assert torch.equal(built(config).state_dict()[name], plain.weights[name])


def test_a_fine_tuned_run_is_a_base_for_another_task():
    first = built(labelled("similarity"))
    second = built(labelled("entail", {"finetune.base": str(train(labelled("similarity")).path)}))
    assert (len(second.tokenizer), second.tokenizer.start) == (len(first.tokenizer), first.tokenizer.start)
    assert second.scheme.classes == ("no", "yes")


@pytest.mark.parametrize("model", ["mlp", "gpt"])
@pytest.mark.parametrize(("before", "after"), [("lines", "text"), ("text", "lines"), ("lines", "lines")])
def test_a_base_trains_further_as_a_language_model(model, before, after):
    base = train(tiny(model, {"data.kind": before}, steps=40, optimizer="adamw", lr=0.03))
    Path("more.txt").write_text(Path("words.txt").read_text() + "zazo\n")
    values = {"data.kind": after, "data.source": "more.txt"}
    further, fresh = (
        finish(build_task(tiny(model, values | {"finetune.base": source})))
        for source in (str(base.path.resolve()), "none")
    )
    assert finish(further.score("val"))["loss"] < finish(fresh.score("val"))["loss"] - 0.15


def test_a_base_that_cannot_serve_is_refused_by_name():
    with pytest.raises(UserError, match="Did you mean gpt-names"):
        built(labelled(values={"finetune.base": "gpt-name"}))
    with pytest.raises(UserError, match="An MLP cannot be fine-tuned on labels"):
        built(labelled(values={"finetune.base": str(train(tiny("mlp")).path)}))
    with pytest.raises(UserError, match="a base of its own"):
        built(labelled(values={"finetune.base": "finetune-names"}))
    with pytest.raises(UserError, match="needs labelled data"):
        train(tiny("gpt", {"finetune.freeze": "all"}))


def test_a_bare_finetune_section_brings_the_papers_recipe():
    Path("bare.toml").write_text('[data]\nkind = "labelled"\n[finetune]\nbase = "none"\n')
    config = load_config("bare.toml")
    assert (config.train.optimizer, config.train.lr, config.train.epochs) == ("adamw", 6.25e-5, 3)
    assert load_config("bare.toml", ["train.steps=7"]).train.epochs is None


def test_finetune_names_validates_on_names_that_neither_stage_trains_on():
    config = load_config("finetune-names")
    table, lines = (
        load_labelled(config.data).splits,
        load_corpus(load_config(config.finetune.base).data).splits,
    )
    trained = {row.texts[0] for row in table["train"]} | set(lines["train"])
    assert table["val"]
    assert trained.isdisjoint(row.texts[0] for row in table["val"])
