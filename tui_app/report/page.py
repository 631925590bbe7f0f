"""Render the HTML templates, and write a page without overwriting any other kind of file."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date
from importlib import metadata
from pathlib import Path
from typing import TYPE_CHECKING, Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from engine.atomic import write_text
from engine.config import Config
from engine.config.exercises import own_part
from engine.config.fields import show
from engine.config.files import load_config, to_toml
from engine.config.places import BUILT_IN
from engine.errors import UserError
from engine.events import Sample
from engine.export.documents import require_suffix
from engine.export.names import ShortNames
from engine.probes.verdict import judge
from engine.runs.folder import folder_name
from engine.text import shell_quoted, visible
from presets import preset_files
from tui_app.report import charts
from tui_app.report.variants import comparable_groups, differing_keys, spelled, values_over_time
from tui_app.text import duration, figure, one_line

if TYPE_CHECKING:
    from tui_app.report.findings import Findings  # This imports torch.

WORDS = {"val": "validation", "lm": "text", "f1": "F1", "pearson": "Pearson's r", "char": "character"}
PHRASES = {"val_overlap": "validation also in train", "val_one_answer": "one answer for all rows"}
TOKENS = {"char": "characters", "word": "words", "bpe": "BPE tokens"}
REPORT_KIND = "report"  # A page's generator tag says whether it is a report or a hand-in.
PAGE_SUFFIXES = (".html", ".htm")
# Every page that this program writes has this tag, which names its kind: a report or a hand-in.
SIGNATURE = re.compile(rb'<meta name="generator" content="nplm-tui ([\w-]+)">')


@dataclass(frozen=True)
class Recipe:
    """A built-in preset, and the changes to it that reproduce a run."""

    preset: str
    changed: dict[str, tuple[Any, Any]]  # by dotted key: the preset's value, and the run's

    @property
    def assignments(self) -> list[str]:
        return [f"{key}={show(value)}" for key, (_, value) in self.changed.items()]

    @property
    def command(self) -> str:
        options = (word for assignment in self.assignments for word in ("--set", assignment))
        return " ".join(map(shell_quoted, ["nplm-tui", "run", self.preset, *options]))

    def shortened(self, names: ShortNames) -> "Recipe":
        changed = {
            key: (names.value(key, theirs), names.value(key, ours))
            for key, (theirs, ours) in self.changed.items()
        }
        return Recipe(self.preset, changed)


def nearest_recipe(config: Config) -> Recipe | None:
    """Find the recipe with the fewest changes. It leaves out any changes made during the run."""
    recipes = []
    for name in preset_files():
        preset = load_config(BUILT_IN + name)
        changed = {key: (preset.get(key), value) for key, value in preset.differences(config).items()}
        if "train.epochs" in changed:  # A run records epochs as steps, and setting steps unsets epochs.
            del changed["train.epochs"]
            changed["train.steps"] = None, config.train.steps
        changed.pop("model.version", None)  # --set cannot give this hash of a custom model's source.
        recipes.append(Recipe(name, {key: values for key, values in changed.items() if config.uses(key)}))
    recipes.sort(key=lambda recipe: len(recipe.changed))
    return next((recipe for recipe in recipes if _reproduces(recipe, config)), None)


def _reproduces(recipe: Recipe, config: Config) -> bool:
    if not recipe.command.isprintable():  # Such a command could not be copied from the page.
        return False
    try:
        result = load_config(BUILT_IN + recipe.preset, recipe.assignments)
    except UserError:
        return False
    return not any(result.uses(key) or config.uses(key) for key in result.differences(config))


def render(findings: Sequence["Findings"], folders: Sequence[Path], title: str | None) -> str:
    """Return the report's HTML. `folders` are the runs, or folders of runs, that the user named."""
    histories = [each.history for each in findings]
    run_dirs = [history.run.path for history in histories]
    names = ShortNames([history.config for history in histories], [*folders, *run_dirs])
    asked_for = (
        " and ".join(map(names.text, folders)) if len(folders) < 3 else f"{len(findings)} runs compared"
    )
    return fill(
        "page.html",
        REPORT_KIND,
        title=title or asked_for,
        runs=findings,
        names=names,
        configs=[names.config(history.config) for history in histories],
        toml_files=_toml_files([names.text(path) for path in run_dirs]),
        groups=comparable_groups(histories),
        differing=differing_keys([history.config for history in histories]),
    )


