"""An export holds no row of the data, whatever its format and whatever the kind of data."""

import json
from pathlib import Path

import pytest

from engine.runs.log import RunLog
from tests.engine.finetune.llama import chat_config, conversation, saved_llama, write_conversations
from tests.engine.finetune.tables import labelled
from tests.helpers import command, tiny, train, write_words

STYLE = {"model.style": "gpt2", "model.block_size": 40}


def secrets() -> list[str]:
    words = write_words("secrets.txt", 120, seed=5).read_text().split()
    return [f"{first} {second}" for first, second in zip(words[::2], words[1::2], strict=True)]


def config_for(kind, rows):
    if kind == "conversations":
        saved_llama()
        source = write_conversations([conversation(row, "blue") for row in rows], "private.jsonl")
        return chat_config({"data.source": source}, steps=1)
    path = Path("private.jsonl" if kind == "pairs" else "private.txt").resolve()
    lines = [json.dumps({"prompt": row, "answer": "no"}) for row in rows] if kind == "pairs" else rows
    path.write_text("\n".join(lines) + "\n")
    return tiny("gpt", STYLE | {"data.kind": kind, "data.source": str(path)}, steps=1)


def exported_rows(rows):
    held = b"".join(path.read_bytes() for path in Path("out").rglob("*") if path.is_file())
    return [row for row in rows if row.encode() in held]


@pytest.mark.parametrize(
    ("kind", "form"),
    [
        *((kind, "transformers") for kind in ("lines", "text", "pairs", "conversations")),
        *(("pairs", "onnx"), ("pairs", "gguf"), ("conversations", "gguf")),
    ],
)
def test_no_row_is_in_any_file(kind, form):
    rows = secrets()
    run = train(config_for(kind, rows))
    RunLog(run, 1).add_entry({"step": 2, "metrics": {}, "samples": rows[:3]})  # as if learned by heart
    assert command("export", run.path, "--to", "out", "--format", form, "--tensorboard").status == 0
    assert exported_rows(rows) == []


def test_no_labelled_row_is_in_any_file():
    config = labelled(steps=1)
    assert command("export", train(config).path, "--to", "out").status == 0
    assert exported_rows(Path(config.data.source).read_text().splitlines()[1:]) == []


def test_an_export_of_pairs_still_answers_a_prompt():
    run = train(config_for("pairs", secrets()))
    command("export", run.path, "--to", "out")
    asked = ("--prompt", "bada", "--seed", 0, "--max-tokens", 8)
    assert command("sample", "out", *asked).out == command("sample", run.path, *asked).out != ""
