"""One rule for what a label is, in `data` and in training alike."""

from collections import Counter
from pathlib import Path

import openpyxl
import pytest

from engine.data.loading import load_data
from engine.errors import UserError
from engine.tasks.labels.scheme import find_scheme
from tests.engine.finetune.tables import built
from tests.helpers import command, tiny, write_preset


def table(labels, name="table.csv", rows=60):
    lines = [f'{name[0]} text {n},"{labels[n % len(labels)]}"' for n in range(rows)]
    Path(name).write_text("\n".join(["text,label", *lines]), "utf-8")
    return str(Path(name).absolute())


def experiment(source, values=None):
    columns = {"data.text_columns": ["text"], "data.label_column": "label", "finetune.base": "none"}
    return tiny("gpt", {"data.source": source, "data.kind": "labelled"} | columns | (values or {}))


@pytest.mark.parametrize(
    ("train", "val", "classes"),
    [
        (["1", "0"], ["1.0", "0.0", "NaN"], ("0", "1")),
        (["1", "2"], ["+1", "2e0", "N/A", "?"], ("1", "2")),
        (["True", "False"], ["TRUE", "FALSE", "nan"], ("False", "True")),
        (["None", "mild"], ["NA"], ("NA", "None", "mild")),
        (["-1", "5%"], ["−1", "5 %", "#NV", "#DIV/0!"], ("-1", "5")),
        (["a", "A"], ["a"], ("A", "a")),
        (["Paris, FR", "Lyon, FR"], ["Paris"], ("Lyon, FR", "Paris", "Paris, FR")),
    ],
)
def test_labels_that_mean_the_same_are_one_class(train, val, classes):
    config = experiment(table(train), {"data.val_source": table(val, "val.csv", 12)})
    assert built(config).scheme.classes == classes


@pytest.mark.parametrize(
    ("labels", "values", "are_scores"),
    [
        (range(20), {}, False),
        ([0.5, 1.5, 2.5], {}, True),
        (range(20), {"finetune.labels": "score"}, True),
        ([0.5, 1.5, 2.5], {"finetune.labels": "classes"}, False),
    ],
)
def test_data_and_training_agree_on_classes_or_scores(labels, values, are_scores):
    config = experiment(table(list(labels)), values)
    summary = command("data", write_preset(config), "--json").json
    assert bool(summary["scores"]) == (not summary["classes"]) == are_scores
    assert set(built(config).scheme.classes) == set(summary["classes"])


@pytest.mark.parametrize(
    "labels", [["home,tea", "tea,home"], ["a|b", "a", "b"], ["['a', 'b']", "['b', 'a']"]]
)
def test_lists_of_tags_are_refused(labels):
    with pytest.raises(UserError, match=r"several tags.*data\.verbatim"):
        load_data(experiment(table(labels)))
    assert len(built(experiment(table(labels), {"data.verbatim": True})).scheme.classes) == len(labels)


@pytest.mark.parametrize("split", ["grouped", "shuffled"])
@pytest.mark.parametrize("rows", range(60, 70))
def test_every_class_with_enough_rows_is_on_both_sides(split, rows):
    labels = ["usual"] * (rows - 9) + ["rare"] * 3 + ["rarer"] * 4 + ["pair"] * 2
    splits = load_data(experiment(table(labels, rows=rows), {"data.split": split})).splits
    assert {row.label for row in splits["train"]} == set(labels)
    assert {row.label for row in splits["val"]} >= {"usual", "rare", "rarer"}
    assert Counter(row.label for part in splits.values() for row in part) == Counter(labels)


def right_choices(rows, answers="auto"):
    Path("table.csv").write_text("q,a,b,c,label\n" + "".join(f"q{n},{row}\n" for n, row in enumerate(rows)))
    values = {"data.text_columns": ["q"], "data.choice_columns": list("abc"), "data.split": "ordered"}
    config = experiment("table.csv", values | {"finetune.task": "choice", "finetune.answers": answers})
    corpus = load_data(config)
    return find_scheme(config, corpus).targets([row for part in corpus.splits.values() for row in part])


@pytest.mark.parametrize(
    ("rows", "positions"),
    [
        (["5,1,9,1", "2,7,8,2", "4,6,5,5"], [1, 0, 2]),  # only their texts fit every row
        (["x,y,z,1.0", "x,y,z,3"], [0, 2]),
        (["x,y,z,0", "x,y,z,2"], [0, 2]),
        (["x,y,z,B", "x,y,z,C"], [1, 2]),
        (["x,y,z,B)", "x,y,z,C. z"], [1, 2]),
        (["1,2,3,1", "1,2,3,3"], [0, 2]),  # two readings that agree
    ],
)
def test_one_reading_names_the_right_choice_in_every_row(rows, positions):
    assert right_choices(rows) == positions


@pytest.mark.parametrize(
    ("rows", "answers", "positions"),
    [(["3,2,1,1", "3,2,1,3"], "text", [2, 0]), (["x,y,z,1", "x,y,z,2"], "from-0", [1, 2])],
)
def test_two_readings_that_disagree_are_refused_until_one_is_chosen(rows, answers, positions):
    with pytest.raises(UserError, match=rf'finetune\.answers.*"{answers}"'):
        right_choices(rows)
    assert right_choices(rows, answers) == positions


def test_positions_in_some_rows_and_texts_in_others_are_refused():
    with pytest.raises(UserError, match="names none of the 3 choices"):
        right_choices(["x,y,z,1", "x,y,z,z"])


@pytest.mark.parametrize("names", [("test.txt", "dev.txt"), ("train_pos.txt", "train_neg.txt")])
def test_files_that_are_splits_are_not_taken_for_classes(names):
    Path("folder").mkdir()
    for name in names:
        Path("folder", name).write_text("a text\nanother\n")
    with pytest.raises(UserError, match=r"named like a split.*data\.val_source"):
        load_data(experiment("folder"))


def test_a_merged_cell_labels_each_of_its_rows():
    book = openpyxl.Workbook()
    for row in [("text", "label"), ("a", "good"), ("b",), ("c", "bad"), ("d",)]:
        book.active.append(row)
    book.active.merge_cells("B2:B3")
    book.active.merge_cells("B4:B5")
    book.save("book.xlsx")
    splits = load_data(experiment("book.xlsx", {"data.split": "ordered"})).splits
    assert [row.label for part in splits.values() for row in part] == ["good", "good", "bad", "bad"]
