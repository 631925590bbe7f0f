"""score --file and predict --file read a file as the run's data was read."""

from pathlib import Path

import openpyxl
import pytest

from engine.data.corpus import load_corpus
from tests.helpers import command, tiny, train

WORDS = [a + b + c for a in "bdé" for b in "aeio" for c in "klmn"]


def trained_on(name, model="mlp", **settings):
    values = {"source": str(Path(name).resolve())} | settings
    config = tiny(model, {f"data.{key}": value for key, value in values.items()}, steps=2)
    return config, train(config).path


def scored(run, *arguments):
    return [row["text"] for row in command("score", run, "--file", *arguments, "--json").json["rows"]]


def test_paragraphs_in_latin_1_score_as_eval_says():
    Path("poems.txt").write_text("\n\n".join(f"{word}\n{word}é" for word in WORDS), "latin-1")
    config, run = trained_on("poems.txt", items="paragraphs", encoding="latin-1")
    poems = load_corpus(config.data).splits["val"]
    Path("val.txt").write_text("\n\n".join(poems), "latin-1")
    result = command("score", run, "--file", "val.txt", "--json").json
    assert [row["text"] for row in result["rows"]] == poems
    assert result["loss"] == pytest.approx(command("eval", run, "--json").json["loss"], abs=1e-5)
    assert "data.encoding" in result["notes"][0]

    Path("utf8.txt").write_text("béé\nba", "utf-8")
    assert scored(run, "utf8.txt", "--set", "data.encoding=utf-8") == ["béé\nba"]


def test_numbered_columns_and_a_header_apply_to_a_table_and_not_to_a_list():
    Path("a.csv").write_text("n;w\n" + "".join(f"{n};{word}\n" for n, word in enumerate(WORDS)), "utf-8")
    _, run = trained_on("a.csv", text_columns=[2], header=True, delimiter="semicolon")
    Path("b.csv").write_text("n;w\n1;bak\n2;dom\n")
    Path("c.txt").write_text("bak\ndom\n")
    assert scored(run, "b.csv") == scored(run, "c.txt") == ["bak", "dom"]


def test_pairs_and_lists_of_answers_have_the_runs_encoding():
    Path("a.csv").write_text("q,a\n" + "".join(f"{word},{word[::-1]}\n" for word in WORDS), "latin-1")
    _, run = trained_on(
        "a.csv", "gpt", kind="pairs", encoding="latin-1", prompt_column="q", answer_column="a"
    )
    Path("b.csv").write_text("a,q\nkaé,éak\n", "latin-1")
    Path("c.txt").write_text("kaé\nlaé\n", "latin-1")
    assert scored(run, "b.csv") == ["éak -> kaé"]
    assert scored(run, "c.txt", "--prompt", "éak") == ["kaé", "laé"]


def write_workbook(name, sheets):
    book = openpyxl.Workbook()
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in [("text", "label"), *rows]:
            sheet.append(row)
    book.save(name)


def test_predict_reads_the_runs_sheet_and_takes_other_settings():
    write_workbook("a.xlsx", {"old": [("bak", "b")], "new": [(word, word[0]) for word in WORDS]})
    data = {"data.source": str(Path("a.xlsx").resolve()), "data.sheet": "new", "data.kind": "labelled"}
    columns = {"data.text_columns": ["text"], "data.label_column": "label", "finetune.base": "none"}
    run = train(tiny("gpt", data | columns, steps=2)).path
    write_workbook("b.xlsx", {"old": [("bak", "")], "new": [("dom", "")]})
    write_workbook("c.xlsx", {"only": [("dom", "")]})
    Path("d.txt").write_text("éak\n", "latin-1")

    def text(*arguments):
        return command("predict", run, "--file", *arguments, "--json").json["text"]

    assert text("b.xlsx") == text("c.xlsx") == "dom"
    assert text("b.xlsx", "--set", "data.sheet=old") == "bak"
    assert text("d.txt", "--set", "data.encoding=latin-1") == "éak"
