"""A user's own model gets all that a family does."""

import json
import shutil
from contextlib import closing
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file

from engine.config.files import load_config
from engine.experiment.loaded import LoadedRun
from engine.job import finish
from engine.probes.diagram import draw_model
from engine.probes.inside import look_inside
from engine.probes.trace import trace
from engine.runs.folder import RunFolder
from engine.sampling.settings import SamplingSettings
from engine.service import commands
from engine.service.open_run import OpenRun
from engine.user_code.consent import trust
from engine.user_code.templates import template_names
from tests.engine.models.own import CONVOLUTION, USE_IT, preset, write_model
from tests.helpers import assert_same_run, command, replies, resume, train

WITH_LOSS = CONVOLUTION + "\n    def loss(self, logits, targets):\n        return %s\n"


def config_of(*assignments, **train):
    config = load_config(preset(**train), ["model.type=mine.py:Net", *assignments])
    trust(config.model)
    return config


@pytest.mark.parametrize("family", template_names())
def test_what_new_model_writes_learns_and_can_be_looked_into(family):
    written = command("new-model", "mine.py", "--from", family, "--json").json
    assert "nplm" not in Path("mine.py").read_text() and load_config(written["preset"])
    run = train(config_of(steps=40, batch_size=32, lr=0.05 if "bigram" in family else 0.005))
    assert run.status().metrics["val_loss"] < run.status().baselines["uniform"] - 0.4
    inside = look_inside(finish(LoadedRun(run).trainer()), "ba")
    assert inside.embeddings and inside.outputs and inside.layers
    assert inside.shows_attention == (family == "gpt")
    loaded = LoadedRun(run)
    traced = finish(trace(loaded, "bado", 1))
    odds = loaded.model.next_logits(loaded.sampler.prompt_tokens("bad"), 0)[0].softmax(-1)
    assert traced.stages[-1].maps[0].values[0].tolist() == pytest.approx(odds.tolist(), abs=1e-6)
    source = traced.stages[1].source
    assert (
        source.file == "mine.py"
        and source.lines[source.line - source.first_line].strip() in Path("mine.py").read_text()
    )
    boxes = draw_model(loaded.config.model, len(loaded.tokenizer)).boxes
    assert sum(box.parameters for box in boxes) == run.status().parameters and all(box.shape for box in boxes)


def test_new_model_replaces_nothing_and_names_its_families():
    write_model()
    assert "exists already" in command("new-model", "mine.py").refusal
    assert Path("mine.py").read_text() == CONVOLUTION
    assert "Did you mean gru?" in command("new-model", "b.py", "--from", "grru").refusal
    assert "count-based" in command("new-model", "b.py", "--from", "ngram").refusal
    assert all(name in command("new-model", "--help").out for name in template_names())


@pytest.mark.parametrize("kind", ["lines", "text"])
def test_it_resumes_exactly_and_no_probe_changes_it(kind):
    write_model(
        "self.dropout = nn.Dropout(0.1)", "self.dropout = nn.Sequential(nn.BatchNorm1d(width), nn.Dropout())"
    )
    config = config_of(f"data.kind={kind}", "probe.lr_steps=20", "probe.overfit_steps=10", optimizer="muon")
    probes = [
        commands.Generate(SamplingSettings(n=2, max_tokens=12)),
        commands.Explain("ba"),
        commands.Inspect(),
    ]
    probes += [
        commands.Measure(config),
        commands.FindLr(config),
        commands.Overfit(config),
        commands.Neighbours("a"),
    ]
    with closing(OpenRun(Path("runs"))) as opened:
        finish(opened.start(config, "probed", paused=True))
        finish(opened.train(7))
        while opened.idle_seconds() is not None:
            finish(opened.train_a_little())
        for probe in probes:
            assert replies(probe.job(opened))
    assert_same_run(resume(RunFolder(opened.state.run_dir)), train(config))


def test_a_causal_convolution_passes_both_probes():
    write_model("kernel=3", "kernel=8")
    assert command("overfit", preset(), *USE_IT, "--json").json["passed"]
    assert command("lr-find", preset(), *USE_IT, "--json").json["suggested_lr"]


def test_a_model_with_a_weight_for_each_position_gets_whole_windows():
    write_model(
        *(
            "self.kernel = kernel",
            "self.kernel, self.places = kernel, nn.Parameter(torch.zeros(block_size, 1))",
        ),
        *("return self.output(x)", "return self.output(x + self.places)"),
    )
    assert len(command("sample", train(config_of()).path, "--json").json["samples"]) == 10


def test_the_run_keeps_its_code_whatever_becomes_of_the_file():
    write_model()
    whole, run = train(config_of()), train(config_of(), until=7)
    write_model("tanh()", "relu()")
    assert (run.path / "model.py").read_text() == CONVOLUTION
    assert train(config_of()).status().metrics != whole.status().metrics
    assert "cannot change" in command("resume", run.path, *USE_IT).refusal
    Path("mine.py").unlink()
    moved = shutil.move(run.path, "moved")
    for how, target in (("fork", moved), ("run", f"{moved}/config.toml"), ("resume", moved)):
        again = RunFolder(Path(command(how, target, "--json").json["run_dir"]))
        assert_same_run(again, whole)
        assert again.code_file.read_text() == CONVOLUTION


