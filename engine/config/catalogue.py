"""The built-in presets, as a list to choose from."""

from dataclasses import dataclass

from engine.config.data import DOWNLOADED_SOURCES
from engine.config.files import read_values
from presets import preset_files


@dataclass(frozen=True)
class PresetInfo:
    name: str
    description: str  # the file's first line
    needs_download: bool


def catalogue() -> list[PresetInfo]:
    presets = []
    for name, path in preset_files().items():
        values = read_values(path)
        downloads = values.get("data.source") in DOWNLOADED_SOURCES
        downloads |= values.get("finetune.base", "").startswith("hf:")
        presets.append(PresetInfo(name, path.read_text("utf-8").partition("\n")[0].lstrip("# "), downloads))
    return presets
