"""What a file is taken for."""

import json
import random
import textwrap
from pathlib import Path

import pytest

from engine.data.recognise import interpretations
from tests.helpers import write_categories

NAMES = [a + b + c for a in ("Ma", "Jo", "El", "Sa") for b in "lnrd" for c in ("a", "ie", "o", "y")]
SENTENCES = [
    f"{name} went down to the river, and found {n} stones there{'.' * (n % 3 + 1)}"
    for n, name in enumerate(NAMES)
]
LINES, TEXT = {"kind": "lines"}, {"kind": "text"}


def rows(header, *columns, separator=","):
    return "\n".join([*filter(None, [header]), *(separator.join(row) for row in zip(*columns, strict=True))])


KINDS, NUMBERS = ["north", "south"] * 32, list(map(str, range(64)))
FILES = {
    "names.txt": ("\n".join(NAMES), LINES),
    "spaced.txt": ("\n\n".join(NAMES), LINES),
    "bullets.md": ("# Names\n\n" + "".join(f"- {name}\n" for name in NAMES), LINES),
    "commas.txt": (", ".join(NAMES), LINES),
    "array.json": (json.dumps(NAMES), LINES),
    "column.csv": ("\n".join(["Name", *NAMES]), LINES),
    "counts.txt": (rows("", NAMES, NUMBERS, separator=" "), LINES),
    "jokes.txt": ("\n".join(each[: 20 + n % 30] for n, each in enumerate(SENTENCES)), LINES),
    "people.txt": (rows("", NAMES, NAMES[::-1], separator=", "), LINES | {"delimiter": "none"}),
    "freq.csv": (rows("word,count", NAMES, ["1", "2"] * 32), LINES | {"text_columns": ["word"]}),
    "wrapped.txt": (textwrap.fill(" ".join(SENTENCES)), TEXT),
    "paragraphs.txt": ("\n".join(" ".join(SENTENCES[n : n + 4]) for n in range(0, 64, 4)), TEXT),
    "verse.txt": ("\n\n".join(f"{name} went down\nto the sea\nin a sieve" for name in NAMES), TEXT),
    "code.py": ("".join(f"def {name}():\n    pass\n" for name in NAMES), TEXT),
    "ids.csv": (rows("id,town", NUMBERS, NAMES), LINES | {"text_columns": ["town"]}),
    "qa.jsonl": (
        "\n".join(json.dumps({"prompt": name, "completion": "yes"}) for name in NAMES),
        {"kind": "pairs"},
    ),
    "two.tsv": (
        rows("", NAMES, SENTENCES, separator="\t"),
        {"kind": "pairs", "prompt_column": 1, "answer_column": 2},
    ),
    "spam": (
        rows("", KINDS, SENTENCES, separator="\t"),
        {"kind": "labelled", "text_columns": [2], "label_column": 1},
    ),
    "named.csv": (
        rows("word,label", NAMES, KINDS),
        {"kind": "labelled", "text_columns": ["word"], "label_column": "label"},
    ),
    "fast.txt": ("".join(f"__label__a {each}\n" for each in SENTENCES), {"kind": "labelled"}),
}


def found(source, **given):
    values = {f"data.{name}": value for name, value in ({"source": str(source)} | given).items()}
    return [
        {key.removeprefix("data."): value for key, value in each.values.items()}
        for each in interpretations(values)
    ]


@pytest.mark.parametrize("name", FILES)
def test_a_plain_case_has_one_reading(name):
    text, expected = FILES[name]
    Path(name).write_text(text, encoding="utf-8")
    assert found(name) == [expected]


def test_a_folder_of_lists_is_categories_and_one_of_notes_is_text():
    assert found(write_categories()) == [{"kind": "pairs"}]
    Path("kinds/notes.md").write_text(FILES["wrapped.txt"][0])
    assert found("kinds") == [TEXT]


def test_names_with_a_category_are_asked_about_until_a_setting_settles_it():
    Path("towns.csv").write_text(rows("name,country", NAMES, KINDS))
    assert [each["kind"] for each in found("towns.csv")] == ["lines", "pairs", "labelled"]
    assert found("towns.csv", kind="pairs") == [
        {"kind": "pairs", "prompt_column": "country", "answer_column": "name"}
    ]
    assert [each["kind"] for each in found("towns.csv", text_columns=["country"])] == ["lines"]
    assert [each["kind"] for each in found("towns.csv", label_column="country")] == ["labelled"]


def test_a_vault_of_short_notes_is_running_text():
    Path("vault").mkdir()
    for name in NAMES:
        Path("vault", f"{name}.md").write_text(f"---\ntags:\n  - towns\n  - {name}\nrating: 1\n---\n")
    assert found("vault") == [TEXT]
    for name in NAMES:
        Path("vault", f"{name}.md").write_text(f"# {name}\n\nSee [[Ferries]].\n")
    assert found("vault") == [TEXT]


def test_a_chinese_poem_on_each_line_is_a_list_and_chinese_prose_is_not():
    pick = random.Random(0)

    def clauses(lengths):
        return "".join("".join(pick.choices("山水月風花雪人心", k=length)) + "。" for length in lengths)

    paragraphs = [clauses(pick.choices(range(4, 16), k=pick.randint(3, 9))) for _ in range(100)]
    files = {
        "poems.txt": ([clauses([5] * pick.choice([4, 8, 8])) for _ in range(100)], LINES),
        "novel.txt": (paragraphs, TEXT),
        "wrapped.txt": (textwrap.wrap("".join(paragraphs), 38), TEXT),
    }
    for name, (lines, expected) in files.items():
        Path(name).write_text("\n".join(lines), "utf-8")
        assert found(name) == [expected]


def test_only_fields_that_can_be_read_are_offered_and_the_poems_come_first():
    poems = [
        {"id": n, "title": name, "notes": [{"by": name}], "lines": [f"{name} went down", "to the sea"]}
        for n, name in enumerate(NAMES)
    ]
    Path("poems.json").write_text(json.dumps(poems))
    assert found("poems.json")[0] == LINES | {"text_columns": ["lines"]}
    assert "notes" not in str(found("poems.json"))


def test_a_column_of_ids_is_never_offered_as_text():
    Path("tasks.csv").write_text(rows("id,name", [f"seed_task_{n}" for n in NUMBERS], NAMES))
    assert found("tasks.csv") == [LINES | {"text_columns": ["name"]}]
    Path("indonesian.csv").write_text(rows("en,id", NAMES, [name[::-1] for name in NAMES]))
    assert found("indonesian.csv")[0]["kind"] == "pairs"
