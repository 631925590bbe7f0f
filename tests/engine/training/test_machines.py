"""The runtime that is chosen on other machines, whose hardware is imitated here."""

from pathlib import Path
from unittest.mock import Mock

import pytest
import torch
from torch import distributed

from engine.config.files import load_config
from engine.errors import UserError
from engine.experiment.opening import plan_task
from engine.job import finish
from engine.runs.checkpoint import read_header
from engine.runtime import choice, devices
from engine.runtime.choice import Runtime, choose_runtime, runtime_notes
from engine.runtime.devices import Ranks, find_device
from tests.helpers import command, tiny, train, write_program

LARGE = 10**12
P100, V100, T4, A10, FUTURE = (6, 0), (7, 0), (7, 5), (8, 6), (13, 0)


def automatic():
    return tiny("gpt", {"device": "auto"}, threads=None)


@pytest.fixture
def install(monkeypatch):
    def machine(*cards, mps=False, targets=("sm_75", "sm_80", "sm_90a", "compute_120")):
        def capability(device):
            return cards[device if isinstance(device, int) else torch.device(device).index or 0]

        monkeypatch.setattr(torch.cuda, "is_available", lambda: bool(cards))
        monkeypatch.setattr(torch.cuda, "device_count", lambda: len(cards))
        monkeypatch.setattr(torch.cuda, "get_device_capability", capability)
        monkeypatch.setattr(torch.cuda, "get_arch_list", lambda: list(targets))
        monkeypatch.setattr(torch.backends.mps, "is_available", lambda: mps)

    return machine


@pytest.fixture
def two_ranks(monkeypatch):
    monkeypatch.setattr(distributed, "is_initialized", lambda: True)
    monkeypatch.setenv("LOCAL_WORLD_SIZE", "2")
    monkeypatch.setenv("LOCAL_RANK", "1")


@pytest.mark.parametrize(
    ("cards", "expected"),
    [
        ([T4], ("cuda", "fp16")),
        ([A10], ("cuda", "bf16")),
        ([FUTURE], ("cuda", "bf16")),
        ([P100, A10], ("cuda:1", "bf16")),
    ],
)
def test_a_card_gets_the_precision_that_it_is_fast_at(cards, expected, install):
    install(*cards)
    chosen = choose_runtime(automatic(), LARGE)
    assert (chosen.device, chosen.precision) == expected


def device_for(config):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Runtime, "require_memory", lambda *_: None)
        return finish(plan_task(config))[0].runtime.device


@pytest.mark.parametrize(
    "preset", ["mlp", "wavenet", "gru", "lstm", "gpt-pairs", "grokking", "lesson:scaling"]
)
def test_a_small_model_stays_on_the_cpu_beside_a_gpu(preset, install):
    install(A10)
    assert device_for(load_config(preset)) == "cpu"


def test_a_larger_one_takes_the_gpu(install):
    install(A10)
    assert device_for(load_config("gpt-names")) == "cuda"


def test_a_card_too_old_for_the_build_is_passed_over_or_refused(install):
    install(V100)
    chosen = choose_runtime(automatic(), LARGE)
    assert chosen.device == "cpu"
    [note] = runtime_notes(automatic(), LARGE, chosen, None)
    assert "compute capability 7.0" in note
    for name in ("cuda", "cuda:0"):
        with pytest.raises(UserError, match=r"compute capability 7\.0"):
            find_device(name)


@pytest.fixture
def driver(monkeypatch):
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setenv("PATH", str(Path.cwd()))
    write_program("nvidia-smi", "print('NVIDIA GeForce RTX 4060')\nprint('NVIDIA T4')")
    devices._card_of_the_driver.cache_clear()
    yield
    devices._card_of_the_driver.cache_clear()


@pytest.mark.parametrize(
    ("build", "cure"), [(None, "for the CPU. pytorch.org"), ("13.0", "driver for CUDA 13.0")]
)
def test_a_card_that_torch_cannot_see_is_named_with_the_cure(build, cure, install, driver, monkeypatch):
    def notes(work):
        return list(runtime_notes(automatic(), work, choose_runtime(automatic(), work), None))

    install()
    monkeypatch.setattr(torch.version, "cuda", build)
    [note] = notes(LARGE)
    assert note.startswith("The NVIDIA GeForce RTX 4060 is not used") and cure in note
    assert note in command("run", "mlp", "--set", "device=cuda").refusal
    assert not notes(1000)  # which would stay on the CPU anyway
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")  # someone has hidden it on purpose
    assert not notes(LARGE)


def test_an_old_card_works_with_a_build_for_it(install):
    install(P100, targets=["sm_60"])
    chosen = choose_runtime(automatic(), LARGE)
    assert (chosen.device, chosen.precision) == ("cuda", "fp32")


def test_a_run_from_a_newer_card_resumes_in_fp16(install):
    install(T4)
    assert choose_runtime(automatic(), LARGE, Runtime("cuda", "bf16", 1)).precision == "fp16"


def test_a_run_from_a_server_resumes_as_suits_a_laptop(monkeypatch):
    with monkeypatch.context() as server:
        server.setattr("engine.runtime.plan.choose_runtime", lambda *_: Runtime("cpu", "bf16", 64))
        server.setattr(Runtime, "activate", lambda self: None)
        run = train(tiny("gpt", threads=None), until=2)
    monkeypatch.setattr(choice, "ALL_THREADS", 1)
    monkeypatch.setattr(torch.backends.cpu, "get_cpu_capability", lambda: "AVX2")
    said = command("resume", run.path).err
    assert "bf16 on cpu with 64 threads. Here it uses fp32 on cpu with 1 thread," in said
    assert read_header(run.checkpoint_file()).runtime == ("cpu", "fp32", 1)


def test_settings_that_do_not_suit_the_machine_are_named(monkeypatch):
    monkeypatch.setattr(choice, "cpu_count", lambda: 4)
    monkeypatch.setattr(torch.backends.cpu, "get_cpu_capability", lambda: "AVX2")
    config = tiny("gpt", threads=64, precision="bf16")
    chosen = choose_runtime(config, LARGE)
    assert chosen == Runtime("cpu", "bf16", 4)
    threads, precision = runtime_notes(config, LARGE, chosen, None)
    assert "train.threads = 64" in threads and "train.precision=auto" in precision


@pytest.mark.usefixtures("two_ranks")
class TestUnderTorchrun:
    def test_a_mac_trains_on_its_cpu(self, install):
        install(mps=True)
        assert find_device("auto") == "cpu"

    @pytest.mark.parametrize("name", ["mps", "cuda:0"])
    def test_one_device_for_all_is_refused(self, name, install):
        install(A10, A10, mps=True)
        assert find_device("auto") == "cuda"
        with pytest.raises(UserError, match="cannot share"):
            find_device(name)

    def test_more_ranks_than_cards_are_refused(self, install):
        install(A10)
        with pytest.raises(UserError, match="--nproc-per-node 1"):
            find_device("auto")

    @pytest.mark.parametrize(("nccl", "backend"), [(True, "cpu:gloo,cuda:nccl"), (False, "gloo")])
    def test_a_rank_takes_its_own_card_and_a_backend_that_exists(self, nccl, backend, install, monkeypatch):
        install(P100, A10, A10)
        monkeypatch.setattr(torch.cuda, "set_device", set_device := Mock())
        monkeypatch.setattr("engine.runtime.devices.distributed", group := Mock())
        group.is_nccl_available.return_value = nccl
        Ranks.join()
        set_device.assert_called_once_with(2)
        group.init_process_group.assert_called_once_with(backend)
