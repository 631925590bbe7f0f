"""A network mixed with an n-gram model."""

import pytest
import torch

import nplm_tui
from engine.errors import UserError
from engine.experiment.loaded import LoadedRun
from engine.job import finish
from engine.probes.trace import trace
from tests.engine.models.test_conformance import CONTEXT, VOCABULARY, config_of, model_of
from tests.helpers import assert_same_run, command, resume, tiny, train

MIXED = {"mixture.type": "ngram", "mixture.order": 3}
some_families = pytest.mark.parametrize("family", ["mlp", "gru", "gpt"])


def test_a_tables_quick_scores_are_those_of_its_logits():
    model, targets = model_of("ngram"), torch.randint(VOCABULARY, (200, 1))
    tokens = torch.randint(VOCABULARY, (200, CONTEXT))[:, : model.context]
    assert model.nats(tokens, targets).tolist() == pytest.approx(
        (-model(tokens).gather(1, targets))[:, 0].tolist()
    )


@some_families
def test_its_two_parts_are_the_network_alone_and_the_table_alone(family):
    mixed = train(config_of(family, MIXED)).status().metrics
    network = train(config_of(family)).status().metrics
    table = train(config_of("ngram", {"model.order": 3})).status().metrics
    assert mixed["val_network_perplexity"] == pytest.approx(network["val_perplexity"])
    assert mixed["val_counts_perplexity"] == pytest.approx(table["val_perplexity"])
    assert mixed["val_loss"] < min(network["val_loss"], table["val_loss"]) + 0.01
    assert mixed["train_loss"] == network["train_loss"]


@some_families
def test_sampling_tracing_and_scoring_all_use_the_mixture(family):
    run = train(config_of(family, MIXED | {"mixture.share": 0.25}))
    loaded, word = LoadedRun(run), "bado"
    traces = [finish(trace(loaded, word + "\n", back)) for back in range(1, len(word) + 2)]
    assert sum(each.loss for each in traces) / len(traces) == pytest.approx(
        nplm_tui.load(run.path).score(word)
    )

    network, counts, both = (torch.tensor(stage.maps[0].values[0]) for stage in traces[0].stages[-3:])
    assert both.tolist() == pytest.approx((0.75 * network + 0.25 * counts).tolist(), abs=1e-6)
    drawn = loaded.sampler.model.next_logits(loaded.sampler.prompt_tokens(word), 0)[0].exp()
    assert drawn.tolist() == pytest.approx(both.tolist(), abs=1e-6)


@pytest.mark.parametrize("kind", ["lines", "text"])
def test_resuming_is_exact_and_the_checkpoint_scores_the_same(kind):
    config = config_of("gpt", MIXED | {"data.kind": kind})
    whole = train(config)
    assert_same_run(resume(resume(train(config, until=7), until=13)), whole)
    assert command("eval", whole.path, "--json").json["loss"] == whole.status().metrics["val_loss"]


def test_the_fitted_share_is_the_best_one():
    fitted = train(config_of("gpt", MIXED, steps=60)).status().metrics
    for other in (0.05, 0.2, 0.5, 0.9):
        fixed = train(config_of("gpt", MIXED | {"mixture.share": other}, steps=60)).status().metrics
        assert fixed["val_loss"] >= fitted["val_loss"]


def test_a_table_may_not_need_more_context_than_the_network_has():
    with pytest.raises(UserError, match=r"mixture.order can be at most 4"):
        train(tiny(values=MIXED | {"mixture.order": 5}))
