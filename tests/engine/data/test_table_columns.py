"""Columns of CSV, TSV and JSON Lines, and telling a table from a list."""

import csv
import io
import json
from pathlib import Path

import pytest

from engine.config import DataSettings
from engine.data.corpus import load_corpus
from engine.data.evaluation_files import read_unlabelled_rows
from engine.data.labelled import Row, load_labelled, read_rows
from engine.data.sources import Sources
from engine.errors import UserError

HEADER = ["id", "text", "label"]
BODY = [
    ["1", "good, très good", "yes"],
    ["2", '"so" bad; sad', "no"],
    ["3", "fine", "yes"],
    ["4", "NA", "no"],
]
ROWS = [Row((text,), (), label) for _, text, label in BODY]
BY_NAME = {"text_columns": ["text"], "label_column": "label"}
BY_NUMBER = {"text_columns": [2], "label_column": 3}


def written(rows, **dialect):
    out = io.StringIO()
    csv.writer(out, **dialect).writerows(rows)
    return out.getvalue()


FORMS = {
    "commas": written([HEADER, *BODY]),
    "semicolons": written([HEADER, *BODY], delimiter=";"),
    "pipes": written([HEADER, *BODY], delimiter="|"),
    "spreadsheet tabs": written([HEADER, *BODY], delimiter="\t"),
    "raw tabs": "\n".join("\t".join(row) for row in [HEADER, *BODY]),
    "all quoted": written([HEADER, *BODY], quoting=csv.QUOTE_ALL),
    "header case": written([[" ID", "Text ", "LABEL"], *BODY]),
    "title": written([["Reviews, 2024"], [], HEADER, *BODY]),
    "padded title": written([["text", "", ""], ["", "", ""], HEADER, *BODY], delimiter=";"),
    "sep line": "sep=;\n" + written([HEADER, *BODY], delimiter=";"),
    "footer": written([HEADER, *BODY, ["Total", "4", ""], ["Source: us"]]),
    "sum": written([HEADER, *BODY, ["Average", "4", "2.5"]]),
    "repeated header": written([HEADER, *BODY[:2], HEADER, *BODY[2:]]),
    "trailing delimiters": written([HEADER, *([*row, ""] for row in BODY)]),
    "json lines": "\n".join(json.dumps({"Text": text, "label": label}) for _, text, label in BODY),
}


@pytest.fixture
def save(tmp_path):
    def save(content, name="table.csv", **settings):
        (tmp_path / name).write_bytes(content.encode())
        return DataSettings(source=str(tmp_path / name), split="ordered", **settings)

    return save


def rows_of(settings, labelled=True):
    return (
        read_rows(Sources(settings))
        if labelled
        else read_unlabelled_rows(Path(settings.source), settings, True, [])
    )


def items_of(settings):
    return [item for part in load_corpus(settings).splits.values() for item in part]


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("name", ["table.csv", "table.txt"])
def test_every_form_gives_the_same_rows(save, form, name):
    assert rows_of(save(FORMS[form], name, **BY_NAME)) == ROWS


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("name", ["table.csv", "table.txt"])
def test_a_table_is_never_taken_for_a_list(save, form, name):
    with pytest.raises(UserError, match=r'data\.text_columns.*data\.delimiter = "none"'):
        load_corpus(save(FORMS[form], name))


def test_a_column_can_be_a_list_or_running_text(save):
    texts = [text for _, text, _ in BODY]
    assert items_of(save(FORMS["title"], text_columns=["text"])) == texts
    assert "".join(items_of(save(FORMS["title"], text_columns=["text"], kind="text"))).splitlines() == texts
    with pytest.raises(UserError, match=r"data\.text_columns"):
        load_corpus(save(FORMS["title"], kind="text"))


@pytest.mark.parametrize(
    "items",
    [
        ["rex", "raptor", "dodo"],
        ["rex", "raptor, the quick", "dodo", "moa", "auk"],
        ["床前明月光，疑是地上霜。", "舉頭望明月，低頭思故鄉。"],
        ['"Oh" she said, and left.', "He stayed.", "Then, at last, he went.", "It rained.", "So; the end."],
        ["{odd", "[even"],
    ],
)
@pytest.mark.parametrize("name", ["list.csv", "list.txt"])
def test_a_list_is_a_list_whatever_its_name(save, items, name):
    assert items_of(save("\n".join(items), name)) == items


