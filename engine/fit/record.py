"""The folder of one `fit` command: its record, its candidate runs and the winner. This needs no torch."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ValidationError

from engine.atomic import write_text
from engine.config import Config, validated
from engine.config.files import SOURCE_KEYS
from engine.config.places import with_paths
from engine.config.root import merged, require_used
from engine.data.loading import load_data
from engine.data.recognise import interpretations
from engine.errors import UserError
from engine.events import Candidate, FitReport, Interpretation
from engine.fit.survey import SURVEYS, Survey
from engine.runs.continuing import copy_run
from engine.runs.folder import RUNS, RunFolder, find_runs, reserve_folder

CHOSEN_BY_FIT = ("model.", "mixture.", "train.", "finetune.")
# The user may still set these. They include each setting that a fit's error message may advise changing.
LEFT_TO_THE_USER = (
    "model.block_size",
    "train.batch_size",
    "train.accumulate",
    "train.threads",
    "train.precision",
    "finetune.task",
    "finetune.labels",
    "finetune.answers",
)


class FitRecord(BaseModel):
    about: str  # how the file is read, in words for the user
    given: dict[str, Any]  # settings that hold for every candidate, by dotted key
    seconds: float  # the time limit
    spent: float = 0.0  # the seconds used so far
    data_digest: str = ""  # a hash of the data, to notice if it changes
    candidates: list[Candidate] = []

    @classmethod
    def read(cls, run: RunFolder) -> "FitRecord":
        path = run.unfinished_fit_file if run.unfinished_fit_file.exists() else run.fit_file
        try:
            record = cls.model_validate_json(path.read_bytes())
        except ValidationError:
            raise UserError(
                f"{path} is damaged. Each run in {run.path / 'candidates'} still opens."
            ) from None
        # The fit's config.toml knows where the data is now, and which release first read it.
        config = run.written_config()
        record.given |= {key: config.get(key) for key in SOURCE_KEYS if key in record.given}
        if config.data.read_as_format:
            record.given["data.read_as_format"] = config.data.read_as_format
        return record

    def write(self, run: RunFolder) -> None:
        write_text(run.unfinished_fit_file, self.model_dump_json(indent=2) + "\n")

    def config(self, settings: Mapping[str, Any] | None = None) -> Config:
        """Return a candidate's config. The settings that the user gave override the candidate's own."""
        required = SURVEYS.get(self.given["data.kind"], Survey).required_settings
        return validated(merged(merged(required, settings or {}), self.given))

    @property
    def best(self) -> Candidate | None:
        ended = [each for each in self.candidates if each.status in ("finished", "stopped early")]
        return min(ended, key=score, default=None)

    def report(self, run: RunFolder) -> FitReport:
        spent, done = min(1.0, self.spent / self.seconds), run.fit_file.exists()
        return FitReport(run.path, self.about, tuple(self.candidates), self.best, spent, done)


def score(candidate: Candidate) -> float:
    """Return bits per character, which can be compared between tokenizers, or a classifier's loss."""
    known = (candidate.val_bits_per_char, candidate.val_loss)
    return next((value for value in known if value is not None), float("inf"))


def open_fit(
    given: Mapping[str, Any],
    minutes: float,
    out: Path | None,
    choose: Callable[[list[Interpretation]], Interpretation],
) -> RunFolder:
    """Create a fit, or reopen the same fit in `out`. `choose` decides how to read an ambiguous file."""
    if out and (run := RunFolder(out)).exists():
        earlier = FitRecord.read(run).given if run.unfinished_fit_file.exists() else {}
        if all(earlier.get(key) == value for key, value in given.items()):
            return run
        raise UserError(f"{out} already holds another run. Give a new folder.")
    options = interpretations(given)
    return create_fit(choose(options) if len(options) > 1 else options[0], given, minutes, out)


def create_fit(
    reading: Interpretation, given: Mapping[str, Any], minutes: float, out: Path | None, root: Path = RUNS
) -> RunFolder:
    if not 0 < minutes <= 1e6:
        raise UserError(f"A fit takes more than 0 minutes, and at most a million, not {minutes:g}.")
    record = FitRecord(about=reading.about, given=reading.values | dict(given), seconds=60 * minutes)
    config = record.config()
    for key in given:
        if key.startswith(CHOSEN_BY_FIT) and key not in LEFT_TO_THE_USER:
            raise UserError(
                f"A fit chooses {key} itself. To change its choice, edit the config.toml that it leaves, "
                "and run that."
            )
    require_used(given, [config])
    name = Path(config.data.source).name.partition(".")[0]
    run = RunFolder.create(config, out or reserve_folder(name or "fit", root))
    try:
        record.write(run)
    except OSError:
        run.discard()  # Without its record, the folder would look like an ordinary run.
        raise
    return run


def point_fit_at(run: RunFolder, places: Mapping[str, Any]) -> None:
    """Tell a stopped fit and its candidates where their data has moved to."""
    if others := [key for key in places if key not in SOURCE_KEYS]:
        raise UserError(
            f"{run.path} is a fit that has not yet chosen its model. Resume it without {others[0]} first."
        )
    record = FitRecord.read(run)
    if record.candidates:  # A candidate's settings say how much of a large file is used.
        config = with_paths(record.config(record.candidates[0].settings), places)
        if load_data(config).digest != record.data_digest:
            raise UserError(f"{config.data.source} is not the data that this fit started with.")
    with run.lock():
        for each in (*find_runs(run.path), run):
            each.write_config(with_paths(each.written_config(), places))


def adopt_best(run: RunFolder, record: FitRecord) -> None:
    """Copy the best candidate's run into the fit's own folder."""
    assert record.best
    run.checkpoint_file("best").unlink(missing_ok=True)
    copy_run(RunFolder(run.path / record.best.folder), "latest", run, {})


def set_status(run: RunFolder, status: str) -> None:
    run.write_status(run.status().model_copy(update={"status": status}))


def conclude(run: RunFolder, record: FitRecord) -> None:
    adopt_best(run, record)  # Copy it again, in case the process was killed during the last copy.
    run.unfinished_fit_file.replace(run.fit_file)
