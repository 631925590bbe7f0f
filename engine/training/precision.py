"""Whether a user's model works in 16 bits. Code that was written for fp32 often mixes the two types."""

from dataclasses import replace

import torch

from engine.config import Config
from engine.config.own import OwnSettings
from engine.errors import UserError
from engine.events import Notice
from engine.job import Job
from engine.models.base import evaluating
from engine.models.own.adapter import OwnModel
from engine.models.own.checks import training_pass
from engine.training.runtime import Runtime

TRIED_ROWS = 3


def with_working_precision(config: Config, vocab_size: int, runtime: Runtime) -> Job[Runtime]:
    """Tries the model as it will train. If only 16 bits make it fail, `auto` falls back on fp32."""
    if runtime.precision == "fp32" or not isinstance(config.model, OwnSettings):
        return runtime
    try:
        _try(config.model, vocab_size, runtime)
    except UserError as error:
        in_fp32 = replace(runtime, precision="fp32")
        _try(config.model, vocab_size, in_fp32)
        problem = f"{config.model.title} fails in {runtime.precision}"
        if config.train.precision != "auto":
            raise UserError(f"{error}\n{problem}, but works with --set train.precision=fp32") from None
        yield Notice(f"{problem}, so it trains in fp32, which is slower. The cause: {error}")
        return in_fp32
    return runtime


def _try(settings: OwnSettings, vocab_size: int, runtime: Runtime) -> None:
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)
        model = OwnModel(settings, vocab_size).to(runtime.device)
        tokens = torch.randint(vocab_size, (TRIED_ROWS, model.context)).to(runtime.device)
        training_pass(model, tokens, runtime.autocast())
        with evaluating(model), runtime.autocast():
            model(tokens)
