"""Prompts and answers."""

import json
import random
from operator import attrgetter
from pathlib import Path

import pytest

import nplm_tui
from engine.data.pairs import load_pairs
from engine.experiment.loaded import LoadedRun
from engine.experiment.opening import build_task
from engine.job import finish
from tests.engine.models.test_conformance import config_of
from tests.helpers import assert_same_run, command, resume, train, write_categories, write_preset

prompt_of, answer_of = attrgetter("prompt"), attrgetter("answer")
some_families = pytest.mark.parametrize("family", ["mlp", "gru", "gpt"])


def by_category(family="gpt", values=None, **settings):
    data = {"data.kind": "pairs", "data.source": str(write_categories())}
    return config_of(family, data | (values or {}), **settings)


def reversing(family="gpt", values=None, **settings):
    pick = random.Random(0)
    words = sorted({"".join(pick.choices("abcde", k=pick.randint(2, 4))) for _ in range(600)})
    Path("back.csv").write_text("question,answer\n" + "".join(f"{word},{word[::-1]}\n" for word in words))
    data = {"data.kind": "pairs", "data.source": str(Path("back.csv").resolve()), "model.dropout": 0.0}
    return config_of(family, data | (values or {}), **settings)


def texts(*arguments):
    return [each["text"] for each in command("sample", *arguments, "--seed", 0, "--json").json["samples"]]


@some_families
def test_a_category_steers_the_samples_and_is_no_part_of_them(family):
    run = train(by_category(family, steps=200, batch_size=32))
    for prompt, letters in (("Soft", "lmnsae"), ("HARD ONES", "kptdou")):
        assert sum(set(text) <= set(letters) for text in texts(run.path, "--prompt", prompt, "-n", 20)) >= 18
    to_order = texts(
        run.path, "--prompt", "Soft", "--starts-with", "la", "--max-length", 6, "--new", "--unique"
    )
    assert len(set(to_order)) == 10 and all(text.startswith("la") for text in to_order)
    assert not set(to_order) & set(Path("kinds/Soft.txt").read_text().split())


def test_with_no_prompt_it_says_which_it_chose_and_a_wrong_one_is_named():
    run = train(by_category())
    assert {line.partition(" -> ")[0] for line in command("sample", run.path).out.splitlines()} == {
        "Soft",
        "hard ones",
    }
    assert "Did you mean Soft?" in command("sample", run.path, "--prompt", "Sofft").refusal
    assert "hard ones" in command("sample", run.path, "--prompt", "xyz").refusal


@some_families
def test_only_answers_are_scored(family):
    config = reversing(family)
    run, held_out = train(config), load_pairs(config.data).dialogues["val"]
    model = nplm_tui.load(run.path, "latest")
    sizes = [len(answer_of(pair)) + 1 for pair in held_out]
    nats = [
        model.score(answer_of(pair), prompt=prompt_of(pair)) * n
        for pair, n in zip(held_out, sizes, strict=True)
    ]
    assert run.status().metrics["val_loss"] == pytest.approx(sum(nats) / sum(sizes), abs=1e-5)

    batch = finish(build_task(config)).overfit_batch(1)
    first = load_pairs(config.data).dialogues["train"][0]
    assert batch.count == int((batch.targets >= 0).sum()) == len(answer_of(first)) + 1


@pytest.mark.parametrize(("family", "steps"), [("mlp", 40), ("gpt", 120)])
def test_accuracy_is_the_share_of_greedy_answers_that_are_right(family, steps):
    config = reversing(family, {"model.embedding_dim": 16}, steps=steps, batch_size=32)
    run, held_out = train(config), load_pairs(config.data).dialogues["val"]
    model = nplm_tui.load(run.path, "latest")
    right = [model.sample(1, prompt=prompt_of(pair), temperature=0) == [answer_of(pair)] for pair in held_out]
    assert 0 < sum(right) < len(right)
    assert model.evaluate()["accuracy"] == pytest.approx(sum(right) / len(right))
    assert "val_accuracy" in json.loads(run.log_file.read_text().splitlines()[-1])["metrics"]


