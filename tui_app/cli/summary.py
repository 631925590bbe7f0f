"""What is printed when a headless run ends."""

from engine.errors import shell_quoted
from engine.probes.verdict import judge
from engine.runs.choice import best_step, choose_checkpoint
from engine.runs.folder import RunFolder
from engine.runs.history import RunHistory
from tui_app.cli.output import chart_size, say, say_json, tell
from tui_app.leaving import resume_hint
from tui_app.text import duration, figure, one_line


def show_result(run: RunFolder, json: bool) -> None:
    status = run.status()
    if status.status == "stopped":
        tell(resume_hint(run.path))
    if json:
        if status.status == "diverged":
            _show_verdict(RunHistory(run), json)
        return say_json({"run_dir": run.path, "best_step": best_step(run)} | status.result())
    history = RunHistory(run)
    if (size := chart_size()) and history.step > 1:
        from tui_app.charts import loss_chart

        say(loss_chart(history, *size))
    step = status.diverged_at if status.status == "diverged" else status.step
    spent = duration(status.train_seconds)
    say(f"{run.path}: {status.status} at step {step or 0:,} after {spent} of training")
    if status.metrics:
        scores = "  ".join(f"{name} {figure(value, 4)}" for name, value in status.metrics.items())
        say(f"At step {status.step:,}: {scores}" if status.status == "diverged" else scores)
    if history.entries:
        _show_verdict(history, json)
    if status.status == "finished" and (timeline := history.timeline()):
        if choose_checkpoint(run, "auto")[0] == "best":
            best = best_step(run)
            say(f"Validation was best at step {best:,}, so sample, eval and export use that checkpoint.")
            timeline = [stage for stage in timeline if stage[0] == best] or timeline
        say("Samples: " + "  ".join(map(one_line, timeline[-1][1])))
        say(f"For more: nplm-tui sample {shell_quoted(run.path)}")


def _show_verdict(history: RunHistory, json: bool) -> None:
    verdict = judge(history)
    (tell if json else say)(f"{verdict.name.capitalize()}: {verdict.sentence} {verdict.advice}")
