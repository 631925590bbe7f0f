"""The report, read as a browser would read it."""

import shlex
from dataclasses import dataclass, field
from html.parser import HTMLParser
from pathlib import Path

import pytest

from engine.config.files import catalogue, load_config
from engine.events import Sample, Samples, Working
from engine.runs.checkpoint import read_header
from engine.runs.folder import RunFolder
from tests.helpers import assert_same_run, command, resume, tiny, train, write_words
from tui_app.report.page import Recipe, nearest_recipe
from tui_app.report.write import write_report


@dataclass
class Element:
    tag: str
    attributes: dict
    children: list = field(default_factory=list)

    @property
    def text(self):
        return "".join(child if isinstance(child, str) else child.text for child in self.children)

    def all(self, tag=None, name=None):
        """Descendants with this tag, and this class or id."""
        found = []
        for child in (child for child in self.children if isinstance(child, Element)):
            if tag in (None, child.tag) and name in (None, *map(child.attributes.get, ("class", "id"))):
                found.append(child)
            found += child.all(tag, name)
        return found


class Page(HTMLParser):
    def __init__(self):
        super().__init__()
        self.open = [Element("", {})]

    def handle_starttag(self, tag, attrs):
        self.open[-1].children.append(element := Element(tag, dict(attrs)))
        if tag != "meta":
            self.open.append(element)

    def handle_endtag(self, tag):
        assert self.open.pop().tag == tag

    def handle_data(self, data):
        self.open[-1].children.append(data)


def report(*runs, lr_seconds=0, **options):
    write_report([run.path for run in runs], Path("report.html"), lr_seconds=lr_seconds, **options)
    page = Page()
    page.feed(Path("report.html").read_text("utf-8"))
    return page.open[0].all("body")[0]


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_one_run_is_written_up_whole_and_left_as_it_was():
    run = resume(train(tiny(values={"probe.lr_steps": 40}), until=10), {"train.lr": 0.05})
    for _ in range(2):
        test_loss = command("eval", run.path, "--split", "test", "--json").json["loss"]
    before = contents(run.path)
    page = report(run, lr_seconds=60)
    assert contents(run.path) == before

    loss, finder, embeddings = (chart.text for chart in page.all("svg"))
    assert all(label in loss for label in ("train", "validation", "guessing", "bigram", "lr 0.05"))
    assert "used 0.1" in finder
    assert set(embeddings) >= set("bdklmnrstaeio")
    assert f"{run.status().metrics['val_loss']:.3f}" in page.all("dl")[0].text
    assert "scored 2 times" in page.text and f"{test_loss:.3f}" in page.text
    samples = command("sample", run.path, "-n", 30, "--seed", 0, "--json").json["samples"]
    assert [item.text for item in page.all("li")] == [sample["text"] or "(empty)" for sample in samples]
    for element in page.all():
        links = (value for key, value in element.attributes.items() if key.endswith(("href", "src")))
        assert element.tag != "script" and all(link.startswith("#") for link in links)


@pytest.mark.parametrize("change", [{}, {"train.lr": 0.05}])
def test_its_command_repeats_the_run(change):
    run = resume(train(tiny(), until=10), change)
    page = report(run)
    Path("tiny-1.toml").write_text(page.all("pre", "toml")[0].text, "utf-8")
    _, *arguments = shlex.split(page.all("pre", "command")[0].text)
    assert ("tiny-1.toml" in arguments) == bool(change)
    assert command(*arguments, "--out", "again").status == 0
    assert_same_run(run, RunFolder(Path("again")))


def test_a_recipe_starts_from_the_nearest_preset():
    for preset in catalogue():
        config = load_config(preset.name).with_values({"seed": 7, "train.steps": 77})
        steps = " --set train.steps=77" * config.uses("train.steps")
        assert nearest_recipe(config).command == f"nplm-tui run {preset.name} --set seed=7{steps}"


def test_a_recipe_leaves_out_what_has_no_effect_and_unsets_with_an_empty_value():
    unused = load_config("mlp").with_values({"model.heads": 5, "seed": 7})
    assert nearest_recipe(unused).command == "nplm-tui run mlp --set seed=7"
    assert Recipe("mlp", {"model.norm": ("pre", None)}).command == "nplm-tui run mlp --set model.norm="


