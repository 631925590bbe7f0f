"""Our pages say what kind they are, and only replace one of their own kind."""

import re
from pathlib import Path

from engine.atomic import write_text
from engine.errors import UserError
from engine.export.suffixes import require_suffix

PAGE_SUFFIXES = (".html", ".htm")
SIGNATURE = re.compile(rb'<meta name="generator" content="nplm-tui ([\w-]+)">')


def signature(path: Path) -> str | None:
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
