"""Who may import what."""

import ast
import graphlib
import re
import subprocess
import sys
from pathlib import Path

import pytest

from engine.config.families import FAMILIES

ROOT = Path(__file__).parent.parent


def imports(path: Path) -> set[str]:
    """At the top or inside a function. `from a import b` counts as a.b."""
    names = set()
    for node in ast.walk(ast.parse(path.read_bytes())):
        if isinstance(node, ast.Import):
            names |= {alias.name for alias in node.names}
        elif isinstance(node, ast.ImportFrom):
            assert not node.level, f"{path} has a relative import"
            names |= {f"{node.module}.{alias.name}" for alias in node.names}
    return names


def importers(package: str, *wanted: str) -> set[Path]:
    files = (ROOT / package).rglob("*.py")
    return {path for path in files if any(name.partition(".")[0] in wanted for name in imports(path))}


def layers() -> list[str]:
    listed = (ROOT / "docs/architecture.md").read_text("utf-8").split("```\n")[1]
    return [name for line in listed.splitlines() for name in line.split("  ")[0].split()]


def modules_after(code: str) -> set[str]:
    script = f"import sys\n{code}\nprint(*sys.modules, file=open('modules', 'w'), flush=True)"
    subprocess.run([sys.executable, "-c", script], check=True, capture_output=True)
    return set(Path("modules").read_text().split())


@pytest.mark.parametrize("package", ["engine", "presets"])
def test_the_engine_knows_no_interface(package):
    assert not importers(package, "textual", "rich", "plotext", "typer", "tui_app")


def test_each_layer_imports_only_those_above_it():
    order = layers()
    for path in (ROOT / "engine").rglob("*.py"):
        layer = path.relative_to(ROOT / "engine").parts[0].removesuffix(".py")
        used = {name.split(".")[1] for name in imports(path) if name.startswith("engine.")}
        assert used <= set(order[: order.index("memory" if layer == "__init__" else layer) + 1]), path


def test_only_the_models_know_one_family_from_another():
    family_files = tuple(f"engine.models.{family}." for family in FAMILIES)
    type_test = re.compile(r"(model|settings)\.type (==|!=|in|not in) ")
    weight_name = re.compile(r"""["'](blocks|embedding|position|output|hidden)\.""")
    for path in [*(ROOT / "engine").rglob("*.py"), *(ROOT / "tui_app").rglob("*.py")]:
        if path.parent not in (ROOT / "engine/models", ROOT / "engine/models/formats", ROOT / "engine/fast"):
            assert not [name for name in imports(path) if name.startswith(family_files)], path
            assert not type_test.search(text := path.read_text("utf-8")) and not weight_name.search(text), (
                path
            )


KINDS = {"lines", "text", "pairs", "labelled"}
KIND_CLASSES = re.compile(
    r"Corpus|Dataset|Dialogue|(Answering|Chat|Pair|Marked)Tokenizer|Labels|Answers|NextToken"
)
# A flag that only spells a kind in another way is a branch at each place that reads it.
KIND_FLAGS = re.compile(r"_?(is|has)_(labell\w+|labels|pairs|lines|list_of_items)")


def is_a_branch_on_the_kind(node: ast.AST) -> bool:
    """A comparison with a kind's name, a table of kinds, or a test of the data's or the task's class."""
    if isinstance(node, ast.Call) and ast.unparse(node.func) == "isinstance":
        return bool(KIND_CLASSES.search(ast.unparse(node.args[1])))
    if isinstance(node, ast.Attribute | ast.Name) and isinstance(node.ctx, ast.Load):
        return bool(KIND_FLAGS.fullmatch(node.attr if isinstance(node, ast.Attribute) else node.id))
    if isinstance(node, ast.Dict):
        return len(KINDS & {key.value for key in node.keys if isinstance(key, ast.Constant)}) > 1
    if isinstance(node, ast.Compare | ast.Match):
        code = ast.unparse(node)
        names = {each.value for each in ast.walk(node) if isinstance(each, ast.Constant)}
        return bool(
            ("kind" in code and names & KINDS) or re.search(r"series ==|'task_loss' in|task_name", code)
        )
    return False


def test_few_branches_on_the_kind_of_data_or_task_lie_outside_their_own_folders():
    files = [path for package in ("engine", "tui_app", "nplm_tui") for path in (ROOT / package).rglob("*.py")]
    branches = [
        f"{path.relative_to(ROOT)}:{node.lineno}"
        for path in files
        if not path.is_relative_to(ROOT / "engine/tasks") and not path.is_relative_to(ROOT / "engine/data")
        for node in ast.walk(ast.parse(path.read_bytes()))
        if is_a_branch_on_the_kind(node)
    ]
    assert len(branches) < 10, "\n".join(branches)


def test_no_modules_import_each_other_in_a_circle():
    """Imports inside functions count too."""
    modules = {
        ".".join(path.relative_to(ROOT).with_suffix("").parts): path
        for path in (ROOT / "engine").rglob("*.py")
    }
    graph = {
        module: {each for name in imports(path) for each in (name, name.rpartition(".")[0])} & modules.keys()
        for module, path in modules.items()
    }
    assert set(graphlib.TopologicalSorter(graph).static_order()) == set(modules)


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
from engine.service.thread import Engine
from tui_app.cli.main import execute
from tui_app.playground.app import Playground
from tui_app.playground.experiments import resolve
from tui_app.playground.workspace import Workspace

async def first_frame():
    experiment, lessons = resolve(None, [])
    app = Playground(Workspace(Engine(), RUNS, experiment), lessons)
    async with app.run_test():
        assert app.export_screenshot()

assert execute(["presets"]) == execute(["runs"]) == execute(["data", "mlp"]) == 0
asyncio.run(first_frame())
""")
    assert "textual" in loaded and "torch" not in loaded
