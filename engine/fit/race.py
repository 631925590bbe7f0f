"""Run a fit: train an n-gram model and then networks, each as an ordinary run, until the time is up."""

import math
import shutil
import time
from collections.abc import Iterator
from contextlib import closing, suppress
from pathlib import Path

from engine.config import Config
from engine.config.root import ABOUT_TOKENS
from engine.data.sources import DataChangedError
from engine.errors import UserError, explain_or_raise, is_machine_fault
from engine.events import Candidate, FitReport, Unsaved, Working
from engine.experiment.opening import measure
from engine.fit.plan import Entry, entries, survey_data
from engine.fit.record import FitRecord, adopt_best, conclude, set_status
from engine.fit.survey import Values
from engine.fit.trial import best_ngram, train_candidate
from engine.job import Job
from engine.runs.folder import RunFolder, StopRequestedError, folder_name
from engine.runs.lock import RunLock
from engine.runs.same_data import require_data
from engine.text import significant

# The n-gram candidate is skipped if the data has too many tokens for the time limit, or too many in all.
NGRAM_TOKENS_PER_SECOND, MOST_NGRAM_TOKENS = 25_000, 20_000_000
SCORING_COST = 0.8  # Scoring a text takes this share of the time that training on it would take.
SPARE_SECONDS = 1.0  # for starting and saving a candidate
ENOUGH_OF_ITS_EPOCHS = 0.7  # An optional candidate needs time for this share of its epochs.
FEWEST_STEPS = 10
SCORES = 10  # Each candidate is validated this many times.
REPORT_SECONDS = 0.2  # the shortest time between progress reports


def fit(run_lock: RunLock, started: float | None = None) -> Job[FitReport]:
    """Start or continue the fit in the locked folder. A stopped fit keeps its best run so far."""
    search = Search(run_lock, time.monotonic() if started is None else started)
    try:
        with closing(search.run()) as running:
            for event in running:
                run_lock.follow()
                if run_lock.run.stop_file.exists():
                    raise StopRequestedError(f"{run_lock.run.path} was stopped on request.")
                yield event
    except BaseException as error:
        is_refusal = isinstance(error, UserError) and not isinstance(error, StopRequestedError)
        if is_machine_fault(error):
            # The record is not saved, so the time lost to the fault does not count against the limit.
            with suppress(OSError):
                set_status(run_lock.run, "stopped")
        elif is_refusal and not search.record.candidates:
            _discard(run_lock)
        else:
            search.save()
            set_status(run_lock.run, "stopped")
        raise
    conclude(run_lock.run, search.record)
    return search.record.report(run_lock.run)


def _discard(run_lock: RunLock) -> None:
    """Delete a fit whose data was refused, since it has nothing to resume."""
    run_lock.run.unfinished_fit_file.unlink()
    run_lock.release()
    run_lock.run.discard()


