"""Two gloo ranks on loopback."""

import signal
import socket
import sys
from contextlib import ExitStack, contextmanager

import numpy as np
import psutil
import pytest

from engine.runs.checkpoint import read_checkpoint
from engine.runs.folder import RunFolder
from tests.engine.models.own import EXPERTS, USE_IT, preset, write_model
from tests.helpers import COMMAND, child, outcome, resume, tiny, train, wait_for

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="names the loopback interface")
TORCHRUN = (sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", "--master-addr=127.0.0.1")


@contextmanager
def torchrun(*arguments):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    program = (*TORCHRUN, f"--master-port={port}", "--no-python", *COMMAND)
    with (
        child(*arguments, program=program, env={"GLOO_SOCKET_IFNAME": "lo"}) as launcher,
        ExitStack() as stack,
    ):
        # Unlike a kill, this lets the launcher stop its ranks if the test fails.
        stack.callback(launcher.wait)
        stack.callback(launcher.terminate)
        yield launcher


def losses(run: RunFolder):
    return np.fromfile(run.steps_file, "<f4")[1::2]


def test_two_ranks_follow_one_process_and_a_signal_to_either_stops_both():
    config = tiny("gpt", {"model.dropout": 0.0}, steps=10**6, eval_every=1000, batch_size=7)
    run = train(config, until=5)
    with torchrun("resume", run.path, "--json") as launcher:
        wait_for(lambda: len(losses(run)) > 25 or launcher.poll() is not None)
        ranks = {rank.environ()["RANK"]: rank for rank in psutil.Process(launcher.pid).children()}
        ranks["1"].send_signal(signal.SIGTERM)
        result = outcome(launcher)
    assert (result.json["status"], result.json["step"]) == ("stopped", len(losses(run)))
    assert not any(rank.is_running() for rank in ranks.values())
    assert losses(run)[:25] == pytest.approx(losses(train(config, until=25)), abs=1e-4)
    end = result.json["step"] + 3
    assert resume(run, until=end).status().step == end


def test_experts_that_a_rank_does_not_use_do_not_hold_the_others_up():
    write_model(code=EXPERTS)
    with torchrun("run", preset(), *USE_IT, "--set", "model.options.experts=64", "--json") as launcher:
        assert outcome(launcher).json["status"] == "finished"


def test_batch_norms_running_statistics_carry_on_across_ranks():
    config = tiny(values={"model.norm": "batch"}, steps=60, batch_size=128)
    run = train(config, until=30)
    with torchrun("resume", run.path, "--json") as launcher:
        result = outcome(launcher).json
    alone = train(config)
    shared, own = (read_checkpoint(each.checkpoint_file()).weights for each in (run, alone))
    assert shared["model.activation.norm.num_batches_tracked"] == 60
    mean = "model.activation.norm.running_mean"
    assert shared[mean].tolist() == pytest.approx(own[mean].tolist(), abs=0.1)
    assert result["val_loss"] == pytest.approx(alone.status().metrics["val_loss"], abs=0.02)
