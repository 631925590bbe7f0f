"""Copying a model template for the user to edit."""

from pathlib import Path

from engine.atomic import create_text
from engine.config.families import FAMILIES
from engine.errors import UserError
from engine.text import near_miss
from presets import TEMPLATES

PRESETS = {"neural_bigram": "neural-bigram", "gpt": "gpt-names"}  # Other presets have their family's name.


def template_names() -> list[str]:
    return [family for family in FAMILIES if (TEMPLATES / f"{family}.py").exists()]


def write_template(file: Path, family: str) -> str:
    """Write the family's template to a new file. Return the name of a preset that trains it well."""
    family = "neural_bigram" if family == "bigram" else family
    if family not in (names := template_names()):
        why = "is count-based, so it has no template" if family in FAMILIES else "is not a family"
        hint = "" if family in FAMILIES else near_miss(family, names)
        raise UserError(f"{family} {why}.{hint} Start from one of: {', '.join(names)}.")
    if file.suffix != ".py":
        raise UserError(f"{file} must end in .py.")
    code = (TEMPLATES / f"{family}.py").read_text("utf-8")
    file.parent.mkdir(parents=True, exist_ok=True)
    try:
        create_text(file, code)
    except FileExistsError:
        raise UserError(f"{file} exists already, and is left as it is. Give a new name.") from None
    return PRESETS.get(family, family)
