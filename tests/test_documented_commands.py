"""Every command line in the README, the docs and the help is one that nplm-tui accepts."""

import itertools
import re
import shlex
from contextlib import suppress
from pathlib import Path

import pytest
import typer.main

from engine.config.files import catalogue, load_config, parse_assignments
from engine.config.reference import reference
from engine.errors import UserError
from engine.sweeps.plan import grid
from presets import preset_files
from tests.helpers import command, write_words
from tui_app.cli.main import app

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
CLI = typer.main.get_command(app)
FENCED = re.compile(r"^ *```(\w*)\n(.*?)^ *```", re.MULTILINE | re.DOTALL)
SHELLS = ("", "sh", "bash", "shell", "console")
# At the start of a shell command, perhaps behind a prompt, variables or a launcher. Not as pip's argument.
START = re.compile(
    r"(?:^|&&|[|;])\s*(?:\$ |nohup |\w+=\S+ )*"
    r"(?:(?:\S*/)?nplm-tui|torchrun .*?(?:-m tui_app|nplm-tui))(?= |$)"
)
PLACEHOLDER = re.compile(r"[A-Z_|]+(\.\.\.|=.*)?|\.\.\.|…|\[.*|section\.key=.*")
TWO_STEPS = ["train.minutes=none", "train.epochs=none", "train.steps=2", "data.fractions=0.99,0.005,0.005"]
SHORTER = {
    "resume": ["train.steps=3"],
    "fork": ["train.steps=3"],
    "run": TWO_STEPS,
    "sweep": TWO_STEPS,
    "lr-find": ["probe.lr_steps=20", "train.batch_size=4"],
    "overfit": ["probe.overfit_examples=2"],
}


def invocations(shell: str) -> list[tuple[list[str], str | None]]:
    """The arguments of each nplm-tui command, and the file that its output goes to."""
    found = []
    for line in shell.replace("\\\n", " ").splitlines():
        for start in START.finditer(line):
            lexer = shlex.shlex(line[start.end() :], posix=True, punctuation_chars="&|;<>")
            lexer.whitespace_split = True
            words = list(lexer)
            arguments = list(itertools.takewhile(lambda word: not word or word.strip("&|;<>"), words))
            rest = words[len(arguments) :]
            if arguments[-1:] == ["2"] and " 2>" in line and rest[0].startswith(">") and " 2 >" not in line:
                arguments, rest = arguments[:-1], []
            found.append((arguments, rest[1] if rest[:1] == [">"] else None))
    return found


def shown_commands(page: str) -> list[tuple[list[str], str | None]]:
    return invocations("\n".join(body for language, body in FENCED.findall(page) if language in SHELLS))


def parse(arguments: list[str]) -> dict:
    """Raises what the real command would, short of reading any file."""
    if not arguments or arguments[0].startswith("-"):
        known = {name for option in CLI.params for name in option.opts} | {"--help", "-h"}
        assert arguments[:1] == [] or arguments[0] in known
        return {}
    name, *rest = arguments
    if rest == ["--help"]:
        assert name in CLI.commands
        return {}
    values = CLI.commands[name].make_context(name, rest).params
    values["preset"] = values.get("preset") or next(iter(values.get("presets") or ()), "")
    preset = values["preset"] or (values["name"] if name == "presets" else values.get("target"))
    is_path = preset is None or bool(re.search(r"[./]", preset)) or name == "open"
    assignments = list(values.get("assignments") or ())
    if "model.type=mine.py:Net" in assignments and not Path("mine.py").exists():
        command("new-model", "mine.py", "--from", "gru")
    # The settings of someone's own file or run are unknown, so any preset may stand in for it.
    bases = list(preset_files()) if is_path and preset not in preset_files() else [preset]
    for _, varied in grid(list(values["vary"])) if values.get("vary") else [("", {})]:
        problems = []
        for base in bases:
            try:
                load_config(base, assignments).with_values(varied)
                break
            except UserError as error:
                problems.append(error)
        else:
            raise problems[0]
    return values


def parse_mention(arguments: list[str]) -> None:
    """A command inside a sentence may have placeholders, or leave out what it needs."""
    if not any(map(PLACEHOLDER.fullmatch, arguments)):
        try:
            parse(arguments)
            return
        except Exception as error:
            if type(error).__name__ not in ("MissingParameter", "BadOptionUsage"):
                raise
    if not PLACEHOLDER.fullmatch(arguments[0]):
        known = {name for option in CLI.commands[arguments[0]].params for name in option.opts} | {"--help"}
        assert {word for word in arguments if word.startswith("--")} <= known


def documented(fenced: bool) -> list:
    cases = {}
    for page in PAGES:
        text = page.read_text("utf-8")
        spans = (span.replace("\n", " ") for span in re.findall(r"`([^`]+)`", FENCED.sub("", text)))
        for arguments, _ in shown_commands(text) if fenced else invocations("\n".join(spans)):
            cases[f"{page.name}: {' '.join(arguments)}"] = arguments
    return [pytest.param(arguments, id=name) for name, arguments in cases.items()]


