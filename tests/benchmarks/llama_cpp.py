"""Whether llama.cpp writes the same greedy text as `sample`. It needs `llama-completion` on the path.

python -m tests.benchmarks.llama_cpp RUN PROMPT [RUN PROMPT ...]
"""

import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import nplm_tui
from tests.helpers import command

MOST_TOKENS = 40


def both(path: str, prompt: str) -> tuple[str, str]:
    run = nplm_tui.load(path)
    tokens, is_chat = min(MOST_TOKENS, run.context - len(prompt) - 1), run.settings["data.kind"] == "pairs"
    with TemporaryDirectory() as scratch:
        assert command("export", path, "--to", Path(scratch, "out"), "--format", "gguf").status == 0
        asking = ["--jinja", "-cnv", "--single-turn"] if is_chat else ["-no-cnv"]
        options = ["-p", prompt, "-n", str(tokens), "--temp", "0", "--no-display-prompt", *asking]
        theirs = subprocess.run(
            ["llama-completion", "-m", Path(scratch, "out/model.gguf"), *options],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            encoding="utf-8",
            check=True,
        ).stdout
    [ours] = run.sample(1, prompt=prompt, temperature=0, max_tokens=tokens)
    return ours.removeprefix("" if is_chat else prompt).strip(), theirs.replace("[end of text]", "").strip()


if __name__ == "__main__":
    results = [both(*pair) for pair in zip(sys.argv[1::2], sys.argv[2::2], strict=True)]
    for ours, theirs in results:
        print(f"same: {ours!r}" if ours == theirs else f"DIFFERENT: {ours!r} and {theirs!r}")
    sys.exit(any(ours != theirs for ours, theirs in results))
