"""Each exercise takes any right answer, and names the usual mistakes."""

from pathlib import Path
from textwrap import indent
from typing import get_args

import pytest

from engine.config.exercises import BLANK, Exercise, solved, unsolved
from engine.config.root import model_settings
from engine.errors import WrongAnswerError
from engine.user_code.consent import trusting
from engine.user_code.loading import load_class
from tests.helpers import command

RATES, PICK = (
    "return torch.logspace(math.log10(low), math.log10(high), count)",
    "return min(zip(losses, rates))[1] * 0.1",
)
WINDOW = "x = table[tokens].view(len(tokens), -1)\n"
PROBABILITIES = "p = logits.softmax(1)\nrows = torch.arange(len(p))\n"
SCORES = "T, D = q.shape[1:]\nseen = torch.ones(T, T).tril()\ns = q @ k.mT\n"
# An answer for each blank, and words of its hint; none if it is right.
ANSWERS = {
    "forward": [
        (
            ["x = torch.cat([*table[tokens.T]], 1)\nreturn torch.addmm(b2, (x @ W1 + b1).tanh(), W2)"],
            None,
        ),
        ([WINDOW + "return (x @ W1 + b1) @ W2 + b2"], "no tanh"),
        ([WINDOW + "return ((x @ W1 + b1).tanh() @ W2 + b2).softmax(1)"], "probabilities"),
        ([WINDOW + "return (x @ W1).tanh() @ W2"], "b1, is never added. The output's bias"),
        (
            ["return (table[tokens] @ W1 + b1).tanh() @ W2 + b2"],
            r"(?s)line 1\d: return .*Make that \(B, T \* C\)",
        ),
        ([WINDOW + "return ((x @ W1 + b1).tanh() @ W2 + b2).detach()"], "its gradient is not"),
        ([WINDOW + "(x @ W1 + b1).tanh() @ W2 + b2"], "returns nothing"),
    ],
    "cross_entropy": [
        (["return (logits.logsumexp(1) - logits.gather(1, targets[:, None])[:, 0]).mean()"], None),
        (
            [
                "logits -= logits.max(1, True).values.detach()\np = logits.exp()\n"
                "p = p / p.sum(1, True)\nreturn -sum(p[n, t].log() for n, t in enumerate(targets)) / len(p)"
            ],
            None,
        ),
        (
            ["p = logits.exp() / logits.exp().sum(1, True)\nreturn -p[range(len(p)), targets].log().mean()"],
            "overflows",
        ),
        ([PROBABILITIES + "return p[rows, targets].log().sum()"], "sign is wrong.*the sum"),
        ([PROBABILITIES + "return -p[:, targets].log().mean()"], "Pair row i"),
        ([PROBABILITIES + "return -p[rows, targets].log()"], "one number is wanted"),
    ],
    "lr_finder": [
        ([RATES, PICK], None),
        (["return [low + (high - low) * n / (count - 1) for n in range(count)]", PICK], "equal factors"),
        (["return [low * (high / low) ** (n / count) for n in range(count)]", PICK], "falls short"),
        ([RATES, "return rates[losses.index(min(losses))]"], "a tenth"),
        ([RATES, "return min(losses) / 10"], "the rate that gave it"),
        ([RATES], "still has a blank"),
    ],
    "batch_norm": [
        (["return (x - x.mean(0)) * torch.rsqrt(x.var(0) + eps) * gain + shift"], None),
        (
            ["return (x - x.mean(1, True)) / (x.var(1, keepdim=True) + eps).sqrt() * gain + shift"],
            "layer norm",
        ),
        (["return (x - x.mean(0)) / (x.var(0) + eps) * gain + shift"], "the root"),
        (["return (x - x.mean(0)) / x.std(0) * gain + shift"], "eps is never used"),
        (["return (x - x.mean(0)) / (x.var(0) + eps).sqrt()"], "gain and the shift"),
        (["print(x.shape)\nreturn 3 * x"], r"On random inputs it gives .*\nIt printed: torch.Size\(\[6, 11"),
        (["x = 1\n    return x"], r"mine.py, line \d+: return x\nIndentationError"),
    ],
    "attention": [
        ([SCORES + "w = (s / D**0.5).exp() * seen\nreturn w / w.sum(2, True) @ v"], None),
        ([SCORES + "return (s / D**0.5).softmax(2) @ v"], "sees the future"),
        ([SCORES + "return (s / D**0.5 * seen).softmax(2) @ v"], r"exp\(0\) is 1"),
        ([SCORES + "return (s + seen.log()).softmax(2) @ v"], "root of D"),
        ([SCORES + "return (s / D**0.5 + seen.log()).softmax(1) @ v"], "over the queries"),
        ([SCORES + "return (s + seen.tril(-1).log()).softmax(2) @ v"], "may see itself"),
    ],
    "block": [
        (
            ["for norm, layer in ((norm1, attention), (norm2, mlp)):\n    x = layer(norm(x)) + x\nreturn x"],
            None,
        ),
        (["return mlp(norm2(attention(norm1(x))))"], "should add to x"),
        (["x = norm1(x + attention(x))\nreturn norm2(x + mlp(x))"], "GPT-1's block"),
        (["return x + attention(norm1(x)) + mlp(norm2(x))"], "from before attention"),
        (["x += attention(norm1(x))\nx += mlp(norm2(x))\nreturn x"], "overwrites"),
    ],
}


def filled(exercise, answers):
    code = unsolved(exercise).replace("from torch import", "import math, torch; from torch import")
    for answer in answers:
        code = code.replace(BLANK, indent(answer, "    ").lstrip(), 1)
    return code


def load(exercise, code):
    with trusting():
        return load_class(model_settings(type="mine.py:Net", code=code, exercise=exercise))


@pytest.mark.parametrize("exercise", get_args(Exercise))
def test_the_stored_answer_is_right_and_is_not_handed_out(exercise):
    assert load(exercise, solved(exercise)).__name__ == "Net"
    with pytest.raises(WrongAnswerError, match="still has a blank"):
        load(exercise, unsolved(exercise))


@pytest.mark.parametrize(
    ("exercise", "answers", "hint"), [(name, *case) for name, cases in ANSWERS.items() for case in cases]
)
def test_an_answer_is_accepted_or_gets_its_hint(exercise, answers, hint):
    if hint is None:
        assert load(exercise, filled(exercise, answers)).__name__ == "Net"
    else:
        with pytest.raises(WrongAnswerError, match=hint):
            load(exercise, filled(exercise, answers))


def test_without_the_playground_it_is_handed_out_asks_for_consent_and_then_trains():
    arguments, file = (
        ("run", "lesson:write-forward", "--set=train.steps=100", "--json"),
        Path("exercises/forward.py"),
    )
    first = command(*arguments)
    assert (first.status, file.read_text("utf-8")) == (1, unsolved("forward"))
    assert "still has a blank" in first.json["claims"][0]["figures"]
    file.write_text(filled("forward", ["open('ran', 'w').close()\nreturn 1"]), "utf-8")
    assert "--trust-code" in command(*arguments).refusal and not Path("ran").exists()
    file.write_text(filled("forward", ["return ("]), "utf-8")
    assert "SyntaxError" in command(*arguments, "--trust-code").json["claims"][0]["figures"]
    file.write_text(filled("forward", ANSWERS["forward"][0][0]), "utf-8")
    result = command(*arguments, "--trust-code").json
    assert result["claims"][0]["holds"] and result["val_loss"] < 2.6
    assert len(list(Path("runs").iterdir())) == 1
