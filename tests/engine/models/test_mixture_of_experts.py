"""A user's model whose layers depend on the data, and whose code was written for fp32 only."""

from pathlib import Path

import pytest

from engine.runs.checkpoint import read_header
from engine.runs.folder import RunFolder
from engine.runtime import choice
from tests.engine.models.own import EXPERTS, USE_IT, preset, write_model
from tests.helpers import command


def test_experts_that_a_batch_does_not_reach_are_no_mistake():
    write_model(code=EXPERTS)
    result = command("run", preset(), *USE_IT, "--set", "model.options.experts=64", "--json").json
    assert result["status"] == "finished"


@pytest.mark.parametrize(
    ("edit", "starved"),
    [
        (("expert(x[rows])", "self.experts[0](x[rows])"), "experts.1.weight"),
        ((" * weights[rows, None]", ""), "router.weight"),
    ],
)
def test_what_no_batch_could_reach_still_is(edit, starved):
    write_model(*edit, code=EXPERTS)
    refusal = command("run", preset(), *USE_IT, "--set", "model.options.experts=64").refusal
    assert f"would never learn: {starved}" in refusal


@pytest.fixture
def machine_with_bf16(monkeypatch):
    monkeypatch.setattr(choice, "fast_precisions", lambda device: ["bf16", "fp32"])
    monkeypatch.setattr(choice, "WORK_FOR_16_BITS", 0)


def precision_of(outcome):
    return read_header(RunFolder.open(Path(outcome.json["run_dir"])).checkpoint_file()).runtime[1]


def test_auto_falls_back_on_fp32_if_16_bits_fail(machine_with_bf16):
    write_model(code=EXPERTS)
    outcome = command("run", preset(), *USE_IT, "--json")
    assert precision_of(outcome) == "fp32" and "fails in bf16" in outcome.err


def test_a_model_that_works_in_16_bits_keeps_them(machine_with_bf16):
    write_model()
    assert precision_of(command("run", preset(), *USE_IT, "--json")) == "bf16"


def test_16_bits_that_were_asked_for_are_refused_before_any_step():
    write_model(code=EXPERTS)
    refusal = command("run", preset(precision="bf16"), *USE_IT).refusal
    assert "mine.py, line 20" in refusal and "--set train.precision=fp32" in refusal
    assert not list(Path().glob("runs/*/latest.safetensors"))