def test_options_come_from_the_class_and_can_be_set_saved_and_swept():
    write_model()
    settings = config_of().settings
    assert (settings["model.options.width"].help, "model.options.block_size" in settings) == (
        "Channels.",
        False,
    )
    printed = command("presets", preset(), *USE_IT, "--set", "model.options.width=4").out
    Path("saved.toml").write_text(printed)
    assert load_config("saved.toml").model.options == {"width": 4} and "import torch" not in printed
    rows = command("sweep", "saved.toml", *USE_IT, "--vary", "model.options.kernel=1,2", "--json").json[
        "rows"
    ]
    assert rows[1]["parameters"] - rows[0]["parameters"] == 4 * 4


def test_a_sweep_trains_again_once_the_file_has_changed():
    sweep = ("sweep", preset(steps=2), "--vary", "model.type=mine.py:Net,rnn", "--json")
    write_model()
    first = command(*sweep).json
    assert all(row["finished"] for row in first["rows"]) and command(*sweep).json == first
    write_model("tanh()", "relu()")
    (mine, built_in), (mine_before, built_in_before) = command(*sweep).json["rows"], first["rows"]
    assert (
        mine["run_dirs"] != mine_before["run_dirs"] and mine["val_loss_mean"] != mine_before["val_loss_mean"]
    )
    assert built_in["run_dirs"] == built_in_before["run_dirs"]


@pytest.mark.parametrize(
    ("assignment", "words"),
    [
        ("model.options.widht=4", "Did you mean width?"),
        ("model.options.width=wide", "should be a number"),
        ("model.options.width=1e999", "finite"),
        ("model.options.block_size=4", "model.block_size"),
        ("model.options.width=1000000", "does not fit in memory"),
        ("model.hidden_size=4", "This model has model.options.width and model.options.kernel"),
        ("model.type=mine.py:Nett", "It has Net."),
        ("model.type=yours.py:Net", "nplm-tui new-model yours.py"),
        ("model.type=mine:Net", "or FILE.py:Class"),
    ],
)
def test_a_wrong_setting_is_named(assignment, words):
    write_model()
    assert words in command("run", preset(), *USE_IT, "--set", assignment).refusal


def test_options_have_no_effect_on_a_family():
    assert "no effect" in command("run", "mlp", "--set", "model.options.width=4").refusal


@pytest.mark.parametrize("spelling", ["utf-8-sig", "utf-8"])
def test_a_file_from_windows_is_the_same_model(spelling):
    write_model()
    plain = config_of().model
    Path("mine.py").write_bytes(CONVOLUTION.replace("\n", "\r\n").encode(spelling))
    assert config_of().model == plain


def test_its_own_loss_is_minimised_and_the_cross_entropy_is_reported():
    write_model(code=WITH_LOSS % "F.cross_entropy(logits, targets)")
    same = train(config_of())
    write_model()
    assert_same_run(same, train(config_of()))
    write_model(code=WITH_LOSS % "100 + F.cross_entropy(logits, (targets + 1) % logits.shape[1])")
    perverse = train(config_of()).status()
    assert perverse.baselines["uniform"] < perverse.metrics["val_loss"] < 20
    assert "own loss" in command("run", preset(label_smoothing=0.1), *USE_IT).refusal


def test_what_it_prints_stays_out_of_the_result():
    write_model("        return self.output", "        print('shape', x.shape)\n        return self.output")
    result = command("run", preset(steps=2), *USE_IT, "--json")
    assert result.json["status"] == "finished" and "shape" in result.err


def test_it_is_reported_and_exported_with_its_code_and_without_its_path():
    write_model("vocab_size)\n\n", "vocab_size)\n        self.output.weight = self.embedding.weight\n\n")
    run = train(config_of("model.options.width=4"))
    assert command("report", run.path, "--to", "page.html", "--lr-seconds", 0).status == 0
    assert command("export", run.path, "--to", "out").status == 0
    page = Path("page.html").read_text("utf-8")
    assert "self.conv(x)" in page and "model.options.width" in page and str(Path.cwd()) not in page
    assert not [file for file in Path("out").iterdir() if bytes(Path.cwd()) in file.read_bytes()]

    theirs, config = {}, json.loads(Path("out/config.json").read_text())
    exec(Path("out/mine.py").read_text(), theirs)
    net = theirs["Net"](config["vocab_size"], config["model"]["block_size"], **config["model"]["options"])
    net.load_state_dict(load_file("out/model.safetensors"))
    tokens = torch.tensor([[0, 1, 2]])
    assert net.eval()(tokens).equal(LoadedRun(run).model.eval()(tokens))


def test_it_can_be_trained_further_on_text_with_new_letters():
    write_model()
    base = train(config_of("model.options.width=4"))
    Path("mine.py").unlink()
    Path("other.txt").write_text("\n".join(f"zu{'z' * n}ba" for n in range(30)))
    further = ("--set", f"finetune.base={base.path}", "--set", "data.source=other.txt")
    assert command("run", preset(), *further, "--json").json["status"] == "finished"


def test_nothing_that_the_file_keeps_passes_from_one_model_to_the_next():
    write_model(
        *("\n\nclass Net", "\ntorch.manual_seed(1337)\ng = torch.Generator().manual_seed(1)\n\nclass Net"),
        *("kernel=3,", "kernel=3, sizes=[4, 4],"),
        "self.kernel = kernel",
        "self.kernel = kernel; sizes.append(1); self.g = nn.Parameter(torch.rand(len(sizes), generator=g))",
        *("return self.output(x)", "return self.output(x) * self.g.sum()"),
    )
    for options in ([], ["model.options.sizes=4"]):
        first = train(config_of(*options))
        assert_same_run(first, resume(train(config_of(*options), until=3)))
    starts = [LoadedRun(train(config_of(f"seed={seed}"), until=0)).model.net.conv.weight for seed in (1, 2)]
    assert not torch.equal(*starts)
