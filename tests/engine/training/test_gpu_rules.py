"""What a GPU would refuse or lack, imitated on the CPU."""

import pytest
import torch

from engine.runtime import choice
from engine.runtime.choice import Runtime
from tests.engine.models.own import USE_IT, WITH_A_GRU, preset, write_model
from tests.helpers import command, tiny, train, write_preset


def test_a_failing_overfit_check_takes_no_gradient_in_evaluation_mode(monkeypatch):
    forward = torch.nn.GRU.forward

    def as_cudnn(layer, *arguments):
        assert layer.training or not torch.is_grad_enabled(), "no backward pass in evaluation mode"
        return forward(layer, *arguments)

    monkeypatch.setattr(torch.nn.GRU, "forward", as_cudnn)
    write_model(*WITH_A_GRU)
    outcome = command("overfit", preset(), *USE_IT, "--set", "probe.overfit_steps=3")
    assert outcome.status == 1 and "suspect" in outcome.out


@pytest.fixture(params=["no memory", "no context"])
def run_beside_a_full_gpu(request, monkeypatch):
    """It was trained on the GPU, and would go there again."""
    run = train(tiny("gpt", {"device": "auto"}))

    def mem_get_info(device):
        if request.param == "no context":
            raise torch.AcceleratorError("CUDA error: out of memory")
        return 1000, 8 * 10**9

    def choose_runtime(config, work, recorded=None):
        return Runtime("cpu" if config.device == "cpu" else "cuda", "fp32", 1)

    for module in ("engine.experiment.loaded", "engine.runtime.plan"):
        monkeypatch.setattr(f"{module}.choose_runtime", choose_runtime)
    monkeypatch.setattr(choice, "fast_precisions", lambda device: ["fp32"])
    monkeypatch.setattr(torch.cuda, "mem_get_info", mem_get_info)
    for name in ("memory_reserved", "memory_allocated"):
        monkeypatch.setattr(torch.cuda, name, lambda device: 0)
    return run


@pytest.mark.parametrize("asking", [["sample"], ["score", "bada"], ["eval"], ["export", "--to", "out"]])
def test_a_model_is_asked_on_the_cpu_unless_the_gpu_is_named(asking, run_beside_a_full_gpu):
    name, *options = asking
    asked = (name, run_beside_a_full_gpu.path, *options)
    assert "cuda has 0.0 GB free" in command(*asked, "--device", "cuda").refusal
    assert command(*asked).status == 0


def test_training_is_refused_with_a_way_on(run_beside_a_full_gpu):
    file = write_preset(tiny("gpt", {"device": "auto"}))
    assert "--set device=cpu" in command("run", file).refusal
    assert command("run", file, "--set", "device=cpu").status == 0
