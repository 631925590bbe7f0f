"""Every family and objective, away from the CPU: on a GPU if there is one, or with --simulated-device."""

from pathlib import Path
from typing import get_args

import pytest
import torch

import nplm_tui
from engine.config import Config
from engine.config.exercises import Exercise, solved
from engine.config.families import FAMILIES
from engine.course import inspections
from engine.experiment import opening
from engine.experiment.loaded import LoadedRun
from engine.experiment.opening import measure
from engine.job import finish
from engine.models.positions import Positions
from engine.probes import inside
from engine.sampling.generate import Sampler
from engine.sampling.settings import SamplingSettings
from engine.service import commands
from engine.service.open_run import OpenRun
from engine.user_code.consent import trusting
from engine.user_code.templates import template_names, write_template
from tests.engine.finetune.llama import chat_config, saved_llama
from tests.engine.finetune.tables import SHAPES, labelled
from tests.engine.models.own import USE_IT, WITH_A_GRU, preset, write_model
from tests.engine.models.test_conformance import config_of
from tests.engine.test_pairs import by_category, reversing
from tests.helpers import command, replies, resume, tiny, train, write_preset

pytestmark = pytest.mark.gpu
STEPS = {"steps": 4, "eval_every": 4}
PROBES = {"probe.lr_steps": 20, "probe.overfit_steps": 3, "probe.overfit_examples": 4}
TEXT, WORDS = {"data.kind": "text"}, {"data.kind": "text", "data.tokenizer": "word", "data.max_unknown": 1.0}
STYLES = ("gpt1", "gpt2", "llama", "speedrun")


@pytest.fixture
def device(request):
    if request.config.getoption("--simulated-device") or torch.cuda.is_available():
        return "cuda"
    if torch.backends.mps.is_available():
        return "mps"
    return pytest.skip("no GPU")


@pytest.fixture
def real_device(request, device):
    if request.config.getoption("--simulated-device"):
        pytest.skip("the simulated device has no compiler and no 16-bit arithmetic")
    return device


@pytest.fixture
def sampling_there(monkeypatch):
    """Models as small as these would otherwise be loaded on the CPU."""
    monkeypatch.setattr(Config, "on_any_device", lambda self: self)


def tuned(values, family="gpt"):
    return config_of(family, {"finetune.base": str(train(config_of(family)).path.resolve())} | values)


def chatting():
    saved_llama()
    return chat_config()


def own(family):
    write_template(Path("mine.py"), family)
    return tiny(values={"model.type": f"{Path('mine.py').resolve()}:Net", "model.block_size": 8})


def exercise(name):
    code = {"model.type": "answer.py:Net", "model.exercise": name, "model.code": solved(name)}
    return tiny(values=code | {"model.block_size": 8})


EXPERIMENTS = {
    **{family: lambda family=family: config_of(family) for family in FAMILIES},
    **{f"{family} on text": lambda family=family: config_of(family, TEXT) for family in FAMILIES},
    **{f"{family} on pairs": lambda family=family: reversing(family) for family in ("mlp", "gru", "gpt")},
    **{style: lambda style=style: config_of({"type": "gpt", "style": style}, TEXT) for style in STYLES},
    **{shape: lambda shape=shape: labelled(shape) for shape in SHAPES},
    **{f"own {family}": lambda family=family: own(family) for family in template_names()},
    **{f"exercise {name}": lambda name=name: exercise(name) for name in get_args(Exercise)},
    "batch norm, by sgd": lambda: config_of({"type": "mlp", "norm": "batch"}, optimizer="sgd"),
    "muon, in parts": lambda: config_of("gpt", TEXT, optimizer="muon", accumulate=2, short_steps=2, clip=1.0),
    "categories": by_category,
    "words": lambda: config_of("mlp", WORDS),
    "pieces": lambda: config_of("gpt", {"data.tokenizer": "bpe", "data.vocab_size": 280}),
    "mlp with counts": lambda: config_of("mlp", {"mixture.type": "ngram"}),
    "gpt with counts": lambda: config_of("gpt", {"mixture.type": "ngram"}),
    "gru on labels": lambda: labelled(values={"model.type": "gru"}),
    "head alone": lambda: labelled(values={"finetune.freeze": "all"}),
    "frozen blocks": lambda: tuned({"finetune.freeze": "blocks"}),
    "lora": lambda: tuned({"finetune.lora_rank": 2}),
    "chat": chatting,
}


