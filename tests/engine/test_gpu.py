"""Run with `make gpu`. Each test is skipped where its device is missing."""

import pytest
import torch

from tests.engine.finetune.tables import task
from tests.helpers import command, resume, tiny, train

DEVICES = {"cuda": torch.cuda.is_available(), "mps": torch.backends.mps.is_available()}
pytestmark = [
    pytest.mark.gpu,
    pytest.mark.parametrize(
        "device",
        [
            pytest.param(name, marks=pytest.mark.skipif(not here, reason=f"no {name}"))
            for name, here in DEVICES.items()
        ],
    ),
]


def val_loss(run):
    return run.status().metrics["val_loss"]


@pytest.mark.parametrize("kind", ["lines", "text"])
@pytest.mark.parametrize(
    ("model", "optimizer"), [("bigram", "sgd"), ("mlp", "sgd"), ("gpt", "adamw"), ("gpt", "muon")]
)
def test_a_gpu_follows_the_cpu(device, model, optimizer, kind):
    config = tiny(model, {"model.dropout": 0.0, "data.kind": kind}, optimizer=optimizer, precision="fp32")
    run = train(config.with_values({"device": device}))
    assert run.status().device == device
    assert val_loss(run) == pytest.approx(val_loss(train(config)), abs=0.01)
    assert len(command("sample", run.path, "-n", 3, "--json").json["samples"]) == 3


def test_a_compiled_run_follows_the_plain_one(device):
    config = tiny("gpt", {"device": device, "model.dropout": 0.0, "data.kind": "text"})
    compiled = train(config.with_values({"train.compile": True}))
    assert val_loss(compiled) == pytest.approx(val_loss(train(config)), abs=0.01)


@pytest.mark.parametrize("freeze", ["none", "all"])
def test_a_compiled_task_follows_the_plain_one(device, freeze):
    plain = {"device": device, "model.dropout": 0.0, "finetune.head_dropout": 0.0, "finetune.freeze": freeze}
    config = task(values=plain, steps=40)
    compiled = train(config.with_values({"train.compile": True}))
    assert val_loss(compiled) == pytest.approx(val_loss(train(config)), abs=0.01)


@pytest.mark.parametrize("precision", ["fp32", "bf16", "fp16"])
def test_resuming_on_a_gpu_and_off_it(device, precision):
    config = tiny("gpt", {"device": device}, precision=precision)
    unbroken = val_loss(train(config))
    assert val_loss(resume(train(config, until=7))) == pytest.approx(unbroken, abs=1e-3)
    assert val_loss(resume(train(config, until=7), {"device": "cpu"})) == pytest.approx(unbroken, abs=0.1)