def test_the_header_decides_between_two_regular_signs(save):
    assert items_of(save("name,tags\nana,a;b\nrui,c;d\neva,e;f\n", text_columns=["name"])) == [
        "ana",
        "rui",
        "eva",
    ]
    assert items_of(save("name;height\nana;1,6\nrui;1,8\neva;1,7\n", text_columns=["name"])) == [
        "ana",
        "rui",
        "eva",
    ]


def test_whole_lines_can_be_asked_for(save):
    assert items_of(save("Doe, Jo\nRoe, Al\n", delimiter="none")) == ["Doe, Jo", "Roe, Al"]


def test_one_column_from_a_spreadsheet_loses_its_quotes(save):
    assert items_of(save('ana\n"Doe, Jo"\nrui\n')) == ["ana", "Doe, Jo", "rui"]


@pytest.mark.parametrize(
    "settings", [{}, {"header": True}, {"text_columns": ["name"]}, {"text_columns": [1]}]
)
def test_a_lone_columns_header_is_no_item(save, settings):
    assert items_of(save("Name\nana\nrui\n", **settings)) == ["ana", "rui"]
    assert items_of(save("Name\nana\nrui\n", header=False)) == ["Name", "ana", "rui"]


@pytest.mark.parametrize(
    "rows",
    [
        [("dish", "side"), *((f"soup{'p' * n}", "ns"[n % 2]) for n in range(20))],
        [("name", "river"), ("ana", "tejo"), ("rui", "douro")],
        [("place", "river"), *((f"Fa{'r' * n}o", f"Te{'j' * n}o") for n in range(20))],
    ],
)
def test_a_header_over_a_numbered_column_is_never_an_item(save, rows):
    with pytest.raises(UserError, match=r"data\.header"):
        items_of(save(written(rows), text_columns=[1]))


def test_line_breaks_in_a_cell_are_kept(save):
    content = written([["poem", "id"], ["a b \r\n\r\n c", 1], ["d\ne", 2]])
    assert items_of(save(content, text_columns=["poem"])) == ["a b \n\n c", "d\ne"]
    assert items_of(save(content, text_columns=["poem"], line_breaks="space")) == ["a b c", "d e"]


def test_stray_quotes_do_not_merge_tab_separated_rows(save):
    texts = ['"it opens', "between", 'it closes"', "after"]
    settings = save("".join(f"ham\t{text}\n" for text in texts), "sms", text_columns=[2], label_column=1)
    assert [row.texts[0] for row in rows_of(settings)] == texts


def test_numbered_columns_imply_no_header_unless_one_shows(save):
    assert rows_of(save(written(BODY), **BY_NUMBER)) == ROWS
    with pytest.raises(UserError, match=r"line 1 looks like a header.*data\.header"):
        rows_of(save(FORMS["commas"], **BY_NUMBER))
    assert rows_of(save(FORMS["title"], header=True, **BY_NUMBER)) == ROWS
    assert len(rows_of(save(FORMS["commas"], header=False, **BY_NUMBER))) == len(ROWS) + 1


def test_a_header_shows_above_a_few_classes(save):
    content = "text,label\n" + "".join(
        f"{letter},{'yes' if letter < 'f' else 'no'}\n" for letter in "abcdefghijk"
    )
    with pytest.raises(UserError, match="looks like a header"):
        rows_of(save(content, text_columns=[1], label_column=2))


