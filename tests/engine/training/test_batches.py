import tracemalloc
from collections import Counter
from unittest.mock import Mock

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from engine.data.tokens.characters import CharTokenizer
from engine.tasks.batch_sampler import BatchSampler
from engine.tasks.batches import IGNORED, PackedSequences, Sequences, Windows, pack

LINES, TEXT = CharTokenizer("abc", bounded=True), CharTokenizer("abc", bounded=False)
seeded = settings(derandomize=True, max_examples=40, deadline=None, database=None)


def everything(examples):
    return examples.batch(np.arange(examples.size))


def test_windows_are_padded_and_stop_at_the_boundary():
    batch = everything(Windows(LINES.encode_items(["ab", "c"]), LINES, 3, "cpu"))
    shown = ["".join(map(LINES.label, row)) for row in np.hstack([batch.inputs, batch.targets])]
    assert shown == ["...a", "..ab", ".ab.", "...c", "..c."]


@seeded
@given(st.lists(st.text("abc", min_size=1, max_size=12), min_size=1), st.integers(1, 9), st.booleans())
def test_every_target_is_predicted_once_from_the_token_before_it(items, context, bounded):
    tokenizer = LINES if bounded else TEXT
    stream = tokenizer.encode_items(items) if bounded else tokenizer.encode("a" + "".join(items))
    expected = Counter(zip(stream[:-1].tolist(), stream[1:].tolist(), strict=True))
    for cut in (Windows, Sequences, PackedSequences):
        batch = everything(cut(stream, tokenizer, context, "cpu"))
        real = batch.targets != IGNORED
        last = batch.inputs[:, -batch.targets.shape[1] :]
        assert Counter(zip(last[real].tolist(), batch.targets[real].tolist(), strict=True)) == expected
        assert batch.count == len(stream) - 1
        assert batch.inputs.shape[1] <= context


@seeded
@given(st.lists(st.integers(1, 10), min_size=1))
def test_packed_pieces_neither_overlap_nor_cross_rows(lengths):
    offsets = pack(np.array(lengths), 10)
    cells = [offset + n for offset, length in zip(offsets, lengths, strict=True) for n in range(length)]
    assert len(set(cells)) == sum(lengths)
    assert all(offset % 10 + length <= 10 for offset, length in zip(offsets, lengths, strict=True))


@pytest.mark.parametrize("dtype", ["uint8", "uint16", "uint32", "int32"])
@pytest.mark.parametrize("length", [2, 5, 9, 40])
def test_running_text_is_drawn_as_true_stretches_however_short(length, dtype):
    examples = PackedSequences(np.arange(length, dtype=dtype), TEXT, 8, "cpu")
    batch = examples.get_batch(BatchSampler(examples.size, 1, "random"), 0, 200, slice(None))
    assert (batch.targets == batch.inputs + 1).all()
    assert set(batch.targets.flatten().tolist()) == set(range(1, length))


def test_an_epoch_sees_each_example_once():
    draws = BatchSampler(30, 1, "epochs")
    first, second = np.concatenate([draws.step(step, 4) for step in range(15)]).reshape(2, 30).tolist()
    assert sorted(first) == sorted(second) == list(range(30))
    assert first != second


def test_items_of_many_lengths_make_few_shapes_and_little_padding():
    lengths = np.random.default_rng(0).integers(2, 13, 5000)
    examples = PackedSequences(LINES.encode_items(["a" * n for n in lengths]), LINES, 16, "cpu")
    draws = BatchSampler(examples.size, 1, "random")
    batches = [examples.get_batch(draws, step, 128, slice(None)) for step in range(100)]
    assert len({batch.inputs.shape for batch in batches}) <= 8
    assert sum(batch.inputs.numel() for batch in batches) < 1.15 * sum(batch.count for batch in batches)


@pytest.mark.parametrize("order", ["random", "epochs"])
@pytest.mark.parametrize("batch_size", [7, 3000, 9000])
def test_steps_drawn_together_are_the_steps_drawn_alone(order, batch_size):
    alone = [BatchSampler(500, 1, order).step(step, batch_size) for step in range(1, 8)]
    assert np.array_equal(BatchSampler(500, 1, order).steps(range(1, 8), batch_size), alone)


@pytest.mark.parametrize(("batch_size", "shuffles"), [(16, 4), (512, 128), (8192, 0)])
def test_a_step_on_tiny_data_shuffles_few_epochs(batch_size, shuffles, monkeypatch):
    monkeypatch.setattr(np.random, "default_rng", generators := Mock(wraps=np.random.default_rng))
    drawn = BatchSampler(4, 1, "epochs").step(5, batch_size)
    assert np.bincount(drawn).tolist() == [batch_size // 4] * 4
    assert generators.call_count == shuffles


def test_long_windows_are_not_cut_far_ahead():
    examples = Windows(LINES.encode_items(["abc"] * 50), LINES, 4096, "cpu")
    tracemalloc.start()
    batch = examples.get_batch(BatchSampler(examples.size, 1, "random"), 0, 8, slice(None))
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 5 * batch.inputs.nbytes


@pytest.mark.parametrize(("device", "waits"), [("mps", True), ("cuda:1", False)])
def test_only_cuda_copies_a_batch_without_waiting(device, waits, monkeypatch):
    waited = set()
    monkeypatch.setattr(torch.Tensor, "to", lambda _, device, non_blocking: waited.add(not non_blocking))
    everything(Windows(LINES.encode_items(["ab"]), LINES, 3, device))
    assert waited == {waits}


@pytest.mark.parametrize("context", [1, 2, 5, 40])
@pytest.mark.parametrize("tokenizer", [LINES, TEXT])
def test_counting_sees_the_windows_that_training_does(context, tokenizer, monkeypatch):
    monkeypatch.setattr("engine.tasks.batches.COUNTING_TOKENS", 17)
    windows = Windows(
        np.random.default_rng(0).integers(3, size=90, dtype=np.uint8), tokenizer, context, "cpu"
    )
    batch = windows.batch(np.arange(windows.size))
    assert torch.cat(list(windows.in_order())).equal(torch.cat([batch.inputs, batch.targets], 1))
