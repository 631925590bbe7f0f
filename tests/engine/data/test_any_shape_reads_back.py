"""A generated list or table, written in any shape that we accept, reads back as the same rows."""

import bz2
import csv
import gzip
import io
import json
import lzma
import random
import textwrap
from pathlib import Path

import openpyxl
import pytest

from engine.config import DataSettings
from engine.data.corpus import load_corpus
from engine.data.labelled import load_labelled

SEEDS = range(6)
SAVINGS = {
    "": str.encode,
    ".gz": lambda text: gzip.compress(text.encode()),
    ".bz2": lambda text: bz2.compress(text.replace("\n", "\r\n").encode("utf-8-sig")),
    ".xz": lambda text: lzma.compress(text.encode("utf-16")),
}


def made_up_names(pick):
    def word():
        return "".join(pick.choice("bdklmñř") + pick.choice("aeioüé") for _ in range(pick.randint(2, 4)))

    forms = [
        word,
        word,
        word,
        lambda: f"{word()} {word()}",
        lambda: f"st. {word()}",
        lambda: f"d'{word()}-{word()}",
    ]
    return list(dict.fromkeys(pick.choice(forms)() for _ in range(pick.randint(25, 60))))


def made_up_rows(pick):
    extras = ["", "", ", or so", '; "quite"', " | 3", " 李"]
    return [
        (name + pick.choice(extras), pick.choice(["good", "bad", "so-so"])) for name in made_up_names(pick)
    ]


def lines(template):
    return lambda names: "".join(template.format(n=n, name=name) + "\n" for n, name in enumerate(names, 1))


def separated(rows, **dialect):
    text = io.StringIO()
    csv.writer(text, lineterminator="\n", **dialect).writerows(rows)
    return text.getvalue()


LISTS = {
    "plain.txt": lines("{name}"),
    "numbered.txt": lines("{n}. {name}"),
    "padded.txt": lines("{n:>3}) {name}"),
    "tight.txt": lines("{n}.{name}"),
    "counted-up.txt": lines("{n:02} {name}"),
    "bullets.md": lambda names: "# Towns\n\nOf the north:\n\n" + lines("- {name}")(names),
    "stars.md": lines("  * {name}"),
    "boxes.md": lines("- [ ] {name}"),
    "dots.txt": lines("•\t{name}"),
    "headed.md": lambda names: "# Towns\n" + lines("{name}")(names),
    "pasted.txt": lambda names: "```\n" + lines("{name}")(names) + "```\n",
    "ranks.txt": lines("#{n} {name}"),
    "bold.txt": lines("**{n}. {name}**"),
    "links.md": lines("- [{name}](https://example.org/{n})"),
    "word.txt": lines("\uf0b7\t{name}"),
    "ranked-counts.txt": lines("{n}. {name} – {n},000"),
    "thousands.txt": lines("{name} {n},000"),
    "sections.txt": lambda names: "Inland:\n" + lines("{name}")(names),
    "hanging.md": lambda names: lines("- {name}")(names).replace("st. ", "st.\n  "),
    "counts.txt": lines("{name} {n}37"),
    "tallies.txt": lines("{name} ({n})"),
    "trailing.txt": lines("{name},"),
    "oneline.txt": ", ".join,
    "sentence.txt": lambda names: f"{', '.join(names[:-1])} and {names[-1]}.",
    "oneline.csv": ",".join,
    "semicolons.txt": "; ".join,
    "wrapped.txt": lambda names: textwrap.fill(
        ", ".join(n.replace(" ", "_") for n in names), 50, break_on_hyphens=False
    ).replace("_", " "),
    "python.txt": repr,
    "array.json": lambda names: json.dumps(names, indent=1),
    "array.txt": json.dumps,
    "object.json": lambda names: json.dumps({"about": "towns", "towns": names}, indent=2),
    "column.csv": lambda names: separated([["Name"], *([name] for name in names)], quoting=csv.QUOTE_ALL),
}
HEADER = ("text", "label")
TABLES = {
    "commas.csv": lambda rows: separated([HEADER, *rows]),
    "semicolons.csv": lambda rows: separated([("Survey",), HEADER, *rows], delimiter=";"),
    "tabs.tsv": lambda rows: separated([HEADER, *rows], delimiter="\t"),
    "raw-tabs.txt": lambda rows: "\n".join(map("\t".join, [HEADER, *rows])),
    "lines.jsonl": lambda rows: "\n".join(json.dumps(dict(zip(HEADER, row, strict=True))) for row in rows),
    "array.json": lambda rows: json.dumps([dict(zip(HEADER, row, strict=True)) for row in rows], indent=1),
    "markdown.md": lambda rows: "".join(
        "| " + " | ".join(cell.replace("|", "\\|") for cell in row) + " |\n"
        for row in [HEADER, ("--", ":-:"), *rows]
    ),
    "fasttext.txt": lambda rows: "".join(f"__label__{label} {text}\n" for text, label in rows),
}


def save(name, text, saving):
    path = Path(name + saving)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(SAVINGS[saving](text))
    return str(path)


def workbook(rows):
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(row)
    book.save("book.xlsx")
    return "book.xlsx"


def items_in(source):
    return [
        item
        for part in load_corpus(DataSettings(source=source, split="ordered")).splits.values()
        for item in part
    ]


def rows_in(source, **columns):
    corpus = load_labelled(DataSettings(source=source, kind="labelled", split="ordered", **columns))
    return [(*row.texts, row.label) for part in corpus.splits.values() for row in part]


@pytest.mark.parametrize("shape", LISTS)
def test_a_list(shape):
    for seed in SEEDS:
        pick = random.Random(seed)
        names = made_up_names(pick)
        assert items_in(save(shape, LISTS[shape](names), pick.choice(list(SAVINGS)))) == names


@pytest.mark.parametrize("shape", TABLES)
def test_a_table(shape):
    for seed in SEEDS:
        pick = random.Random(seed)
        rows = made_up_rows(pick)
        source = save(shape, TABLES[shape](rows), pick.choice(list(SAVINGS)))
        assert rows_in(source, text_columns=["text"], label_column="label") == rows


@pytest.mark.parametrize("seed", SEEDS)
def test_a_workbook(seed):
    rows = [(text, number % 3) for number, (text, _) in enumerate(made_up_rows(random.Random(seed)))]
    found = rows_in(workbook([("Survey",), (), HEADER, *rows]), text_columns=["text"], label_column="label")
    assert found == [(text, str(label)) for text, label in rows]
    assert items_in(workbook([(text,) for text, _ in rows])) == [text for text, _ in rows]


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("columns", [{}, {"text_columns": ["text"], "label_column": "label"}])
def test_a_folder_of_classes(seed, columns):
    pick = random.Random(seed)
    rows = made_up_rows(pick)
    save("folders/README.md", "A folder for each class.", "")
    for number, (text, label) in enumerate(rows):
        save(f"folders/{label}/{number}.txt", text + "\n", pick.choice(list(SAVINGS)))
        save(f"files/{label}.txt", "\n".join(text for text, other in rows if other == label), "")
    assert sorted(rows_in("folders", **columns)) == sorted(rows_in("files", **columns)) == sorted(rows)
