"""Describe the candidate models that `fit` tries, and the winner, for both the command and the Fit pane."""

from itertools import compress

from engine.events import Candidate, FitReport
from engine.fit.record import score
from engine.runs.checkpoint import read_header
from engine.runs.folder import RunFolder
from engine.runs.status import RunStatus
from engine.text import shell_quoted
from tui_app.text import figure

Rows = list[tuple[str, ...]]


def candidate_line(candidate: Candidate) -> str:
    if candidate.error:
        return f"  {candidate.name}: {candidate.error}"
    unit = "loss" if candidate.val_bits_per_char is None else "bits/char"
    return f"  {figure(score(candidate))} {unit}  {candidate.name}{length_of(candidate, '; ')}"


def length_of(candidate: Candidate, prefix: str = "") -> str:
    if "train.steps" not in candidate.settings:
        return ""
    planned = f" of {candidate.settings['train.steps']:,}" if candidate.status == "training" else ""
    ending = ", then stopped early" if candidate.status == "stopped early" else ""
    return f"{prefix}{candidate.steps:,}{planned} steps{ending}"


def standings(report: FitReport, status: RunStatus) -> tuple[tuple[str, ...], Rows]:
    """Return a table that compares the winner with its baselines. `status` is the winner's status."""
    assert report.best and report.best.val_loss is not None
    best, bits = report.best, report.best.val_bits_per_char
    bits_per_nat = bits and bits / max(report.best.val_loss, 1e-9)
    majority = status.baselines.get("majority_accuracy")
    rows = [
        (name, loss, bits_per_nat and bits_per_nat * loss, majority if name == "guessing" else None)
        for name, loss in status.levels.items()
    ]
    ngrams = [each for each in report.candidates if "model.order" in each.settings and each != best]
    for each in [*sorted(ngrams, key=score)[:1], best]:
        is_comparable = each.settings["data.tokenizer"] == best.settings["data.tokenizer"]
        if each.val_loss is not None and is_comparable:
            rows.append((each.name, each.val_loss, each.val_bits_per_char, each.val_accuracy))
    is_shown = (True, bits is not None, best.val_accuracy is not None)
    headings = ("on validation", *compress(("loss", "bits/char", "accuracy"), is_shown))
    return headings, [(name, *map(figure, compress(figures, is_shown))) for name, *figures in rows]


def shortcoming(status: RunStatus) -> str:
    """Return a warning if the winner does not beat its best baseline."""
    name, baseline_loss = min(status.levels.items(), key=lambda each: each[1])
    if status.metrics["val_loss"] < baseline_loss - 0.005:
        return ""
    rival = "the bigram" if name == "bigram" else name
    return f"The winner is no better than {rival}. It needs more data, or more minutes."


def next_commands(run: RunFolder) -> Rows:
    """Return commands to try on the winner, each after its purpose."""
    header, path = read_header(run.checkpoint_file()), shell_quoted(run.path.as_posix())
    new_items = " -n 20 --new --unique"  # An item is one entry of a list, such as a name.
    if header.tokenizer.get("are_categories"):
        answering = f"sample {path} --by-category{new_items}", "new items of each category"
    else:
        prompt = "".join(
            f" --prompt {shell_quoted(text)}" for text in header.tokenizer.get("prompts", ())[:1]
        )
        answering = f"sample {path}{prompt}", "answers"
    export = f"export {path} --to {shell_quoted(run.path.resolve().name + '-export')}"
    onnx_export = f"{export} --format onnx"
    use, export = {
        "lines": ((f"sample {path}{new_items}", "new items"), onnx_export),
        "text": ((f"sample {path} --max-tokens 500", "new text"), onnx_export),
        "pairs": (answering, onnx_export),  # prompts and their answers
        "labelled": ((f"predict {path} {shell_quoted('your text')}", "its label"), export),
    }[header.config.data.kind]
    commands = [
        use,
        (export, "for your own program"),
        (f"run {shell_quoted(run.config_file.as_posix())}", "the same run again, or edit it first"),
    ]
    return [(why, f"nplm-tui {command}") for command, why in commands]
