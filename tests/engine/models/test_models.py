import itertools
import math

import pytest
import torch
from torch.nn import functional as F

from engine.config.root import model_settings
from engine.factory import build_model, parameter_count
from engine.fast.kernels import BitDropout, SigmoidTanh


def test_published_parameter_counts():
    assert parameter_count(model_settings(type="mlp", block_size=3, embedding_dim=10), 27) == 11_897
    paper = {"type": "gpt", "layers": 12, "heads": 12, "embedding_dim": 768}
    assert parameter_count(model_settings(style="gpt1", block_size=512, **paper), 40_478) == 116_534_784
    assert parameter_count(model_settings(style="gpt2", block_size=1024, **paper), 50_257) == 124_439_808


def test_the_mlp_is_bengios_formula():
    model, tokens = build_model(model_settings(direct=True, init="classic"), 9), torch.randint(9, (5, 3))
    x = model.embedding.weight[tokens].flatten(1)
    expected = model.output(torch.tanh(model.hidden(x))) + x @ model.direct.weight.T
    torch.testing.assert_close(model(tokens), expected, atol=1e-4, rtol=1e-4)


def test_tanh_is_tanh():
    x = torch.linspace(-100, 100, 20_001)
    torch.testing.assert_close(SigmoidTanh()(x), torch.tanh(x), atol=3e-7, rtol=0)


@pytest.mark.parametrize(("init", "low", "high"), [("scaled", 0.98, 1.02), ("classic", 4, 20)])
def test_the_first_loss_against_guessing(init, low, high):
    torch.manual_seed(0)
    logits = build_model(model_settings(init=init), 27)(torch.randint(27, (500, 3)))
    assert low < F.cross_entropy(logits, torch.randint(27, (500,))) / math.log(27) < high


def test_the_bigram_is_smoothed_counts():
    model = build_model(model_settings(type="bigram"), 3)
    model.count(torch.tensor([[0], [1], [0], [1], [0]]), torch.tensor([1, 0, 1, 0, 2]))
    torch.testing.assert_close(model(torch.tensor([[0]])).softmax(-1)[0], torch.tensor([1, 3, 2]) / 6)


@pytest.mark.parametrize("p", [0.1, 0.5])
def test_dropout_drops_its_share_everywhere_and_keeps_the_mean(p):
    torch.manual_seed(0)
    x = torch.ones(50_001, 4)
    dropped = BitDropout(p)(x)
    assert (dropped == 0).float().mean(0).tolist() == pytest.approx([p] * 4, abs=0.01)
    assert float(dropped.mean()) == pytest.approx(1, abs=0.01)
    for a, b in itertools.combinations(dropped.T, 2):
        assert float((a * b).mean()) == pytest.approx(1, abs=0.03)
    assert BitDropout(p).eval()(x) is x