def fill(template: str, kind: str, **values: Any) -> str:
    pages = Environment(
        loader=PackageLoader(__package__, "."),
        autoescape=True,
        finalize=_plain,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    pages.filters |= {"figure": figure, "duration": duration, "one_line": one_line, "setting": spelled}
    pages.filters |= {"count": "{:,}".format, "metric": _metric, "quoted": shell_quoted, "toml": to_toml}
    pages.filters |= {"data": _data, "model": _model, "spans": _spans}
    pages.filters |= {
        "score": _score,
        "recipe": nearest_recipe,
        "verdict": judge,
        "over_time": values_over_time,
    }
    pages.filters |= {"own_part": own_part, "entry_for": lambda student, lesson: student.work.entry(lesson)}
    today, version = date.today().isoformat(), metadata.version("nplm-tui")
    return pages.get_template(template).render(values, kind=kind, today=today, version=version, charts=charts)


def _toml_files(run_names: list[str]) -> list[str]:
    """Return a file name for each run's settings. The names are numbered if any two would be the same."""
    stems = [folder_name(name) for name in run_names]
    alike = len(set(stems)) < len(stems)
    return [f"{number}-{stem}.toml" if alike else f"{stem}.toml" for number, stem in enumerate(stems, 1)]


def _plain(value: Any) -> Any:
    """Make control characters visible. HTML escaping keeps them, and they can hide or reorder text."""
    return value if isinstance(value, Markup) else visible(str(value))


def _metric(name: str) -> str:
    return PHRASES.get(name) or " ".join(WORDS.get(word, word) for word in name.split("_"))


def _score(value: float, name: str) -> str:
    if name == "val_one_answer":
        return "yes" if value else "no"
    return f"{value:.1%}" if name.endswith("overlap") else figure(value)


def _data(config: Config) -> str:
    from engine.tasks.base import task_class  # This imports torch, which a page of coursework does not need.

    source = task_class(config).trained_on.format(source=config.data.source)
    return f"{source}, read as {TOKENS[config.data.tokenizer]}"


def _model(config: Config) -> str:
    kind = config.model.title + (" mixed with counts" if config.is_mixture else "")
    base = config.finetune.base if config.finetune else "none"
    return kind if base == "none" else f"{kind} from {base}"


def _spans(sample: Sample) -> list[tuple[str, bool]]:
    """Split a sample's text into parts, each with whether it was copied from the data."""
    edges = [0, *(edge for span in sample.copied_spans for edge in span), len(sample.text)]
    return [(sample.text[edges[n] : edges[n + 1]], n % 2 == 1) for n in range(len(edges) - 1)]


def signature(path: Path) -> str | None:
    """Return the kind of page that this file is, or None if nplm-tui did not write it."""
    if not path.is_file():
        return None
    with path.open("rb") as file:
        found = SIGNATURE.search(file.read(400))
    return found[1].decode() if found else None


def require_replaceable(path: Path, kind: str) -> None:
    if path.exists() and signature(path) != kind:
        raise UserError(f"{path} exists and is not an earlier {kind}. Give --to another file name.")
    require_suffix(path, f"This {kind}", PAGE_SUFFIXES)


def write_page(path: Path, kind: str, html: str) -> None:
    require_replaceable(path, kind)
    path.parent.mkdir(parents=True, exist_ok=True)
    write_text(path, html)
