"""Whatever a message suggests must work. Each test provokes a message, and does what it reads there."""

import ast
import json
import re
import shlex
import shutil
import string
from pathlib import Path

import pytest
import typer

from engine.config.fields import show
from engine.config.root import SETTINGS
from tests.engine.finetune.tables import labelled
from tests.helpers import command, tiny, train, write_preset, write_words
from tui_app.cli.main import app

ROOT = Path(__file__).parents[1]
KEY = r"(?:data|model|train|finetune|mixture|probe)\.[a-z_]+"
WORDS = [a + b + c for a in "bdkl" for b in "aeio" for c in "lmn"]
COMMANDS = typer.main.get_command(app).commands


def settings_in(message):
    """Each `key = value`, `key=value` and `key to "a", or to "b"` that it gives, as an assignment."""
    found = re.findall(rf'({KEY}|device) ?= ?("[^"]*"|\[[^]]*\]|[\w.:/-]*\w)', message)
    for key, rest in re.findall(rf'({KEY}) (?:to|=) ((?:"[^"]*"|[^."])*)', message):
        found += [(key, value) for value in re.findall(r'"[^"]*"', re.split(KEY, rest)[0])]
    return list(dict.fromkeys(f"{key}={value.strip(chr(34))}" for key, value in found))


def commands_in(message):
    """The arguments of each nplm-tui command in it. One ends with its line or its sentence."""
    return [
        shlex.split(each) for each in re.findall(r"(?:: |^ +)nplm-tui ([^\n]*?)(?:\. |\n|$)", message, re.M)
    ]


def with_settings(arguments, assignments):
    return [*arguments, *(word for each in assignments for word in ("--set", each))]


def said(*arguments):
    outcome = command(*arguments)
    return outcome.err + outcome.out


def assert_works(*arguments):
    outcome = command(*arguments)
    assert outcome.status == 0, (arguments, outcome.err)
    return outcome.err + outcome.out


def save(files):
    for name, content in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())


def lines(template, words=WORDS):
    return "".join(
        template.format(word, n=n, odd=n % 2, mixed=n * 7 % 48) + "\n" for n, word in enumerate(words)
    )


def sentences_in_the_source():
    for package in ("engine", "tui_app", "nplm_tui"):
        for path in sorted((ROOT / package).rglob("*.py")):
            for node in ast.walk(ast.parse(path.read_text("utf-8"))):
                if isinstance(node, ast.Constant) and isinstance(node.value, str) and " " in node.value:
                    yield f"{path.relative_to(ROOT)}:{node.lineno}", node.value


def test_every_setting_that_the_source_spells_out_exists_and_takes_that_value():
    for place, text in sentences_in_the_source():
        for key in re.findall(rf"(?:\b(?:[Ss]et|[Rr]aise|[Ll]ower|[Uu]nset|See|Check) )({KEY})", text):
            assert key in SETTINGS, place
        for key, _, value in (each.partition("=") for each in settings_in(text)):
            if key in SETTINGS and SETTINGS[key].choices and key != "model.type":
                assert value in map(show, SETTINGS[key].choices), place


def test_every_command_that_the_source_spells_out_exists_and_takes_those_options():
    for place, text in sentences_in_the_source():
        for name, rest in re.findall(r": nplm-tui ([a-z-]+)([^\n]*)", text):
            assert name in COMMANDS, place
            options = {
                each for option in COMMANDS[name].params for each in option.opts + option.secondary_opts
            }
            assert set(re.findall(r"(?<= )--[a-z-]+", rest)) <= options, place


