"""What fits is trained, and what does not is refused before it is allocated."""

import sys
from contextlib import closing
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import psutil
import pytest

from engine import memory
from engine.errors import UserError
from engine.experiment.opening import build_task, open_session
from engine.job import finish
from engine.models.counts import Counts
from engine.probes.overfit import check_overfit
from engine.runtime import choice
from engine.tasks.batch_sampler import BatchSampler
from engine.tasks.batches import Sequences
from tests.engine.finetune.tables import labelled, write_table
from tests.helpers import command, resume, tiny, train, write_words

GB = 10**9


@pytest.fixture
def leave_free(monkeypatch):
    return lambda size: monkeypatch.setattr(choice, "free_memory", lambda: size)


@pytest.mark.parametrize("place", [0, 175, 200], ids=["train", "val", "test"])
def test_one_long_line_is_refused_at_once(place, leave_free):
    words = write_words().read_text().split()
    words.insert(place, "ba" * 10_000)
    Path("words.txt").write_text("\n".join(words))
    leave_free(6 * GB)
    with pytest.raises(UserError, match="20,000 tokens"):
        finish(build_task(tiny("gpt", {"model.block_size": 20_000, "data.split": "ordered"})))


@pytest.mark.parametrize("kind", ["text", "lines"])
def test_the_size_of_count_tables_is_estimated_well(kind):
    write_words(count=60_000)
    task = finish(build_task(tiny("bigram", {"model.type": "ngram", "model.order": 12, "data.kind": kind})))
    windows = task.examples("train")
    for ngrams in windows.in_order():
        task.model.count(ngrams[:, :-1], ngrams[:, -1])
    assert sum(windows.distinct_ngrams(10**7)) == pytest.approx(task.parameter_count(), rel=0.1)


def test_an_order_that_cannot_fit_is_refused_before_any_counting(leave_free, monkeypatch):
    write_words(count=60_000)
    leave_free(GB)
    monkeypatch.setattr(Counts, "add", lambda *_: pytest.fail("it began to count"))
    mixture = {"data.kind": "text", "model.block_size": 64, "mixture.type": "ngram", "mixture.order": 64}
    with pytest.raises(UserError, match=r"Lower mixture\.order"):
        finish(build_task(tiny("gpt", mixture)))


def test_one_long_row_is_refused_at_once(leave_free):
    with write_table().open("a") as table:
        table.write("ba" * 10_000 + ",b,x,y,a,no,1,1\n")
    leave_free(6 * GB)
    with pytest.raises(UserError, match="20,000 tokens"):
        finish(build_task(labelled(values={"model.block_size": 20_000})))


def test_a_long_context_over_short_lines_fits(leave_free):
    leave_free(GB // 10)
    assert train(tiny("gpt", {"model.block_size": 20_000}, steps=2)).status().status == "finished"


def test_batches_of_uneven_lines_are_no_larger_than_expected():
    sizes = np.random.default_rng(0).lognormal(2, 1, 500).astype(int)
    Path("words.txt").write_text("".join(f"{n}{'a' * size}\n" for n, size in enumerate(sizes)))
    task = finish(build_task(tiny("gpt", {"model.block_size": 512})))
    examples = task.examples("train")
    assert isinstance(examples, Sequences)
    draws = BatchSampler(examples.size, 1, "random")
    largest = max(examples.get_batch(draws, step, 64, slice(None)).inputs.numel() for step in range(200))
    assert largest <= task.plan.lengths.most_tokens(64) < 1.5 * largest


def test_a_model_that_fills_the_memory_can_change_its_rate_but_not_its_batch(leave_free):
    with closing(finish(open_session(train(tiny("gpt"), until=2)))) as session:
        finish(session.train(3))
        leave_free(0)
        session.adjust({"train.lr": 0.02})
        with pytest.raises(UserError, match="A batch of 16"):
            session.adjust({"train.batch_size": 16})
        finish(session.train())
        assert session.status.status == "finished"


def test_its_own_weights_do_not_count_against_a_larger_batch(leave_free):
    config = tiny("mlp", {"model.embedding_dim": 200, "model.hidden_size": 500}, optimizer="adamw")
    with closing(finish(open_session(train(config, until=2)))) as session:
        finish(session.train(3))
        leave_free(4 * session.task.parameter_count())
        assert session.adjust({"train.batch_size": 16})


def test_a_run_from_a_larger_machine_is_scored_and_goes_on_in_parts(leave_free):
    run = train(tiny(batch_size=4000, steps=4), until=2)
    leave_free(10**6)
    assert command("eval", run.path).status == 0
    assert "train.accumulate" in command("resume", run.path).refusal
    assert resume(run, {"train.accumulate": 8}).status().status == "finished"


def test_the_overfit_check_needs_room_for_its_own_batch(leave_free):
    leave_free(10**6)
    with pytest.raises(UserError, match="A batch of 4,096"):
        finish(check_overfit(tiny(values={"probe.overfit_examples": 4096})))


def test_macos_can_give_more_than_it_calls_available(monkeypatch):
    system = SimpleNamespace(total=16 * GB, wired=2 * GB, available=GB)
    monkeypatch.setattr(psutil, "virtual_memory", lambda: system)
    monkeypatch.setattr(memory, "sys", SimpleNamespace(platform="darwin"))
    assert memory.free_memory() == pytest.approx(14 * GB - psutil.Process().memory_info().rss, rel=0.01)


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux has cgroups")
@pytest.mark.parametrize(
    ("line", "file"), [("0::/job/step", "job/memory.max"), ("4:memory:/job", "memory/memory.limit_in_bytes")]
)
def test_a_containers_limit_counts(line, file, monkeypatch):
    Path("own").write_text(f"{line}\n1:cpu:/\n")
    Path(file).parent.mkdir()
    Path(file).write_text(f"{psutil.Process().memory_info().rss + GB // 10}\n")
    monkeypatch.setattr(memory, "OWN_CGROUPS", Path("own"))
    monkeypatch.setattr(memory, "CGROUPS", Path())
    assert memory.free_memory() == pytest.approx(GB // 10, rel=0.1)