def test_only_runs_with_one_yardstick_are_ranked_or_overlaid():
    slow, quick, quick_again = tiny(lr=0.001), tiny(lr=0.5), tiny(values={"seed": 2}, lr=0.5)
    pieces = tiny(values={"data.tokenizer": "bpe", "data.vocab_size": 270})
    comparison = report(*map(train, (slow, pieces, quick, quick_again))).all("section", "comparison")[0]
    characters, alone = comparison.all("div", "group")
    assert [link.text for link in characters.all("a")] == ["1", "3", "4"]
    (best,) = characters.all("tr", "best")
    assert [link.text for link in best.all("a")] == ["3", "4"] and "±" in best.text
    assert [
        axis in svg.text
        for axis, svg in zip(("step", "tokens", "seconds"), characters.all("svg"), strict=True)
    ] == [True] * 3
    assert not alone.all("svg") and not alone.all("tr", "best")
    assert [key.text for key in comparison.all("code")] == ["seed", "data.tokenizer", "train.lr"]


def test_a_folder_stands_for_its_runs_in_order_and_once_each():
    for name in ("n=10", "n=2"):
        RunFolder.create(tiny(), Path("sweep", name))
    result = command("report", "sweep", "sweep/n=2", "--to", "new/report.html", "--json").json
    assert [Path(run).name for run in result["run_dirs"]] == ["n=2", "n=10"]
    assert len(result["left_out"]) == 2  # neither has started
    assert Path(result["file"]).is_file()


def test_a_diverged_run_without_its_data_still_gets_a_report():
    run = train(tiny(lr=1e30))
    Path("words.txt").unlink()
    page = report(run, lr_seconds=60)
    assert "diverged" in page.all("svg")[0].text and "blew up" in page.text
    assert any(
        "lr finder is left out" in note.text and "words.txt" in note.text for note in page.all("p", "note")
    )
    assert page.all("li")


def test_a_damaged_checkpoint_costs_only_what_needs_it():
    run = train(tiny())
    run.checkpoint_file().write_bytes(b"cut")
    page = report(run)
    assert "damaged" in page.all("p", "note")[0].text
    assert len(page.all("svg")) == 1


def test_a_slow_lr_finder_is_left_out():
    assert "--lr-seconds" in report(train(tiny()), lr_seconds=1e-9).all("p", "note")[0].text


@pytest.mark.filterwarnings("error")
def test_a_fine_tuning_run_is_shown_and_its_text_stays_text():
    label, words = "<script>alert(1)</script>", ["$x^$", "李明", "<b>&amp;", "\u202eab", "\x1bab"]
    rows = "".join(f"{words[n % 5]} {n},{label if n % 3 else 'plain'}\n" for n in range(100))
    Path("rows.csv").write_text("text,label\n" + rows, "utf-8")
    table = {
        "data.source": str(Path("rows.csv").resolve()),
        "data.kind": "labelled",
        "data.tokenizer": "word",
    }
    columns = {"data.text_columns": ["text"], "data.label_column": "label", "finetune.base": "none"}
    page = report(train(tiny("gpt", table | columns)), title="</title><i>{{ 1 }}\x07")

    assert page.all("h1")[0].text == "</title><i>{{ 1 }}\\x07"
    assert not page.all("script") and not page.all("i")
    loss, accuracy, embeddings = (chart.text for chart in page.all("svg"))
    assert "task, L2" in loss and "commonest" in accuracy
    assert all(token in embeddings for token in ("李明", "$", "<rare>", "\\x1bab"))
    assert label in page.all("table", "confusion")[0].text and "Worst mistakes" in page.text
    assert not {"\x1b", "\u202e", "\x07"} & set(page.text)


def trained_in(folder, config=None):
    Path(folder).parent.mkdir(parents=True, exist_ok=True)
    return resume(RunFolder.create(config or tiny(), Path(folder).resolve()))


def test_runs_of_one_name_are_told_apart():
    page = report(trained_in("li/a-1"), trained_in("wang/a-1", tiny(lr=0.5)))
    assert page.all("h1")[0].text == "li/a-1 and wang/a-1"
    assert [heading.text.split()[1] for heading in page.all("h2")[1:]] == ["li/a-1", "wang/a-1"]
    assert [row.all("td")[1].text.split()[1] for row in page.all("tr")[1:3]] == ["li/a-1", "wang/a-1"]
    assert [each.all("code")[0].text for each in page.all("summary")] == ["li-a-1.toml", "wang-a-1.toml"]


