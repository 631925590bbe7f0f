"""What train.compile traces. The graphs run as they are, so no C++ compiler is needed."""

from functools import partial

import pytest
import torch

from engine.training.loop import Trainer
from tests.engine.finetune.tables import built, labelled


@pytest.mark.parametrize("freeze", ["none", "all"])
def test_a_labelled_task_is_not_compiled_for_each_batch(freeze, monkeypatch):
    graphs = []

    def record(graph, inputs, **options):
        graphs.append(graph)
        return graph

    torch.compiler.reset()
    monkeypatch.setattr(torch, "compile", partial(torch.compile, backend=record))
    Trainer(built(labelled(values={"finetune.freeze": freeze}, compile=True))).take_steps([0.01] * 24)
    assert 1 <= len(graphs) <= (1 if freeze == "all" else 3)  # until every size is known to vary