def prepared(experiment, device):
    """Without dropout, which draws other numbers on another device."""
    config = EXPERIMENTS[experiment]()
    plain = {"device": device, "train.precision": "fp32", "model.dropout": 0.0}
    plain |= {"finetune.head_dropout": 0.0} if config.finetune else {}
    return config.with_values(plain | PROBES | {f"train.{key}": value for key, value in STEPS.items()})


def val_loss(run):
    return run.status().metrics["val_loss"]


def ask(run, config):
    """Whatever the playground's panes can."""
    opened = OpenRun(Path("runs"))
    finish(opened.open(run.path))
    loaded = finish(opened.loaded())
    text = finish(loaded.task()).example_text()
    questions = [commands.PreviewSamples(), commands.Inspect(), commands.Trace(text)]
    if config.data.kind == "labelled":
        questions += [commands.Results(), commands.Predict((text,))]
    else:
        settings = SamplingSettings(n=2, max_tokens=16, top_k=5, top_p=0.9, repetition_penalty=1.1)
        questions += [commands.Generate(settings), commands.Explain(text), commands.ScoreTest()]
    if loaded.model.stack():
        questions += [commands.Trace(text, off=((0, 0),)), commands.ScoreWithout(((0, None),))]
    if loaded.model.parts().embedding:
        questions.append(commands.Neighbours(loaded.tokenizer.label(1)))
    if config.model.learns_by_gradient:
        questions += [commands.FindLr(config), commands.Overfit(config)]
    assert not next(loaded.model.parameters()).is_cpu
    assert all(replies(question.job(opened)) for question in questions)


def go_through(config):
    """Trains, resumes, samples, probes and exports. Returns the run."""
    with trusting():
        run = resume(train(config, until=2))
        assert run.status().status == "finished" and run.status().device != "cpu"
        ask(run, config)
        assert "model.safetensors" in command("export", run.path, "--to", "out", "--json").json["files"]
        assert command("eval", "out", "--json").json["loss"] == pytest.approx(val_loss(run), abs=1e-3)
    return run


@pytest.mark.parametrize("experiment", EXPERIMENTS)
def test_a_device_does_all_that_the_cpu_does(experiment, device, sampling_there):
    config = prepared(experiment, device)
    run = go_through(config)
    with trusting():
        assert val_loss(run) == pytest.approx(
            val_loss(train(config.with_values({"device": "cpu"}))), abs=0.01
        )


def mask_on_the_cpu(monkeypatch):
    mask = Positions.mask.fget
    monkeypatch.setattr(Positions, "mask", property(lambda self: mask(self).cpu()))


def optimizer_on_the_cpu(monkeypatch):
    restored = opening.restored

    def left_behind(*arguments):
        trainer = restored(*arguments)
        trainer.optimizer.state = {name: each.cpu() for name, each in trainer.optimizer.state.items()}
        return trainer

    monkeypatch.setattr(opening, "restored", left_behind)


def prompt_on_the_cpu(monkeypatch):
    monkeypatch.setattr(Sampler, "row", lambda self, tokens: torch.tensor([tokens]))


def picture_on_the_device(monkeypatch):
    monkeypatch.setattr(inside, "heatmap", lambda title, rows, columns, values: values.numpy())


@pytest.mark.parametrize(
    "plant", [mask_on_the_cpu, optimizer_on_the_cpu, prompt_on_the_cpu, picture_on_the_device]
)
def test_a_tensor_on_the_wrong_device_is_noticed(plant, device, sampling_there, monkeypatch):
    config = prepared("gpt", device)
    plant(monkeypatch)
    with pytest.raises((RuntimeError, TypeError), match="device"):
        go_through(config)


