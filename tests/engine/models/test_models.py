import itertools
import math

import pytest
import torch
from torch.nn import functional as F

from engine.config import ModelSettings
from engine.models.build import build_model
from engine.models.dropout import Dropout
from engine.models.mlp import tanh
from engine.models.sizes import parameter_count

ONE_SWITCH = [
    {"norm": "pre"},
    {"positions": "rotary"},
    {"activation": "relu2"},
    {"block_init": "zero"},
    {"tie_output": False},
    {"bias": False},
    {"qk_norm": True},
    {"token_shift": True},
]
GPTS = [{"style": style} for style in ("gpt1", "gpt2", "modern")] + [
    {"style": "gpt1"} | s for s in ONE_SWITCH
]


def gpt(**values):
    """With random weights throughout: a layer that starts at zero would hide a leak."""
    torch.manual_seed(0)
    model = build_model(ModelSettings(type="gpt", block_size=12, embedding_dim=16, **values), 11).eval()
    for parameter in model.parameters():
        torch.nn.init.normal_(parameter, std=0.3)
    return model


@pytest.mark.parametrize("values", GPTS, ids=str)
class TestEveryGpt:
    def test_is_causal(self, values):
        model, tokens = gpt(**values), torch.randint(11, (2, 12))
        for place in range(12):
            changed = tokens.clone()
            changed[:, place] = (changed[:, place] + 1) % 11
            assert torch.equal(model(tokens)[:, :place], model(changed)[:, :place])
            assert not torch.allclose(model(tokens)[:, -1], model(changed)[:, -1])

    def test_sequences_that_share_a_row_do_not_see_each_other(self, values):
        model, tokens = gpt(**values), torch.randint(11, (1, 12))
        positions = torch.tensor([[*range(5), *range(7)]])
        apart = torch.cat([model(tokens[:, :5]), model(tokens[:, 5:])], 1)
        torch.testing.assert_close(model(tokens, positions), apart)

    def test_the_cache_changes_no_logit(self, values):
        model, tokens, memory = gpt(**values), torch.randint(11, (2, 12)), {}
        states = [model.states(part, memory=memory) for part in tokens.split([4, 1, 1, 3, 1, 2], 1)]
        torch.testing.assert_close(model.logits(torch.cat(states, 1)), model(tokens))


@pytest.mark.parametrize(
    "values",
    [{"type": "bigram"}, {"type": "mlp"}, {"type": "mlp", "direct": True, "hidden_size": 7}]
    + [{"type": "gpt", "embedding_dim": 8, "layers": 3} | values for values in GPTS],
    ids=str,
)
def test_the_predicted_size_is_the_real_one(values):
    settings = ModelSettings(**values)
    assert parameter_count(settings, 13) == sum(p.numel() for p in build_model(settings, 13).parameters())


def test_published_parameter_counts():
    assert parameter_count(ModelSettings(type="mlp", block_size=3, embedding_dim=10), 27) == 11_897
    paper = {"type": "gpt", "layers": 12, "heads": 12, "embedding_dim": 768}
    assert parameter_count(ModelSettings(style="gpt1", block_size=512, **paper), 40_478) == 116_534_784
    assert parameter_count(ModelSettings(style="gpt2", block_size=1024, **paper), 50_257) == 124_439_808


def test_the_mlp_is_bengios_formula():
    model, tokens = build_model(ModelSettings(direct=True, init="classic"), 9), torch.randint(9, (5, 3))
    x = model.embedding.weight[tokens].flatten(1)
    expected = model.output(torch.tanh(model.hidden(x))) + x @ model.direct.weight.T
    torch.testing.assert_close(model(tokens)[:, 0], expected, atol=1e-4, rtol=1e-4)


def test_tanh_is_tanh():
    x = torch.linspace(-100, 100, 20_001)
    torch.testing.assert_close(tanh(x), torch.tanh(x), atol=3e-7, rtol=0)


@pytest.mark.parametrize(("init", "low", "high"), [("scaled", 0.98, 1.02), ("classic", 4, 20)])
def test_the_first_loss_against_guessing(init, low, high):
    torch.manual_seed(0)
    logits = build_model(ModelSettings(init=init), 27)(torch.randint(27, (500, 3)))
    assert low < F.cross_entropy(logits[:, 0], torch.randint(27, (500,))) / math.log(27) < high


def test_the_bigram_is_smoothed_counts():
    model = build_model(ModelSettings(type="bigram"), 3)
    model.count(torch.tensor([0, 1, 0, 1, 0, 2]))
    torch.testing.assert_close(model(torch.tensor([[0]])).softmax(-1)[0, 0], torch.tensor([1, 3, 2]) / 6)


@pytest.mark.parametrize("p", [0.1, 0.5])
def test_dropout_drops_its_share_everywhere_and_keeps_the_mean(p):
    torch.manual_seed(0)
    x = torch.ones(50_001, 4)
    dropped = Dropout(p)(x)
    assert (dropped == 0).float().mean(0).tolist() == pytest.approx([p] * 4, abs=0.01)
    assert float(dropped.mean()) == pytest.approx(1, abs=0.01)
    for a, b in itertools.combinations(dropped.T, 2):
        assert float((a * b).mean()) == pytest.approx(1, abs=0.03)
    assert Dropout(p).eval()(x) is x
