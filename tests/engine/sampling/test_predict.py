import pytest
import torch

from engine.config.root import model_settings
from engine.factory import build_model
from engine.fast.kernels import inference_copy
from engine.sampling.predict import Continuation, choose
from engine.sampling.settings import SamplingSettings


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({}, [0.5, 0.3, 0.2]),
        ({"top_k": 2}, [0.625, 0.375, 0]),
        ({"top_k": 9999}, [0.5, 0.3, 0.2]),
        ({"top_p": 0.6}, [0.625, 0.375, 0]),
        ({"top_p": 1e-9}, [1, 0, 0]),
        ({"temperature": 0.5}, [25 / 38, 9 / 38, 4 / 38]),
        ({"temperature": 0.0}, [1, 0, 0]),
        ({"temperature": 1e-9}, [1, 0, 0]),
        ({"temperature": 1e300}, [1 / 3] * 3),
    ],
)
def test_tokens_are_drawn_with_the_right_odds(settings, expected):
    logits = torch.tensor([0.5, 0.3, 0.2]).log().expand(20_000, -1)
    drawn = choose(logits, SamplingSettings(**settings), torch.Generator().manual_seed(0))
    assert (drawn.bincount(minlength=3) / len(drawn)).tolist() == pytest.approx(expected, abs=0.015)


@pytest.mark.parametrize("kind", ["mlp", "gpt"])
def test_a_continuation_sees_at_least_three_quarters_of_its_context(kind):
    torch.manual_seed(0)
    model = build_model(model_settings(type=kind, style="gpt2", block_size=8, embedding_dim=8), 5).eval()
    tokens = torch.randint(5, (2, 30))
    continuation = Continuation(model, tokens[:, :2], 0)
    for length in range(2, 30):
        logits = continuation.logits()
        seen = (6, 7, 8) if kind == "gpt" and length > 8 else (8,)
        fresh = [model.next_logits(tokens[:, :length][:, -count:], 0) for count in seen]
        assert any(torch.allclose(logits, each, atol=1e-5) for each in fresh)
        continuation.append(tokens[:, length])


@pytest.mark.parametrize("threads", [1, 2, 3, 5])
@pytest.mark.parametrize("shape", [(1,), (2, 3), (300,)])
def test_a_large_layer_in_slices_is_the_same_layer(threads, shape, monkeypatch):
    monkeypatch.setattr(torch, "get_num_threads", lambda: threads)
    layer, x = torch.nn.Linear(512, 516), torch.randn(*shape, 512)
    torch.testing.assert_close(inference_copy(layer)(x), layer(x), atol=1e-5, rtol=1e-5)


def test_a_streamlined_model_follows_the_weights_and_leaves_the_model_alone():
    model = torch.nn.Sequential(torch.nn.Linear(2, 2), torch.nn.Dropout(0.9))
    twin = inference_copy(model)
    model[0].weight.detach().zero_()
    assert twin(torch.ones(2)).tolist() == model[0].bias.tolist()
    assert model.training and type(model[0]) is torch.nn.Linear
