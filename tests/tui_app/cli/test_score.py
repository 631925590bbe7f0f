import json
from pathlib import Path

import pytest

from engine.data.corpus import load_corpus
from tests.engine.finetune.tables import labelled
from tests.helpers import command, tiny, train


@pytest.mark.parametrize("family", ["bigram", "ngram", "mlp", "gru", "gpt"])
def test_the_validation_items_score_as_eval_says(family):
    config = tiny("gpt" if family == "gpt" else "mlp", {"model.type": family, "model.block_size": 4})
    run, items = train(config).path, load_corpus(config.data).splits["val"]
    Path("val.txt").write_text("\n".join(items))
    scored = command("score", run, "--file", "val.txt", "--json").json
    assert scored["loss"] == pytest.approx(command("eval", run, "--json").json["loss"], abs=1e-5)
    assert [(row["text"], row["tokens"]) for row in scored["rows"]] == [
        (item, len(item) + 1) for item in items
    ]
    alone = command("score", run, items[3], "--json").json
    assert alone["loss"] == pytest.approx(scored["rows"][3]["loss"], abs=1e-5)


@pytest.mark.parametrize("family", ["mlp", "gpt"])
def test_running_texts_are_scored_apart_and_a_file_whole(family):
    run = train(tiny(family, {"data.kind": "text"})).path
    first, second = command("score", run, "bado\nkemi", "bado\nkemi", "--json").json["rows"]
    assert first == second and first["tokens"] == 9
    Path("text.txt").write_bytes("bado\r\nkemi".encode("utf-16"))
    assert command("score", run, "--file", "text.txt", "--json").json["rows"] == [first]


def test_a_text_that_cannot_be_spelt_is_named_and_costs_only_its_row():
    run = train(tiny()).path
    assert "'é'" in command("score", run, "bé").refusal
    scored = command("score", run, "bé", "ba", "--json").json
    assert [row["loss"] for row in scored["rows"]] == [None, scored["loss"]] and "'é'" in scored["notes"][0]


def test_unknown_words_are_said_to_flatter_the_loss():
    Path("prose.txt").write_text("the cat sat\n" * 200)
    run = train(
        tiny(
            values={
                "data.source": str(Path("prose.txt").resolve()),
                "data.kind": "text",
                "data.tokenizer": "word",
            }
        )
    ).path
    assert "50.0% of the words" in command("score", run, "the dog", "--json").json["notes"][0]


def test_a_table_is_read_by_the_runs_columns_or_by_those_given():
    Path("a.csv").write_text("id,name\n" + "".join(f"{n},{'ab' * (1 + n % 30)}\n" for n in range(30)))
    run = train(
        tiny(values={"data.source": str(Path("a.csv").resolve()), "data.text_columns": ["name"]})
    ).path
    Path("b.csv").write_text("name,id\nba,1\nab,2\n")
    Path("c.jsonl").write_text("".join(json.dumps({"word": word, "n": 1}) + "\n" for word in ("ba", "ab")))
    Path("d.txt").write_text("ba\nab\n")
    for options in (["b.csv"], ["c.jsonl", "--set", "data.text_columns=word"], ["d.txt"]):
        rows = command("score", run, "--file", *options, "--json").json["rows"]
        assert [row["text"] for row in rows] == ["ba", "ab"]


def test_a_long_list_is_scored_in_parts_and_printed_without_rich(monkeypatch):
    run = train(tiny()).path
    Path("long.txt").write_text("bado\nbé\nkemisa\n" * 20, "utf-8")
    expected = command("score", run, "--file", "long.txt").out
    monkeypatch.setattr("engine.tasks.scoring.TEXTS_AT_ONCE", 7)
    monkeypatch.setattr("tui_app.cli.output.LONG_TABLE", 10)
    monkeypatch.setattr("rich.table.Table", None)
    assert command("score", run, "--file", "long.txt").out == expected


def test_what_cannot_be_scored_is_refused():
    run = train(tiny()).path
    assert "either texts or --file" in command("score", run).refusal
    assert "no effect" in command("score", run, "--file", "words.txt", "--set", "train.lr=1").refusal
    assert "use predict" in command("score", train(labelled(steps=1)).path, "ba").refusal
