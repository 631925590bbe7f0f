"""new-model, and the option that lets a command run a user's model."""

from collections.abc import Callable
from functools import wraps
from inspect import Parameter, signature
from pathlib import Path
from typing import Annotated, Any

import typer

from engine.text import shell_quoted
from tui_app.cli.options import Json

TRUST_HELP = "Run the Python model that a TOML or a run folder brings. The yes is remembered."
TrustCode = Annotated[bool, typer.Option("--trust-code", help=TRUST_HELP)]


def may_run_code(command: Callable[..., None]) -> Callable[..., None]:
    """The command, with a --trust-code that it need not know of."""

    @wraps(command)
    def with_option(*, trust_code: bool, **arguments: Any) -> None:
        if not trust_code:
            return command(**arguments)
        from engine.user_code.consent import trusting

        with trusting():
            command(**arguments)

    own = signature(command)
    option = Parameter("trust_code", Parameter.KEYWORD_ONLY, default=False, annotation=TrustCode)
    vars(with_option)["__signature__"] = own.replace(parameters=[*own.parameters.values(), option])
    return with_option


def new_model(
    file: Annotated[Path, typer.Argument(help="The Python file to write.")],
    family: Annotated[
        str,
        typer.Option(
            "--from", metavar="TYPE", help="neural_bigram, bow, mlp, wavenet, rnn, gru, lstm or gpt."
        ),
    ] = "mlp",
    json: Json = False,
) -> None:
    """Write a short, working model for you to edit.

    \b
    Example: nplm-tui new-model mine.py --from gru
    """
    from engine.user_code.templates import write_template
    from tui_app.cli.output import print_json, to_stdout

    preset = write_template(file, family)
    model_type = f"{file}:Net"
    if json:
        return print_json({"file": file, "type": model_type, "preset": preset})
    arguments = f"{preset} --set {shell_quoted(f'model.type={model_type}')}"
    to_stdout(f"Wrote {file}")
    to_stdout(f"To train it: nplm-tui run {arguments}")
    to_stdout(f"To edit it beside its curve, press E in: nplm-tui open {arguments}")
