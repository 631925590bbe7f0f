"""Runs the cells of docs/python.md in order, as a notebook would, and compares them with the commands."""

import json
import re
import subprocess
import sys
from pathlib import Path
from typing import Any

PAGE = Path(__file__).parent.parent / "docs" / "python.md"


def command(*arguments: str) -> Any:
    return json.loads(subprocess.check_output([sys.executable, "-P", "-m", "tui_app", *arguments, "--json"]))


def main() -> None:
    names: dict[str, Any] = {}
    for cell in re.findall(r"^```python\n(.*?)^```", PAGE.read_text("utf-8"), re.MULTILINE | re.DOTALL):
        if magic := re.match(r"%%writefile (\S+)\n", cell):
            Path(magic[1]).write_text(cell[magic.end() :], "utf-8")
        else:
            exec(cell, names)
    run = names["run"]
    folder = str(run.path)
    samples = command("sample", folder, "-n", "5", "--seed", "1")["samples"]
    assert run.sample(n=5, seed=1) == [each["text"] for each in samples]
    assert run.score("emma") == command("score", folder, "emma")["loss"]
    assert run.evaluate("val")["loss"] == command("eval", folder)["loss"]


if __name__ == "__main__":
    main()
