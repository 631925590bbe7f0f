"""The run folder: the names of its files, its lock, its config and status, and how runs are found."""

import itertools
import json
import os
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, Literal

from filelock import BaseFileLock, FileLock, Timeout

from engine.atomic import append, retry_if_replaced, write_text
from engine.config import Config
from engine.config.fields import PATH_KEYS
from engine.config.files import SOURCE_KEYS, load_config, read_toml, to_toml, toml_line
from engine.config.migration import FORMAT_VERSION, require_known_format
from engine.config.places import as_a_path, candidate_paths, has_same_name, lost_paths, with_paths
from engine.data.files.folders import is_missing
from engine.errors import UserError, require_utf8_name
from engine.runs.checkpoint import copy_checkpoint, read_header
from engine.runs.status import RunStatus
from engine.text import shell_quoted

Which = Literal["latest", "best"]
RUNS = Path("runs")
EXPORT_HEADER = "nplm-tui.json"  # This file marks an export: a folder with a model but no training state.
CONFIG_HEADER = f"""\
# A record of this run. Running this file repeats it; to alter the run, use resume --set.
format = {FORMAT_VERSION}
"""
ABOUT_THE_FOLDER = "Where the run was. Files that move along with it are found from this."


class RunBusyError(UserError):
    """Another process holds the run's lock."""