LABELLED = ["data.kind=labelled", "data.text_columns=text", "data.label_column=label", "finetune.base=none"]
# A file's name and content, the settings that it is read with, and the words after which the advice stands.
FILES = {
    "half-bulleted.txt": (lines("{}", WORDS[:24]) + lines("- {}", WORDS[24:]), [], "Set"),
    "numbered.txt": (lines("{mixed} {}"), [], "Set"),
    "bulleted.txt": (lines("- {}"), [], "had none|bullets or numbers"),
    "ranked.txt": (lines("{n} {}"), [], "Took the numbers"),
    "counted.txt": (lines("{} {n}"), [], "taken for counts"),
    "headed.md": ("# Towns\n" + lines("{}"), [], "1 heading"),
    "titled.txt": ("Name\n" + lines("{}"), [], "for a header"),
    "verses.txt": (lines("{0}\n{0}s\n"), [], "as they do poems"),
    "crowded.txt": (lines("{0}, {0}a, {0}b", WORDS[:16]) + lines("{0}, {0}a, {0}b, {0}c, {0}d", WORDS[16:32])
                    + lines("{0}, {0}a, {0}b, {0}c", WORDS[32:]), [], "Set"),
    "one-line.txt": (" ".join(WORDS), [], "Set"),
    "grid.txt": (lines("{0},{0}a"), [], "To take whole lines"),
    "wide.txt": (lines("{}").encode("utf-16le"), [], "byte-order mark"),
    "mixed.jsonl": (lines('"{}"') + "7\n", [], "as they are spelt"),
    "arrays.json": (json.dumps({"poets": ["Ash"], "poems": WORDS}), [], "Choose one"),
    "book.txt": ("*** START OF THE PROJECT GUTENBERG\n" + lines("{}"), ["data.kind=text"], "END lines"),
    "twice.csv": ("a,a\n" + lines("{0},{0}s"), ["data.text_columns=a"], "Give its number"),
    "headless.tsv": (lines("{0}\t{0}"), ["data.kind=pairs"], "If it is a header"),
    "long.csv": ("prompt,answer\n" + lines("{0},{0}{0}{0}{0}{0}{0}"), ["data.kind=pairs"], "Set"),
    "tags.csv": ("text,label\n" + lines("{},{odd}") + 'zed,"0,1"\n', LABELLED, "each spelling"),
    "amounts.csv": ("text,label\n" + lines("{},{n}"), LABELLED, "If they are amounts"),
    "slip.csv": ("text,label\n" + lines("{},{n}.5") + "zed,high\n", LABELLED, "Correct it"),
    "rare.txt": (" ".join(WORDS), ["data.kind=text", "data.tokenizer=word"], "little to learn"),
}  # fmt: skip


@pytest.mark.parametrize("name", FILES)
def test_each_setting_that_a_file_is_said_to_need_reads_it(name):
    content, given, before_advice = FILES[name]
    save({name: content})
    arguments = with_settings(["data", write_preset(tiny("gpt"))], [f"data.source={name}", *given])
    assert_advice_works(arguments, before_advice)


@pytest.mark.parametrize("name", [name for name, (_, given, _) in FILES.items() if not given])
def test_score_takes_those_settings_too(name):
    content, _, before_advice = FILES[name]
    save({name: content, "words.txt": "\n".join(f"a{character}a" for character in string.printable[:95])})
    assert_advice_works(["score", train(tiny(steps=1)).path, "--file", name], before_advice)


def assert_advice_works(arguments, before_advice):
    message = said(*arguments)
    advice = re.search(rf"(?:{before_advice}).*", message)
    assert advice, message
    assignments = settings_in(advice[0])
    assert assignments, message
    if number := re.search(r"number, such as (\d+)", advice[0]):
        arguments = with_settings(arguments, [f"data.text_columns={number[1]}"])
    for assignment in assignments:
        assert advice[0] not in assert_works(*with_settings(arguments, [assignment]))


def test_the_pattern_that_a_mixed_folder_is_said_to_need_works_from_the_working_folder():
    save({"my work/app/a.md": "A note."} | {f"my work/app/{w}.py": lines(f"{w} = {{n}}") for w in WORDS[:3]})
    shutil.make_archive("app", "zip", "my work")
    for source in ("my work/app", "app.zip"):
        arguments = with_settings(["data", write_preset(tiny())], ["data.kind=text", f"data.source={source}"])
        message = command(*arguments).refusal
        for assignment in (f"data.source={re.search('such as (.*), or', message)[1]}", *settings_in(message)):
            assert_works(*with_settings(arguments, [assignment]))


def test_so_does_predict():
    save({"wide.txt": "ba\nda\n".encode("utf-16le")})
    assert_advice_works(["predict", train(labelled(steps=1)).path, "--file", "wide.txt"], "byte-order mark")


QUICKLY = ("--minutes", 0.001, "--set", "train.threads=1")


def test_each_reading_that_fit_offers_fits_and_so_does_what_it_suggests_next():
    poems = [{"poet": "ab"[n % 2], "title": w, "the lines": [f"{w} goes", "on"]} for n, w in enumerate(WORDS)]
    save({"my poems.json": json.dumps(poems)})
    offers = re.findall(r"^ +(--set .*)", command("fit", "my poems.json").refusal, re.MULTILINE)
    assert len(offers) == 3
    for offer in offers:
        result = assert_works("fit", "my poems.json", *QUICKLY, *shlex.split(offer))
        suggested = commands_in(result)
        assert len(suggested) == 3
        for arguments in suggested:
            if "onnx" not in arguments:  # which takes long, and has tests of its own
                assert_works(*arguments)


