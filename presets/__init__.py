"""The built-in experiments, lessons, model templates and names."""

from pathlib import Path

FOLDER = Path(__file__).parent
LESSONS = FOLDER / "lessons"
TEMPLATES = FOLDER / "templates"  # what new-model writes


def preset_files() -> dict[str, Path]:
    return {path.stem: path for path in sorted(FOLDER.glob("*.toml"), key=lambda path: path.stem)}
