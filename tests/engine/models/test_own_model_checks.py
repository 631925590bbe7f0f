"""The bugs that learners write are caught before training, and sound code is let through."""

from pathlib import Path

import pytest

from tests.engine.models.own import CONVOLUTION, USE_IT, preset, write_model
from tests.helpers import command

RETURN, PAD, LAST_LAYER = "return self.output(x)", "(self.kernel - 1, 0)", "nn.Linear(width, vocab_size)"


def returning(expression, *layers):
    return RETURN, f"return {expression}", LAST_LAYER, "\n        ".join([LAST_LAYER, *layers])


BUGS = {
    "padding on both sides": ((PAD, "(1, 1)"), "looks ahead"),
    "that, behind zeros": (
        (PAD, "(1, 1)", *returning("self.output(x)", "nn.init.zeros_(self.output.weight)")),
        "looks ahead",
    ),
    "a faint mean over time": (returning("self.output(x + 0.01 * x.mean(1, keepdim=True))"), "looks ahead"),
    "bidirectional": (
        returning(
            "self.output(self.gru(x)[0])", "self.gru = nn.GRU(16, 8, batch_first=True, bidirectional=True)"
        ),
        "looks ahead",
    ),
    "no batch_first": (
        returning("self.output(self.gru(x)[0])", "self.gru = nn.GRU(16, 16)"),
        "affect another",
    ),
    "a mean over the batch": (returning("self.output(x - x.mean(0))[:, -1]"), "affect another"),
    "dropout that stays on": (returning("self.output(F.dropout(x))"), "different logits for the same"),
    "an unused layer": (
        returning("self.output(x)", "self.spare = nn.Linear(2, 2)"),
        "spare.weight, spare.bias",
    ),
    "detached": (
        returning("self.output(x.detach())"),
        "no gradient, and would never learn: embedding.weight",
    ),
    "a complex weight": (
        returning("self.output((x * self.w).real)", "self.w = nn.Parameter(torch.randn(16) * 1j)"),
        "view_as_real",
    ),
    "a plain list": (
        returning("self.output(self.more[0](x))", "self.more = [nn.Linear(16, 16)]"),
        "self.more",
    ),
    "a plain class": (
        returning(
            "self.output(x @ self.box.w)",
            "self.box = lambda: 0",
            "self.box.w = torch.eye(16, requires_grad=True)",
        ),
        "torch cannot see",
    ),
    "no nn.Parameter": (
        returning("self.output(x @ self.w)", "self.w = torch.randn(16, 16)"),
        "saved and loaded",
    ),
    "no buffer": (
        (
            RETURN,
            "if self.training: self.m = x.mean((0, 1)).detach()\n        return self.output(x - self.m)",
            "self.kernel = kernel",
            "self.kernel, self.m = kernel, 0",
        ),
        "saved and loaded",
    ),
    "ahead only in training": ((PAD, "(1, 1) if self.training else (2, 0)"), "looks ahead"),
    "sigmoid": (returning("self.output(x).sigmoid()"), "no logit below zero"),
    "softmax": (returning("self.output(x).softmax(-1)"), "returns probabilities"),
    "NaN": (returning("self.output(x).log()"), "gives NaN"),
    "channels first": (returning("self.output(x).transpose(1, 2)"), "transpose(1, 2)"),
    "no output layer": (returning("x"), "needs vocab_size outputs"),
    "no padding": ((PAD, "(0, 0)"), "padded on the left"),
    "squeezed": (returning("self.output(x)[:, -1:].squeeze()"), "squeeze(1)"),
    "with its loss": (returning("self.output(x), None"), "returned a tuple"),
    "in place": (returning("self.output(x).sigmoid().mul_(2)"), "in the backward pass"),
    "a typo": (returning("self.outptu(x)"), "mine.py, line 25: return self.outptu(x)\nAttributeError"),
    "a wrong size": ((LAST_LAYER, "nn.Linear(3, vocab_size)"), "mine.py, line 25: return self.output(x)"),
    "syntax": (
        ("(self, tokens):", "(self, tokens)"),
        "mine.py, line 21: def forward(self, tokens)\nSyntaxError",
    ),
    "no block_size": (("        block_size,\n", ""), "__init__(self, vocab_size, block_size, ...)"),
    "a helper file": (("import torch\n", "import helpers_of_mine\n"), "Only this one file is kept"),
    "exit": (("import torch\n", "raise SystemExit(3)\n"), "mine.py, line 1"),
}
SOUND = {
    "batch norm over positions": returning(
        "self.output(self.norm(x.transpose(1, 2)).transpose(1, 2))", "self.norm = nn.BatchNorm1d(width)"
    ),
    "a transformer layer": returning(
        "self.output(self.layer(x, nn.Transformer.generate_square_subsequent_mask(x.shape[1])))",
        "self.layer = nn.TransformerEncoderLayer(width, 2, 16, batch_first=True)",
    ),
    "torch's LSTM": returning(
        "self.output(self.lstm(x)[0])", "self.lstm = nn.LSTM(16, 16, batch_first=True)"
    ),
    "one prediction from all": returning("self.output(x.mean(1))"),
    "log-probabilities": returning("self.output(x).log_softmax(-1)"),
    "a table that starts positive": returning(
        "self.output(x.abs())", "[nn.init.uniform_(w) for w in self.output.parameters()]"
    ),
    "a lazy layer": (LAST_LAYER, "nn.LazyLinear(vocab_size)"),
    "a frozen layer": returning("self.output(x)", "self.conv.requires_grad_(False)"),
    "a start of zeros": returning("self.output(x)", "nn.init.zeros_(self.output.weight)"),
    "a value read while it is built": returning(
        "self.output(x) * self.gain", "self.gain = torch.ones(1).item()"
    ),
}


@pytest.mark.parametrize("bug", BUGS)
def test_a_bug_is_explained_and_leaves_no_run(bug):
    edits, words = BUGS[bug]
    write_model(*edits)
    assert words in command("run", preset(), *USE_IT, "--out", "run").refusal
    assert not Path("run").exists()


@pytest.mark.parametrize("name", SOUND)
def test_sound_code_trains_and_samples(name):
    write_model(*SOUND[name])
    assert command("run", preset(steps=3), *USE_IT, "--out", "run", "--json").json["status"] == "finished"
    assert command("sample", "run", "--max-tokens", 12).status == 0


@pytest.mark.parametrize("probe", ["overfit", "lr-find"])
def test_the_probes_check_first_too(probe):
    write_model(PAD, "(1, 1)")
    assert "looks ahead" in command(probe, preset(), *USE_IT).refusal


def test_without_the_checks_a_look_ahead_gets_its_excellent_loss():
    write_model(PAD, "(1, 1)")
    result = command("run", preset(steps=80), *USE_IT, "--set", "model.checks=false", "--json").json
    assert result["val_loss"] < 0.5


def test_an_error_in_the_middle_of_a_run_quotes_the_runs_copy_and_keeps_the_checkpoint():
    failing = (
        "self.calls = getattr(self, 'calls', 0) + self.training\n        assert self.calls < 99, 'enough'"
    )
    write_model(RETURN, f"{failing}\n        {RETURN}")
    assert (
        "line 26: assert self.calls < 99"
        in command("run", preset(steps=200), *USE_IT, "--out", "run").refusal
    )
    write_model(code=CONVOLUTION)
    assert command("sample", "run").status == 0