class StopRequestedError(UserError):
    """Another process asked the run to stop, and the run has been saved."""


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.point_at(path)

    def point_at(self, path: Path) -> None:
        self.path = path
        self.config_file = path / "config.toml"
        self.status_file = path / "status.json"
        self.steps_file = path / "steps.f32"  # A row of float32 for each step: learning rate, loss, etc.
        self.log_file = path / "log.jsonl"  # Validation scores and samples.
        self.progress_file = path / "progress.jsonl"
        self.test_scores_file = path / "test-scores.jsonl"
        self.seen_file = path / "seen.hashes"  # Hashes of all the data that the weights have trained on.
        self.code_file = path / "model.py"
        self.fit_file = path / "fit.json"  # How `fit` chose this run among its candidates.
        self.unfinished_fit_file = path / "fit-so-far.json"
        self.stop_file = path / ".stop"  # Creating this file asks the training process to save and stop.
        self.lock_file = path / ".lock"

    @classmethod
    @retry_if_replaced
    def open(cls, path: Path) -> "RunFolder":
        run = cls(path)
        if not run.exists() and is_export(path):
            as_base = shell_quoted(f"finetune.base={as_a_path(path)}")
            raise UserError(
                f"{path} is an export, which has a model but no training state. sample, score, trace and "
                f"predict read it. To train on from it: --set {as_base}"
            )
        if not run.exists():
            problem = "it has no config.toml" if path.is_dir() else "there is no such folder"
            raise UserError(f"{path} is not a run: {problem}. See: nplm-tui runs")
        return run

    @classmethod
    def open_for_reading(cls, path: Path) -> "RunFolder":
        """Open a run or an export."""
        return cls(path) if is_export(path) else cls.open(path)

    @classmethod
    def create(cls, config: Config, path: Path) -> "RunFolder":
        """Create a run that has only its config.toml, which is enough to resume it."""
        require_utf8_name(path)
        run = cls(path)
        path.mkdir(parents=True, exist_ok=True)
        run._require_empty()
        try:
            with run.lock():
                run._require_empty()  # Another process may have taken the folder meanwhile.
                run.write_config(config)
        except OSError:
            run.discard()
            with suppress(OSError):  # `discard` leaves the folder if it could not create the lock.
                path.rmdir()
            raise
        return run

    def exists(self) -> bool:
        return self.config_file.is_file()

    def has_begun(self) -> bool:
        return self.checkpoint_file().exists()

    def require_no_run(self) -> None:
        if self.exists():
            resume = f"nplm-tui resume {shell_quoted(self.path)}"
            raise UserError(f"{self.path} already holds a run. To go on with it: {resume}")

    def _require_empty(self) -> None:
        self.require_no_run()
        ours = {self.lock_file, *self.path.glob(".config.toml*.partial")}
        if set(self.path.iterdir()) - ours:
            raise UserError(f"{self.path} is not empty. Give a new folder.")

    def discard_if_unstarted(self) -> None:
        if not self.has_begun():
            self.discard()

    def discard(self) -> None:
        """Delete the run's files. The folder stays if it holds other files, or is the working directory."""
        with suppress(RunBusyError, OSError):
            with self.lock():
                checkpoints = (self.checkpoint_file("best"), self.checkpoint_file())
                logs = (self.steps_file, self.log_file, self.progress_file, self.test_scores_file)
                records = (self.config_file, self.code_file, self.status_file)
                for file in (*records, *checkpoints, *logs, *self.starting_files()):
                    file.unlink(missing_ok=True)
            self.lock_file.unlink(missing_ok=True)
            if not self.path.samefile(Path.cwd()):
                self.path.rmdir()

    def checkpoint_file(self, which: Which = "latest") -> Path:
        return self.path / f"{which}.safetensors"

    def base_file(self, sha256: str) -> Path:
        """Return the path of a LoRA run's own copy of its base, the pretrained model that it adapts."""
        return self.path / f"base-{sha256[:12]}.safetensors"

    def format_3_base_file(self, sha256: str) -> Path:
        """Return where version 3 of the run format kept `base_file`, which was in the base model's folder."""
        return self.path / f"adapted-{sha256[:12]}.safetensors"

    def starting_files(self) -> list[Path]:
        """Return the files that are written once, before the first step. A fork of the run needs them too."""
        return [*self.path.glob(self.seen_file.name), *self.path.glob(self.base_file("?" * 12).name)]

    def promote_newer_best(self) -> None:
        """Copy the "best" checkpoint over "latest" if it is newer, as after a kill or a diverged run."""
        best, latest = self.checkpoint_file("best"), self.checkpoint_file()
        with suppress(UserError):
            if read_header(best).status.step > read_header(latest).status.step:
                copy_checkpoint(best, latest)

    def lock(self, timeout: float = 0.5) -> BaseFileLock:
        """Lock the run for writing. This waits briefly, since `is_locked` takes the lock for a moment."""
        lock = FileLock(self.lock_file, thread_local=False)
        try:
            lock.acquire(timeout=timeout)
        except Timeout:
            raise RunBusyError(
                f"Another process is training {self.path}, or has it paused. "
                f"To watch it: nplm-tui open {shell_quoted(as_a_path(self.path))}"
            ) from None
        return lock

    def is_locked(self) -> bool:
        try:
            self.lock(timeout=0).release()
        except RunBusyError:
            return True
        except OSError:  # A read-only folder cannot have a writer.
            pass
        return False

    def config(self) -> Config:
        """Return the checkpoint's settings with config.toml's file paths, or else config.toml's settings."""
        written = self.written_config()
        try:
            trained = read_header(self.checkpoint_file()).config
        except UserError:
            return written
        gone = [key for key in SOURCE_KEYS if is_missing(trained.get(key))]
        return with_paths(trained, moved_files(trained, written) | {key: written.get(key) for key in gone})

    def candidate_paths(self, path: str) -> list[str]:
        """Return the existing paths to which a recorded path may have moved, the likeliest first."""
        was_in = read_toml(self.config_file).get("folder") if self.exists() else None
        return candidate_paths(path, was_in and str(was_in), self.path)

    @retry_if_replaced
    def written_config(self) -> Config:
        try:
            return load_config(str(self.config_file))
        except UserError as error:
            named = str(error).startswith(str(self.config_file))
            raise UserError(str(error) if named else f"{self.config_file}: {error}") from None

    def write_config(self, config: Config, destination: Path | None = None) -> None:
        """Write config.toml. If the folder will be renamed, `destination` is its final path."""
        if lost := lost_paths(config):  # The project may have been renamed while the run trains.
            with suppress(UserError):
                moved = moved_files(config, self.written_config())
                config = with_paths(config, {key: moved[key] for key in lost if key in moved})
        folder = os.fsencode((destination or self.path).resolve()).decode(errors="replace")
        header = f"{CONFIG_HEADER}{toml_line('folder', folder)} # {ABOUT_THE_FOLDER}\n"
        write_text(self.config_file, header + to_toml(config, everything=True))
        if code := config.get("model.code"):  # model.py is only for people to read, and is never run.
            write_text(self.code_file, code)

    @retry_if_replaced
    def status(self) -> RunStatus:
        try:
            values = dict(json.loads(self.status_file.read_bytes()))
            require_known_format(values.get("format"), self.path)
            status = RunStatus.model_validate(values)
        except FileNotFoundError:
            latest = self.checkpoint_file()
            status = read_header(latest).status if latest.exists() else RunStatus()
        except (ValueError, TypeError):
            raise UserError(f"{self.status_file} is damaged. Delete it: the checkpoint has a copy.") from None
        if status.status == "training" and not self.is_locked():
            return status.model_copy(update={"status": "stopped"})
        return status

    def write_status(self, status: RunStatus) -> None:
        status = status.model_copy(update={"format": FORMAT_VERSION})
        write_text(self.status_file, status.model_dump_json(indent=2) + "\n")

    def test_score_count(self) -> int:
        return self.test_scores_file.read_bytes().count(b"\n") if self.test_scores_file.exists() else 0

    def record_test_score(self, entry: dict[str, Any]) -> None:
        now = datetime.now(UTC).isoformat(timespec="seconds")
        append(self.test_scores_file, (json.dumps({"time": now, **entry}) + "\n").encode())


