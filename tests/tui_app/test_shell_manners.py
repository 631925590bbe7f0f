"""Completion and NO_COLOR."""

import re

import pytest

from tests.helpers import command, tiny, write_preset


@pytest.mark.parametrize(
    ("typed", "offer"),
    [
        ("rep", "report"),
        ("run gpt-n", "gpt-names"),
        ("run ti", "tiny.toml"),
        ("open mlp-c", "mlp-classic"),
        ("presets big", "bigram"),
        ("run mlp --set train.warm", "train.warmup_steps="),
        ("export --checkpoint b", "best"),
    ],
)
def test_tab_completes(typed, offer, monkeypatch):
    write_preset(tiny())
    monkeypatch.setenv("_NPLM_TUI_COMPLETE", "complete_bash")
    monkeypatch.setenv("COMP_WORDS", f"nplm-tui {typed}")
    monkeypatch.setenv("COMP_CWORD", str(len(typed.split())))
    assert offer in command().out.split()


@pytest.mark.parametrize("no_color", ["", "1"])
def test_no_color_keeps_the_chart_and_drops_its_colours(no_color, monkeypatch):
    for name, value in {"TTY_COMPATIBLE": "1", "TERM": "xterm-256color", "NO_COLOR": no_color}.items():
        monkeypatch.setenv(name, value)
    outcome = command("run", write_preset(tiny()))
    assert "● validation" in outcome.out
    colours = re.findall(r"\x1b\[(?:\d;)*(?:[349]\d|10\d)[\d;]*m", outcome.out + outcome.err)
    assert bool(colours) != bool(no_color)
