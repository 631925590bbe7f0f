"""Who may import what."""

import ast
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent


def importers(package: str, *wanted: str) -> set[str]:
    """The files of a package that import any of these, at the top or inside a function."""
    found = set()
    for path in (ROOT / package).rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_bytes())):
            names = [alias.name for alias in node.names] if isinstance(node, ast.Import) else []
            names += [node.module or ""] if isinstance(node, ast.ImportFrom) else []
            if any(name.partition(".")[0] in wanted for name in names):
                found.add(path.relative_to(ROOT).as_posix())
    return found


def modules_after(code: str) -> set[str]:
    script = f"import sys\n{code}\nprint(*sys.modules, file=open('modules', 'w'), flush=True)"
    subprocess.run([sys.executable, "-c", script], check=True, capture_output=True)
    return set(Path("modules").read_text().split())


@pytest.mark.parametrize("package", ["engine", "presets"])
def test_the_engine_knows_no_interface(package):
    assert not importers(package, "textual", "rich", "plotext", "typer", "tui_app")


def test_the_interface_touches_no_tensors_and_one_file_knows_plotext():
    assert not importers("tui_app", "torch")
    assert len(importers("tui_app", "plotext")) == 1


def test_help_waits_for_nothing_heavy():
    loaded = modules_after("from tui_app.cli.main import execute\nassert execute(['--help']) == 0")
    assert not loaded & {"torch", "numpy", "pydantic", "textual", "plotext"}


def test_listing_and_the_first_frame_need_no_torch():
    loaded = modules_after("""
import asyncio
from engine.runs.folder import RUNS
from engine.worker import Engine
from tui_app.cli.main import execute
from tui_app.playground.app import Playground
from tui_app.playground.experiments import resolve
from tui_app.playground.session import Session

async def first_frame():
    experiment, lessons = resolve(None, [])
    app = Playground(Session(Engine(), RUNS, experiment), lessons)
    async with app.run_test():
        assert app.export_screenshot()

assert execute(["presets"]) == execute(["runs"]) == execute(["data", "mlp"]) == 0
asyncio.run(first_frame())
""")
    assert "textual" in loaded and "torch" not in loaded