def moved_files(trained: Config, written: Config) -> dict[str, Any]:
    """Return the paths in `written` (config.toml) with the same file name as in `trained` (a checkpoint)."""
    return {key: written.get(key) for key in PATH_KEYS if has_same_name(trained.get(key), written.get(key))}


def is_export(path: Path) -> bool:
    return os.path.isfile(path / EXPORT_HEADER)  # noqa: PTH113 (never raises)


def folder_name(name: str) -> str:
    return re.sub(r"[^\w.=-]+", "-", name).strip("-.")[:60] or "run"


def numbered_paths(name: str, suffix: str) -> Iterator[Path]:
    """Yield name.html, name-2.html, name-3.html and so on."""
    yield Path(folder_name(name) + suffix)
    for number in itertools.count(2):
        yield Path(f"{folder_name(name)}-{number}{suffix}")


def reserve_folder(name: str, root: Path = RUNS) -> Path:
    """Create an empty numbered folder. Two processes that ask at once get different ones."""
    root.mkdir(parents=True, exist_ok=True)
    numbers = itertools.count(1)
    while True:
        path = root / f"{folder_name(name)}-{next(numbers)}"
        with suppress(FileExistsError):
            path.mkdir()
            return path


def find_runs(root: Path = RUNS) -> list[RunFolder]:
    """Return the runs in `root` and in its sweeps, newest first. Reading one may still raise UserError."""
    files = [*root.glob("*/config.toml"), *root.glob("*/*/config.toml")]
    found = [file for file in files if file.is_file() and file.parent.parent.suffix != ".building"]
    return [RunFolder(file.parent) for file in sorted(found, key=lambda f: -f.parent.stat().st_mtime_ns)]


def runs_to_resume(paths: Sequence[Path]) -> list[RunFolder]:
    """Replace each folder of runs by its stopped runs, oldest first, with the unstarted ones at the end."""

    def priority(run: RunFolder) -> tuple[bool, int, Path]:
        return not run.has_begun(), run.config_file.stat().st_mtime_ns, run.path

    runs = []
    for path in paths:
        if RunFolder(path).exists() or not (inside := find_runs(path)):
            runs.append(RunFolder.open(path))
        elif stopped := [run for run in inside if run.status().status == "stopped" and not run.is_locked()]:
            runs += sorted(stopped, key=priority)
        else:
            raise UserError(f"No run in {path} is stopped. See: nplm-tui runs {shell_quoted(path)}")
    return runs
