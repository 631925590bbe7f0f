"""The switches that learn more in a second: n-gram embeddings, and a context that grows."""

from contextlib import closing

import pytest
import torch

from engine.experiment.opening import build_task, open_session
from engine.job import finish
from engine.models.kv_cache import NoCache
from engine.models.ngram_embedding import NGramEmbedding
from engine.models.positions import Positions
from tests.engine.models.test_conformance import config_of
from tests.helpers import assert_same_run, command, resume, train

QUICK = {"data.kind": "text", "model.ngram_embeddings": 3, "train.short_steps": 10}


def test_an_ngrams_row_depends_on_exactly_its_own_tokens():
    layer = NGramEmbedding(max_n=3, rows=4096, width=4)
    tokens = torch.tensor([[1, 2, 3, 4], [9, 2, 3, 4], [1, 9, 3, 4], [1, 3, 2, 4]])
    same, before_it, within_it, reordered = layer(tokens, Positions(tokens, None, 0), NoCache())[:, -1]
    assert same.equal(before_it) and not same.equal(within_it) and not same.equal(reordered)


def test_early_steps_see_the_same_tokens_in_shorter_rows():
    short, plain = (finish(build_task(config_of("gpt", each))) for each in (QUICK, {"data.kind": "text"}))
    for step, shape in ((9, (32, 3)), (10, (8, 12))):
        batch, whole = short.get_batch(step, 8, slice(0, 8)), plain.get_batch(step, 8, slice(0, 8))
        assert batch.inputs.shape == batch.targets.shape == shape
        assert batch.inputs.flatten().equal(whole.inputs.flatten())
        assert batch.targets.flatten().equal(whole.targets.flatten())


def test_a_shortened_run_still_ends_on_its_whole_context():
    task = finish(build_task(config_of("gpt", QUICK, steps=10)))
    assert [task.get_batch(step, 8, slice(0, 8)).inputs.shape[1] for step in (7, 8)] == [3, 12]


@pytest.mark.parametrize(
    ("steps", "changed_at", "new_steps", "first_whole"), [(20, 2, 10, 8), (10, 2, 20, 10), (10, 9, 20, 8)]
)
def test_the_short_steps_follow_a_change_of_length(steps, changed_at, new_steps, first_whole):
    run = train(config_of("gpt", QUICK, steps=steps), until=changed_at)
    with closing(finish(open_session(run, {"train.steps": new_steps}))) as session:
        lengths = [session.task.get_batch(step, 8, slice(0, 8)).inputs.shape[1] for step in range(12)]
    assert lengths == [3] * first_whole + [12] * (12 - first_whole)


def test_resuming_is_exact_across_the_change():
    config = config_of("gpt", QUICK, optimizer="muon", weight_decay=0.1)
    assert_same_run(resume(train(config, until=7)), train(config))


def test_no_other_tools_format_drops_the_tables_silently():
    run = train(config_of({"type": "gpt", "style": "gpt2"}, QUICK, steps=1))
    assert command("export", run.path, "--to", "out", "--json").json["obstacles"] == [
        "model.ngram_embeddings = 3"
    ]