@some_families
@pytest.mark.parametrize("optimizer", ["sgd", "muon"])
def test_resuming_is_exact(family, optimizer):
    config = reversing(family, optimizer=optimizer)
    assert_same_run(resume(train(config, until=7)), train(config))


@pytest.mark.parametrize(("family", "advice"), [("gpt", "model.block_size = 10"), ("bigram", '"gpt"')])
def test_a_context_that_would_lose_the_prompt_is_refused(family, advice):
    preset = write_preset(reversing(family, {"model.block_size": 9}))
    for name in ("run", "data"):
        refusal = command(name, preset).refusal
        assert "would lose the prompt" in refusal and advice in refusal


def test_sampling_never_goes_on_without_the_prompt():
    run = train(reversing(steps=1))
    assert all(len(text) <= 3 for text in texts(run.path, "--prompt", "abcdeabc", "-n", 30))
    assert "sees only 12" in command("sample", run.path, "--prompt", "a" * 11).refusal


def test_what_is_held_out_is_new_to_the_model():
    Path("both.tsv").write_text("".join(f"{kind}\tw{n}\n" for kind in "ab" for n in range(50)) + "lone\tx\n")
    splits = load_pairs(by_category(values={"data.source": "both.tsv"}).data).dialogues
    assert not set(map(answer_of, splits["train"])) & set(map(answer_of, splits["val"]))
    assert set(map(prompt_of, splits["train"])) == {"a", "b", "lone"}

    Path("twice.tsv").write_text("".join(f"q{n}\t{answer}\n" for answer in "xy" for n in range(50)))
    splits = load_pairs(by_category(values={"data.source": "twice.tsv"}).data).dialogues
    assert not set(map(prompt_of, splits["train"])) & set(map(prompt_of, splits["val"]))


def test_columns_that_could_go_either_way_are_asked_for():
    Path("towns.csv").write_text("name,country\n" + "".join(f"t{n},c{n % 2}\n" for n in range(40)))
    assert "data.prompt_column" in command("data", "gpt-pairs", "--set", "data.source=towns.csv").refusal


@pytest.mark.parametrize("tokenizer", ["char", "word", "bpe"])
def test_the_other_commands_take_pairs(tokenizer):
    config = reversing(values={"data.tokenizer": tokenizer, "data.min_count": 1, "data.max_unknown": 1.0})
    preset, run = write_preset(config.with_values({"probe.lr_steps": 20})), train(config).path
    assert " -> " in command("data", preset).out
    for arguments in (("lr-find", preset), ("trace", run, "ab -> b"), ("score", run, "--file", "back.csv")):
        assert command(*arguments).status == 0
    assert command("report", run, "--to", "r.html", "--lr-seconds", 0).status == 0
    assert "Give one, such as" in command("score", run, "ba").refusal


def test_a_few_pairs_can_be_memorised():
    assert command("overfit", write_preset(reversing()), "--json").json["passed"]


def test_training_further_keeps_what_a_category_means():
    base = train(by_category(steps=30))
    Path("kinds/A new one.txt").write_text("\n".join(f"z{n}" for n in range(200)))
    values = {"finetune.base": str(base.path.resolve()), "data.allow_overlap": True}
    old, new = LoadedRun(base), LoadedRun(train(by_category(values=values), until=0))
    assert old.tokenizer.added["Soft"] != new.tokenizer.added["Soft"]
    assert old.model.embedding.weight[old.tokenizer.added["Soft"]].equal(
        new.model.embedding.weight[new.tokenizer.added["Soft"]]
    )


def test_an_instruction_is_given_with_its_input():
    rows = [
        {"instruction": "Reverse", "input": "ab", "output": "ba"},
        {"instruction": "Greet", "input": "", "output": "hi"},
    ]
    Path("tasks.json").write_text(json.dumps(rows))
    splits = load_pairs(by_category(values={"data.source": "tasks.json"}).data).splits
    assert sorted(splits["train"] + splits["val"]) == ["Greet\0hi", "Reverse\n\nab\0ba"]