def write_pairs(longest):
    answers = ["so " * longest, *WORDS[1:]]
    save(
        {"pairs.csv": "prompt,answer\n" + "".join(f"{w},{a}\n" for w, a in zip(WORDS, answers, strict=True))}
    )


def test_fit_passes_over_one_very_long_pair():
    write_pairs(40_000)
    assert_works("fit", "pairs.csv", *QUICKLY)


def test_fit_takes_the_settings_that_its_refusals_name():
    write_pairs(1)
    arguments = ["fit", "pairs.csv", *QUICKLY]
    message = command(*with_settings(arguments, ["model.block_size=4"])).refusal
    assert_works(*with_settings(arguments, settings_in(message.partition("Set")[2])))
    assert_works(
        *with_settings(arguments, ["train.batch_size=4", "train.accumulate=2"])
    )  # for lack of memory


def refused_settings():
    """A command that is refused or warned about, and the words after which its advice stands."""
    gpt, mlp = (["run", write_preset(tiny(name, steps=2), f"{name}.toml")] for name in ("gpt", "mlp"))
    base = f"finetune.base={train(tiny(steps=2)).path}"
    classifier = ["run", write_preset(labelled(steps=2), "task.toml")]
    save({"a.csv": "prompt,answer\n" + lines("{0},{0}")})
    pairs = ["data.source=a.csv", "data.kind=pairs", "model.type=bigram"]
    return [
        (with_settings(mlp, [base, "finetune.lora_rank=2"]), "Set"),
        (with_settings(classifier, ["model.type=mlp"]), "such as"),
        (with_settings(gpt, pairs), "such as"),
    ]


def test_each_setting_that_a_model_is_said_to_need_trains_it():
    for arguments, before_advice in refused_settings():
        message = command(*arguments).refusal
        assignments = settings_in(message.partition(before_advice)[2])
        assert assignments, message
        for assignment in assignments:
            assert_works(*with_settings(arguments, [assignment]))


def test_the_learning_rate_that_is_found_can_be_set():
    preset = write_preset(tiny(steps=2))
    (assignment,) = settings_in(assert_works("lr-find", preset).partition("To use it")[2])
    assert_works("run", preset, "--set", assignment)


def stopped_run():
    return shutil.move(train(tiny(steps=4), until=2).path, "my run")


def with_damaged_checkpoint():
    run = train(tiny()).path
    Path(run, "latest.safetensors").write_bytes(b"cut short")
    return ["resume", shutil.move(run, "my run")]


def with_other_data():
    write_words("other words.txt", seed=1)
    return ["resume", stopped_run(), "--set", "data.source=other words.txt"]


def with_moved_data():
    run = stopped_run()
    shutil.move("words.txt", "PATH")
    return ["resume", run]


def with_a_list_for_a_preset():
    return ["run", write_words("my words.txt").name]


def with_missing_model_file():
    Path("my models").mkdir()
    return ["run", write_preset(tiny("gpt", steps=2)), "--set", "model.type=my models/net.py:Net"]


SITUATIONS = {
    "no such preset": lambda: ["run", "nothing"],
    "no such lesson": lambda: ["run", "lesson:nothing"],
    "no such run": lambda: ["sample", "nothing"],
    "no runs yet": lambda: ["runs"],
    "a run for a preset": lambda: ["run", stopped_run()],
    "a list for a preset": with_a_list_for_a_preset,
    "a finished run": lambda: ["run", write_preset(tiny(steps=2)), "--out", "my run"],
    "a damaged checkpoint": with_damaged_checkpoint,
    "other data": with_other_data,
    "moved data": with_moved_data,
    "a missing model file": with_missing_model_file,
    "a new model": lambda: ["new-model", "my net.py"],
}


@pytest.mark.parametrize("situation", SITUATIONS)
def test_each_command_that_is_suggested_works(situation):
    message = said(*SITUATIONS[situation]())
    suggested = commands_in(message)
    assert suggested, message
    for name, *arguments in suggested:
        if name == "open":  # it needs a terminal, and takes what `data` takes
            name = "data"
        briefly = ["--set", "train.steps=2"] if name == "run" else []
        assert_works(name, *arguments, *briefly)
    if situation == "a missing model file":
        assert Path("my models/net.py").exists()