@pytest.mark.parametrize(
    ("content", "settings", "message"),
    [
        (FORMS["commas"], {}, r"'id', 'text', 'label'\. Set data\.text_columns and data\.label_column"),
        (FORMS["commas"], BY_NAME | {"label_column": "lable"}, r"data\.label_column: .*Did you mean label"),
        (FORMS["commas"], BY_NAME | {"text_columns": [0]}, r"data\.text_columns: there is no column 0"),
        (FORMS["json lines"], BY_NAME | {"label_column": "lable"}, r"no field 'lable'\. Did you mean label"),
        ("text,label,Text \na,b,c\n", BY_NAME | {"text_columns": ["TEXT"]}, "2 columns named 'TEXT'"),
        ("text,label\na,x\nb, c,y\nd,x\n", BY_NAME, "line 3 has 3 columns, where the table has 2"),
        ("text,label\n1,a,x\n2,b,y\n3,c,x\n", BY_NAME, "line 2 has 3 columns, where the table has 2"),
        ('text,label\na,x\n"b,y\nc,x\n"d",y\n', BY_NAME, "line 3: a quote opens and is not closed"),
        ('{"text": "a", "label": 1}\n{"text": \n', BY_NAME, "line 2 is not a JSON object"),
        ('{"text": [{"a": 1}], "label": 1}\n', BY_NAME, "line 1: .*'text', which holds a list"),
        ('{"text": "a", "label": ["x", "y"]}\n', BY_NAME, "line 1: .*'label', which holds a list"),
        ("text,label\n", BY_NAME, "is empty: it has 0 rows"),
        ("", {}, "is empty"),
    ],
)
def test_a_fault_is_named(save, content, settings, message):
    with pytest.raises(UserError, match=message):
        rows_of(save(content, **settings))


def test_what_is_skipped_or_doubtful_is_noted(save):
    corpus = load_labelled(
        save("Survey\ntext,label\na,yes\nb,\nc,no\nd,Yes\n,no\n", kind="labelled", **BY_NAME)
    )
    assert corpus.items == 3
    assert corpus.notes == (
        "Skipped 1 line above the table in table.csv.",
        "Skipped 2 rows of table.csv with an empty cell, the first on line 4.",
        "The labels 'Yes' and 'yes' count as one.",
        "No validation row has these labels: no.",
    )


def test_choices_and_decimal_commas(save):
    settings = save(
        "a;b;x;y;n\n1;2;3;4;3,5\n", text_columns=["b", "a"], choice_columns=["x", "y"], label_column="n"
    )
    assert rows_of(settings) == [Row(("2", "1"), ("3", "4"), "3.5")]


def test_json_values_are_cleaned_like_text(save):
    content = (
        '{"text": " e\\u0301\\r\\nx\\ud83d", "label": 0}\n{"text": "b", "label": true}\n{"text": null}\n'
    )
    assert rows_of(save(content, **BY_NAME)) == [Row(("é\nx?",), (), "0"), Row(("b",), (), "true")]


@pytest.mark.parametrize("content", ["id,text\n1,up\n2,down\n", "Text\nup\ndown\n", "up\ndown\n"])
def test_rows_to_predict_need_no_label(save, content):
    assert rows_of(save(content, **BY_NAME), labelled=False) == [Row(("up",), (), ""), Row(("down",), (), "")]


@pytest.mark.parametrize("columns", [BY_NAME, {"text_columns": [1]}, {"text_columns": [2]}])
@pytest.mark.parametrize("name", ["ask.txt", "ask.csv", "ask.tsv"])
def test_each_line_of_plain_text_is_a_row_to_predict(save, columns, name):
    lines = [
        "well, the awful kettle",
        "total",
        "",
        "1. sadly, no",
        '"yes", it is 5',
        "text, he said; 1,000 of it",
    ]
    rows = rows_of(save("\n".join(lines), name, **columns), labelled=False)
    assert [(row.line, *row.texts) for row in rows] == [(n, line) for n, line in enumerate(lines, 1) if line]


@pytest.mark.parametrize(("name", "sign"), [("ask.tsv", "\t"), ("ask.csv", ",")])
def test_a_table_to_predict_is_read_by_the_numbered_columns(save, name, sign):
    content = written([["no", "well, no"], ["yes", "fine"]], delimiter=sign)
    rows = rows_of(save(content, name, text_columns=[2], label_column=1), labelled=False)
    assert [row.texts for row in rows] == [("well, no",), ("fine",)]


def test_the_digest_follows_the_labels_and_not_the_form(save):
    def digest(content):
        return load_labelled(save(content, kind="labelled", **BY_NAME)).digest

    assert (
        digest(FORMS["commas"]) == digest(FORMS["json lines"]) != digest(FORMS["commas"].replace("yes", "si"))
    )