@pytest.mark.parametrize(
    ("experiment", "form"),
    [("gpt with counts", "onnx"), ("ngram", "onnx"), ("gru", "onnx"), ("llama", "gguf")],
)
def test_a_model_leaves_the_device_for_other_tools(experiment, form, device, sampling_there):
    run = train(prepared(experiment, device))
    assert (
        f"model.{form}"
        in command("export", run.path, "--to", "out", "--format", form, "--json").json["files"]
    )


def test_the_other_faces_work_there_too(device):
    config = prepared("gpt with counts", device)
    run = nplm_tui.train(write_preset(config))
    samples = run.sample(n=2, seed=0)
    assert run.evaluate()["loss"] == pytest.approx(val_loss(train(config)), abs=1e-3)
    assert run.sample(n=2, seed=0) == samples
    assert command("report", run.path, "--to", "report.html", "--json").json["left_out"] == []
    assert finish(measure(config)).seconds_per_step > 0
    assert command("fit", "words.txt", "--minutes", 0.05, "--set", f"device={device}").status == 0


def test_the_measures_of_a_lesson_work_there_too(device, sampling_there):
    gpt, mlp = (train(prepared(name, device)) for name in ("gpt", "mlp"))
    assert 0 < inspections.induction(gpt) < 1 and inspections.loss_without_induction(gpt) > 0
    assert 0 <= inspections.saturated(mlp) <= 1 and inspections.vowel_distance(mlp) > 0


def test_a_users_model_need_not_say_where_its_new_tensors_go(device):
    write_model("return self.output(x)", "return self.output(x + torch.zeros(x.shape))")
    config = tiny(values={"model.type": f"{Path('mine.py').resolve()}:Net", "device": device}, **STEPS)
    with trusting():
        assert LoadedRun(train(config)).step == STEPS["steps"]


def test_counts_of_long_contexts_are_the_same_there(device):
    config = tiny("bigram", {"model.type": "ngram", "model.order": 12})
    there = train(config.with_values({"device": device}))
    assert val_loss(there) == pytest.approx(val_loss(train(config)), abs=1e-5)


def test_a_failing_overfit_check_of_a_recurrent_layer_gives_its_verdict(real_device):
    write_model(*WITH_A_GRU)
    options = ("--set", f"device={real_device}", "--set", "probe.overfit_steps=3")
    outcome = command("overfit", preset(), *USE_IT, *options)
    assert outcome.status == 1 and "suspect" in outcome.out


def test_a_users_tensor_that_stays_on_the_cpu_is_explained(device):
    write_model(
        "self.kernel = kernel",
        "self.kernel, self.gain = kernel, torch.ones(width)",
        "output(x)",
        "output(x * self.gain)",
    )
    options = ("--set", "model.type=mine.py:Net", "--set", f"device={device}")
    refusal = command("run", write_preset(tiny()), *options).refusal
    assert "self.gain" in refusal and "register_buffer" in refusal


@pytest.mark.parametrize("family", ["gru", "gpt"])
def test_a_run_with_dropout_resumes_there_and_off_it(family, device):
    config = config_of(family, {"device": device}, precision="fp32")
    unbroken = val_loss(train(config))
    assert val_loss(resume(train(config, until=7))) == pytest.approx(unbroken, abs=1e-3)
    assert val_loss(resume(train(config, until=7), {"device": "cpu"})) == pytest.approx(unbroken, abs=0.1)


@pytest.mark.parametrize("precision", ["bf16", "fp16"])
def test_a_run_in_16_bits_resumes(precision, real_device):
    config = tiny("gpt", {"device": real_device}, precision=precision)
    assert val_loss(resume(train(config, until=7))) == pytest.approx(val_loss(train(config)), abs=1e-3)


@pytest.mark.parametrize("experiment", ["gpt on text", "classify", "head alone"])
def test_a_compiled_run_follows_the_plain_one(experiment, real_device):
    config = prepared(experiment, real_device).with_values({"train.steps": 40})
    compiled = train(config.with_values({"train.compile": True}))
    assert val_loss(compiled) == pytest.approx(val_loss(train(config)), abs=0.01)
