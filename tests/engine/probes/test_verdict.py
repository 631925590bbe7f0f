import math

import pytest

from engine.config.files import load_config
from engine.probes.verdict import judge
from engine.runs.history import RunHistory
from tests.helpers import train

SCALED = ["model.init=scaled", "train.schedule=constant", "train.steps=2000"]


@pytest.mark.parametrize(
    ("verdict", "preset", "assignments", "until"),
    [
        ("learning", "mlp-classic", [*SCALED, "train.schedule=linear"], math.inf),
        ("plateau", "mlp-classic", [*SCALED, "train.lr=1e-8"], math.inf),
        ("plateau", "bigram", [], math.inf),
        ("overfitting", "mlp", ["data.limit=100", "train.steps=200"], math.inf),
        ("oscillating", "mlp-classic", [*SCALED, "train.lr=2"], math.inf),
        ("diverged", "mlp-classic", ["train.lr=1e30"], math.inf),
        ("overconfident", "mlp-classic", [], 100),
        ("waiting", "mlp", [], 2),
    ],
)
def test_a_real_run_earns_each_verdict(verdict, preset, assignments, until):
    run = train(load_config(preset, assignments), until)
    assert judge(RunHistory(run)).name == verdict