def test_no_folder_above_a_file_is_named():
    secret = Path("Jo Private").resolve()
    base = trained_in(secret / "base", tiny("gpt"))
    sources = {
        "data.source": write_words(secret / "a.txt"),
        "data.val_source": write_words(secret / "b.txt", seed=1),
    }
    values = {key: str(path) for key, path in (sources | {"finetune.base": base.path}).items()}
    tuned = trained_in(secret / "tuned", tiny("gpt", values))
    sources["data.source"].unlink()
    base.checkpoint_file().write_bytes(b"cut")
    page = report(base, tuned, checkpoint="latest")
    notes = " ".join(note.text for note in page.all("p", "note"))
    assert "latest.safetensors" in notes and "a.txt" in notes and "A GPT (modern) from base" in page.text
    html = Path("report.html").read_text("utf-8")
    assert "Private" not in html and Path.cwd().name not in html


def test_an_overfitted_run_is_shown_at_its_best_and_says_so():
    write_words(count=30)
    run = train(tiny(steps=400, lr=0.3))
    best = read_header(run.checkpoint_file("best")).status.step
    for choice, step in (("auto", best), ("best", best), ("latest", 400)):
        page = report(run, checkpoint=choice)
        assert f"From step {step}," in page.text and f"tokens at step {step}" in page.text
        assert ("an earlier checkpoint" in page.text) == (choice != "latest")
        options = ("-n", 30, "--seed", 0, "--checkpoint", choice, "--json")
        samples = command("sample", run.path, *options).json["samples"]
        assert [item.text for item in page.all("li")] == [sample["text"] or "(empty)" for sample in samples]
    outcome = command("report", run.path, "--to", "report.html", "--lr-seconds", 0, "--json")
    assert outcome.json["steps"] == [best] and f"Using step {best}," in outcome.err


def test_the_notes_about_the_data_reach_the_page_and_the_json():
    Path("words.txt").write_text(
        "".join(f"{word} {n}\n" for n, word in enumerate(write_words().read_text().split()))
    )
    result = command("report", train(tiny()).path, "--to", "report.html", "--lr-seconds", 0, "--json").json
    shown = [note.text for note in report(RunFolder(Path(result["run_dirs"][0]))).all("p", "note")]
    assert result["notes"] and shown == [f"The data. {note}" for note in result["notes"]]


def test_cut_samples_shares_and_the_baseline_of_classes_are_put_in_words(monkeypatch):
    run = train(tiny())
    metrics = run.status().metrics | {"val_overlap": 0.25, "val_one_answer": 1.0, "val_accuracy": 0.8}
    baselines = {"uniform": 2.9, "class_shares": 2.34}
    run.write_status(run.status().model_copy(update={"metrics": metrics, "baselines": baselines}))

    def generate(*_):
        yield Working("sampling")
        return Samples((Sample("long", cut=True), Sample("bake", copied=True)), 20, done=True)

    monkeypatch.setattr("engine.experiment.loaded.generate", generate)
    page = report(run)
    assert [item.text for item in page.all("li")] == ["long…", "bake"]
    assert "is in the data." in page.text and "were cut at" in page.text
    assert "validation also in train25.0%" in page.text and "one answer for all rowsyes" in page.text
    assert "guessing 2.34" in page.all("svg")[0].text


def test_dollars_in_a_chart_are_not_mathematics():
    from tui_app.report.charts import embedding_chart

    assert ">$\\x^$</text>" in embedding_chart([("$\\x^$", 0, 0), ("a", 1, 1)])


def test_only_an_earlier_report_is_replaced():
    run = RunFolder.create(tiny(), Path("run"))
    for title in ("first", "second"):
        assert command("report", run.path, "--to", "report.html", "--title", title).status == 0
    assert "<h1>second</h1>" in Path("report.html").read_text("utf-8")
    Path("essay.html").write_text("<!doctype html>mine")
    before = contents(Path())
    for taken in ("essay.html", run.config_file, run.path):
        assert "not an earlier report" in command("report", run.path, "--to", taken).refusal
    assert "not a run" in command("report", "nowhere", "--to", "other.html").refusal
    assert contents(Path()) == before
