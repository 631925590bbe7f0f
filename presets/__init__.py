"""The built-in experiments, lessons and names."""

from pathlib import Path

FOLDER = Path(__file__).parent
LESSONS = FOLDER / "lessons"


def preset_files() -> dict[str, Path]:
    return {path.stem: path for path in sorted(FOLDER.glob("*.toml"), key=lambda path: path.stem)}
