"""What is printed when a headless run ends."""

from typing import Any

from engine.probes.verdict import judge
from engine.runs.checkpoint import read_header
from engine.runs.choice import best_step, choose_checkpoint
from engine.runs.folder import RunFolder
from engine.runs.history import RunHistory
from engine.text import shell_quoted
from tui_app.cli.output import chart_size, print_json, to_stderr, to_stdout
from tui_app.leaving import resume_hint
from tui_app.text import duration, named_figures, one_line


def result_of(run: RunFolder) -> dict[str, Any]:
    return {"run_dir": run.path, "best_step": best_step(run)} | run.status().result()


def show_result(run: RunFolder, json: bool) -> None:
    status = run.status()
    if status.status == "stopped":
        to_stderr(resume_hint(run.path))
    if json:
        if status.status == "diverged":
            _show_verdict(RunHistory(run), json)
        return print_json(result_of(run))
    history = RunHistory(run)
    if (size := chart_size()) and history.step > 1:
        from tui_app.charts.loss import loss_chart

        to_stdout(loss_chart(history, *size))
    step = status.diverged_at if status.status == "diverged" else status.step
    spent = duration(status.train_seconds)
    to_stdout(f"{run.path}: {status.status} at step {step or 0:,} after {spent} of training")
    if status.metrics:
        scores = named_figures(status.metrics)
        to_stdout(f"At step {status.step:,}: {scores}" if status.status == "diverged" else scores)
    if history.entries:
        _show_verdict(history, json)
    if status.status == "finished" and (timeline := history.timeline()):
        if choose_checkpoint(run, "auto")[0] == "best":
            best = best_step(run)
            to_stdout(
                f"Validation was best at step {best:,}, so sample, eval and export use that checkpoint."
            )
            timeline = [stage for stage in timeline if stage[0] == best] or timeline
        to_stdout("Samples: " + "  ".join(map(one_line, timeline[-1][1])))
        is_chat = read_header(run.checkpoint_file()).tokenizer["type"] == "chat"
        to_stdout(f"For more: nplm-tui {'chat' if is_chat else 'sample'} {shell_quoted(run.path)}")


def _show_verdict(history: RunHistory, json: bool) -> None:
    verdict = judge(history)
    (to_stderr if json else to_stdout)(f"{verdict.name.capitalize()}: {verdict.sentence} {verdict.advice}")