class Search:
    def __init__(self, run_lock: RunLock, started: float) -> None:
        self.folder, self.record = run_lock.run, FitRecord.read(run_lock.run)
        self._started, self._reported = started - self.record.spent, 0.0

    @property
    def seconds_left(self) -> float:
        return self._started + self.record.seconds - time.monotonic()

    def save(self) -> None:
        self.record.spent = round(time.monotonic() - self._started, 2)
        self.record.write(self.folder)

    def run(self) -> Job[None]:
        record = self.record
        set_status(self.folder, "training")
        yield from self._report()
        if record.candidates:
            require_data(record.config(), self.folder)
        self._data = data = yield from survey_data(record)
        if record.candidates and record.data_digest != data.data.digest:
            raise DataChangedError(
                f"{data.config.data.source} has changed since this fit started. Fit it anew."
            )
        record.data_digest = data.data.digest
        yield Unsaved(True)  # This tells the caller that exiting now would lose training steps.
        for unfinished in [each for each in record.candidates if each.status == "training"]:
            yield from self._train(unfinished)
        for tokens in self._ngram_tokenizers():
            yield from self._train_ngram(tokens)
        for entry in entries(data, record, lambda: self.seconds_left):
            if not self._has_candidate(entry.role):
                yield from self._try(entry)
        self.save()
        if record.best is None:
            raise UserError(next(each.error for each in record.candidates if each.error))

    def _has_candidate(self, role: str) -> bool:
        return any(each.role == role for each in self.record.candidates)

    def _ngram_tokenizers(self) -> Iterator[Values]:
        data, record = self._data, self.record
        most = min(MOST_NGRAM_TOKENS, NGRAM_TOKENS_PER_SECOND * max(record.seconds, 60))
        for tokens in data.tokenizers if data.tries_ngram else ():
            is_late = record.best is not None and self.seconds_left < record.seconds / 2
            is_done = self._has_candidate(f"counts of {tokens['data.tokenizer']}")
            if not (is_late or is_done) and data.train_tokens(tokens) <= most:
                yield tokens

    def _train_ngram(self, tokens: Values) -> Job[None]:
        best = yield from best_ngram(self._data.dataset(tokens))
        table = {"model.type": "ngram", "model.order": best.order, "model.discount": best.discount}
        settings = self._data.limits | tokens | table
        yield from self._train(self._add_candidate(f"counts of {tokens['data.tokenizer']}", settings))

    def _try(self, entry: Entry) -> Job[None]:
        """Train a planned network for its epochs, or for as many steps as the time allows."""
        if self.record.best and self.seconds_left < 2 * SPARE_SECONDS:
            return
        config = self.record.config(entry.settings | {"train.epochs": entry.epochs})
        duration = min(0.6, 0.01 * self.seconds_left * entry.time_share)
        estimate = yield from measure(config, True, max(duration, 0.05), self._data.data)
        seconds = min(
            entry.time_share * self.seconds_left, self._time_for_steps(config, estimate.seconds_per_step)
        )
        steps = min(estimate.steps, int(seconds / estimate.seconds_per_step))
        if entry.is_optional and steps < ENOUGH_OF_ITS_EPOCHS * estimate.steps:
            return
        if steps < min(FEWEST_STEPS, estimate.steps) and self.record.best:
            return
        steps = max(FEWEST_STEPS, int(significant(steps, 2)))
        settings = entry.settings | {"train.steps": steps, "train.eval_every": math.ceil(steps / SCORES)}
        if all(settings != each.settings for each in self.record.candidates):
            yield from self._train(self._add_candidate(entry.role, settings), estimate.seconds_per_step)

    def _time_for_steps(self, config: Config, seconds_per_step: float) -> float:
        """Return the seconds left for training, after setting aside the time for the final scoring."""
        data, tokens = self._data, {key: config.get(key) for key in ABOUT_TOKENS}
        examples = data.examples_per_epoch(tokens, config.model.block_size)
        epoch = seconds_per_step * examples / config.train.batch_size
        scoring = SCORING_COST * epoch * data.val_characters / data.characters
        return self.seconds_left - SPARE_SECONDS - scoring

    def _add_candidate(self, role: str, settings: Values) -> Candidate:
        config = self.record.config(settings)
        folder = f"candidates/{len(self.record.candidates) + 1}-{folder_name(Path(config.model.type).name)}"
        shutil.rmtree(self.folder.path / folder, ignore_errors=True)  # A killed fit may have left it.
        RunFolder.create(config, self.folder.path / folder)
        self.record.candidates.append(Candidate(name_of(config), role, settings, folder))
        self.save()
        return self.record.candidates[-1]

    def _train(self, candidate: Candidate, seconds_per_step: float | None = None) -> Job[None]:
        """Train a candidate, marking it as failed if it diverges or is refused. A machine fault is raised."""
        number, config = self.record.candidates.index(candidate), self.record.config(candidate.settings)
        pace = candidate.seconds / max(1, candidate.steps) if seconds_per_step is None else seconds_per_step
        deadline = time.monotonic() + self._time_for_steps(config, pace)

        def show(now: Candidate) -> Job[None]:
            self.record.candidates[number] = now
            if time.monotonic() > self._reported + REPORT_SECONDS:
                yield from self._report()
            yield Working(f"{now.name}: step {now.steps:,}", self.record.spent / self.record.seconds)

        try:
            candidate = yield from train_candidate(self.folder, candidate, self._data.data, deadline, show)
        except (OSError, DataChangedError):
            raise
        except Exception as error:
            identity = candidate.name, candidate.role, candidate.settings, candidate.folder
            candidate = Candidate(*identity, "failed", error=explain_or_raise(error))
        self.record.candidates[number] = candidate
        self.save()
        if candidate == self.record.best:
            adopt_best(self.folder, self.record)
            set_status(self.folder, "training")
        yield from self._report()

    def _report(self) -> Job[None]:
        self._reported = time.monotonic()
        self.record.spent = self._reported - self._started
        yield self.record.report(self.folder)


def name_of(config: Config) -> str:
    model, data = config.model, config.data
    tokens = {"char": "", "word": ", of words", "bpe": f", {data.vocab_size:,} tokens"}[data.tokenizer]
    if config.uses("model.order"):
        return f"counts, order {config.get('model.order')}{tokens}"
    width = model.embedding_dim if config.uses("model.heads") else model.resolved().hidden_size
    size = f" {config.get('model.layers')}x{width}" if config.uses("model.layers") else ""
    dropout = f", dropout {model.dropout:g}" if model.dropout else ""
    mixture = " + counts" if config.is_mixture else ""
    return f"{Path(model.type).name}{size}{dropout}{mixture}{tokens}"