@pytest.mark.parametrize("arguments", documented(fenced=True))
def test_a_command_in_the_docs_parses(arguments):
    parse_mention(arguments) if any(map(PLACEHOLDER.fullmatch, arguments)) else parse(arguments)


@pytest.mark.parametrize("arguments", documented(fenced=False))
def test_a_command_in_a_sentence_parses(arguments):
    parse_mention(arguments)


@pytest.mark.parametrize("name", CLI.commands)
def test_help_has_an_example_on_one_line_even_in_a_narrow_terminal(name, monkeypatch):
    monkeypatch.setenv("COLUMNS", "50")
    examples = re.findall(r"^ *Example: (.*)$", command(name, "--help").out, re.MULTILINE)
    assert examples and all(f"Example: {each}\n" in CLI.commands[name].help + "\n" for each in examples)
    for arguments, _ in invocations("\n".join(examples)):
        assert arguments[0] == name
        parse(arguments)


@pytest.mark.parametrize(
    ("line", "complaint"),
    [
        ("nplm-tui train mlp", "train"),
        ("nplm-tui run mlpp", "neither a preset"),
        ("cd here && nohup nplm-tui run mlp --output x > log 2>&1 &", "--output"),
        ("nplm-tui run mlp \\\n  --set train.rate=1  # a comment", "not a setting"),
        ("nplm-tui resume runs/a --set train.lr=fast", "train.lr"),
        ("nplm-tui sweep mlp --vary model.init=classic,odd", "model.init"),
        ("nplm-tui report runs/a", "to"),
    ],
)
def test_a_wrong_command_would_be_caught(line, complaint):
    ((arguments, _),) = shown_commands(f"```sh\npip install nplm-tui\n{line}\n```")
    with pytest.raises(Exception, match=complaint):
        parse(arguments)


@pytest.mark.parametrize("page", ["README.md", "docs/sharing.md"])
def test_the_commands_of_a_page_run_in_order(page):
    """Shortened. Those that need a terminal, a download or a table of the reader's are left out."""
    downloads = {preset.name for preset in catalogue() if preset.needs_download}
    ran, left_out_a_run = 0, False
    for arguments, output in shown_commands((ROOT / page).read_text("utf-8")):
        if (
            not arguments
            or arguments[0].startswith(("-", "open"))
            or any(map(PLACEHOLDER.fullmatch, arguments))
        ):
            continue
        name, values = arguments[0], parse(arguments)
        source = parse_assignments(values.get("assignments") or ()).get("data.source", "")
        if source.endswith(".txt") and Path(source).parent == Path.cwd():
            write_words(source, 2000)
        preset = values.get("preset", "")
        inputs = [source] * Path(source).is_absolute() + [preset] * preset.endswith(".toml")
        if preset in downloads or not all(Path(path).exists() for path in inputs):
            left_out_a_run = True
            continue
        runs = values.get("runs") or [values.get("run", ".")]
        if left_out_a_run and not all(Path(run).exists() for run in runs):
            continue
        outcome = command(*arguments, *shortening(name, values))
        assert outcome.status == 0, (arguments, outcome.err)
        if output:
            Path(output).write_text(outcome.out, "utf-8")
        ran += 1
    if not ran:
        pytest.skip(f"{page} has no headless command")


def shortening(name: str, values: dict) -> list[str]:
    if name == "fit":
        return ["--minutes", "0.01"]
    if name == "report":
        return ["--lr-seconds", "0"]
    assignments = SHORTER.get(name, [])
    with suppress(KeyError):
        config = load_config(values["preset"] or "mlp", values["assignments"] or ())
        if config.finetune and config.finetune.base != "none":  # which would be pre-trained in full
            assignments = [*assignments, "finetune.base=none"]
    return [word for assignment in assignments for word in ("--set", assignment)]


def test_the_settings_page_is_current():
    assert (ROOT / "docs/settings.md").read_text("utf-8") == reference(), "Run: make settings"


def test_every_command_has_a_row():
    rows = re.findall(r"^\| `([a-z-]+)", (ROOT / "docs/commands.md").read_text("utf-8"), re.MULTILINE)
    assert set(CLI.commands) <= set(rows)


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CHANGELOG.md"], ids=lambda page: page.name)
def test_every_link_leads_to_a_page_and_a_heading(page):
    for name, anchor in re.findall(
        r"\]\((?!http)([^)#]*)#?([^)]*)\)", FENCED.sub("", page.read_text("utf-8"))
    ):
        text = (page.parent / name if name else page).read_text("utf-8")
        headings = (
            re.sub(r"[^\w -]", "", each).lower() for each in re.findall(r"^#+ (.*)", text, re.MULTILINE)
        )
        assert not anchor or anchor in [each.replace(" ", "-") for each in headings], (name, anchor)
