"""Tiny experiments, and ways to train them and to run commands."""

import io
import json
import os
import random
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing, contextmanager, redirect_stderr, redirect_stdout
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from engine.config import Config, validated
from engine.config.files import to_toml
from engine.config.root import merged
from engine.job import finish, with_result
from engine.runs.checkpoint import read_checkpoint
from engine.runs.folder import RunFolder, reserve_folder
from tui_app.cli.main import execute

PATIENCE = 60  # seconds; only a failing test waits this long
COMMAND = (sys.executable, "-P", "-m", "tui_app")
MODELS: dict[str, dict[str, Any]] = {
    "bigram": {"model.type": "bigram"},
    "mlp": {"model.type": "mlp", "model.embedding_dim": 4, "model.hidden_size": 16},
    "gpt": {
        "model.type": "gpt",
        "model.block_size": 8,
        "model.embedding_dim": 8,
        "model.layers": 1,
        "model.dropout": 0.1,
        "train.optimizer": "adamw",
        "train.lr": 0.01,
    },
}


def write_words(path: Path | str = "words.txt", count: int = 200, seed: int = 0) -> Path:
    """Made-up words with enough pattern to learn from."""
    pick = random.Random(seed)
    words = (
        "".join(pick.choice("bdklmnrst") + pick.choice("aeio") for _ in range(pick.randint(2, 4)))
        for _ in range(count)
    )
    Path(path).write_text("\n".join(words) + "\n", encoding="utf-8")
    return Path(path).resolve()


def write_categories(folder: Path | str = "kinds", count: int = 80) -> Path:
    """A file of words for each category, and no letter in common between them."""
    pick = random.Random(0)
    Path(folder).mkdir(exist_ok=True)
    for name, consonants, vowels in (("Soft", "lmns", "ae"), ("hard ones", "kptd", "ou")):
        words = {
            "".join(pick.choice(consonants) + pick.choice(vowels) for _ in range(3)) for _ in range(count)
        }
        Path(folder, f"{name}.txt").write_text("\n".join(sorted(words)) + "\n", encoding="utf-8")
    return Path(folder).resolve()


def tiny(model: str = "mlp", values: Mapping[str, Any] | None = None, **train: Any) -> Config:
    """Trains in a few hundredths of a second, on words.txt in the working folder.

    `values` are settings by dotted key; other keywords are settings of [train].
    """
    source = Path("words.txt").resolve()
    if not source.exists():
        write_words(source)
    common = {"device": "cpu", "data.source": str(source), "train.threads": 1}
    short = {"train.steps": 20, "train.batch_size": 8, "train.eval_every": 10}
    chosen = {**(values or {}), **{f"train.{name}": value for name, value in train.items()}}
    return validated(merged({}, common | short | MODELS[model] | chosen))


def write_preset(config: Config, name: str = "tiny.toml") -> str:
    Path(name).write_text(to_toml(config), encoding="utf-8")
    return name


def write_program(name: str, code: str) -> Path:
    """Python code that can be started by its name alone, in the working folder."""
    script = Path(f"{name}.py").resolve()
    script.write_text(code, "utf-8")
    if os.name == "nt":
        program, text = script.with_suffix(".bat"), f'@"{sys.executable}" "{script}" %*\n'
    else:
        program, text = script.with_suffix(""), f'#!/bin/sh\nexec "{sys.executable}" "{script}" "$@"\n'
    program.write_text(text, "utf-8")
    program.chmod(0o755)
    return program


def train(config: Config, until: float = float("inf")) -> RunFolder:
    """A new run under runs/, trained to its end or stopped at step `until`."""
    return resume(RunFolder.create(config, reserve_folder("tiny")), until=until)


def resume(run: RunFolder, values: Mapping[str, Any] | None = None, until: float = float("inf")) -> RunFolder:
    from engine.experiment.opening import open_session

    with closing(finish(open_session(run, values))) as session:
        finish(session.train(until))
    return run


def replies(job: Iterator[Any]) -> list[Any]:
    """A job's events, and then its result if it has one."""
    return list(with_result(job))


def assert_same_run(run: RunFolder, other: RunFolder) -> None:
    """Bit for bit: weights, optimizer, every step's loss, every score and sample."""

    def tensors(each: RunFolder) -> dict[str, bytes]:
        saved = read_checkpoint(each.checkpoint_file(), optimizer=True)
        return {name: tensor.numpy().tobytes() for name, tensor in (saved.weights | saved.optimizer).items()}

    assert (run.status().step, run.status().metrics) == (other.status().step, other.status().metrics)
    assert run.steps_file.read_bytes() == other.steps_file.read_bytes()
    assert run.log_file.read_text() == other.log_file.read_text()
    assert tensors(run) == tensors(other)


@dataclass(frozen=True)
class Outcome:
    status: int
    out: str
    err: str

    @property
    def json(self) -> dict[str, Any]:
        """Standard output, which must be exactly one strict JSON object."""

        def refuse(constant: str) -> None:
            raise AssertionError(f"{constant} is not JSON")

        assert self.out, self.err
        result = json.loads(self.out, parse_constant=refuse)
        assert isinstance(result, dict)
        return result

    @property
    def refusal(self) -> str:
        """The message of a command that turned its input down."""
        assert self.status == 2, self
        assert not self.out or set(self.json) == {"error"}
        assert "Traceback" not in self.err
        return self.err


def command(*arguments: object) -> Outcome:
    """Runs nplm-tui in this process."""
    out, err = (io.TextIOWrapper(io.BytesIO(), "utf-8", newline="\n", write_through=True) for _ in range(2))
    with redirect_stdout(out), redirect_stderr(err):
        status = execute([str(argument) for argument in arguments])
    return Outcome(status, out.buffer.getvalue().decode(), err.buffer.getvalue().decode())


@contextmanager
def child(
    *arguments: object, program: tuple[str, ...] = COMMAND, env: Mapping[str, str] | None = None
) -> Iterator[subprocess.Popen[str]]:
    """nplm-tui as a process of its own, which does not outlive the block."""
    with subprocess.Popen(
        [*program, *map(str, arguments)],
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        encoding="utf-8",
        env={**os.environ, **(env or {})},
    ) as process:
        try:
            yield process
        finally:
            process.kill()


def outcome(process: subprocess.Popen[str], patience: float = PATIENCE) -> Outcome:
    out, err = process.communicate(timeout=patience)
    return Outcome(process.returncode, out, err)


def wait_for(condition: Callable[[], Any]) -> Any:
    deadline = time.monotonic() + PATIENCE
    while not (result := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.005)
    return result
