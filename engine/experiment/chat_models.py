"""Whom a conversation is with: a hub model, a run, or the base that a run was tuned from."""

from pathlib import Path

from engine.errors import UserError
from engine.experiment.loaded import LoadedRun, pretrained_sampler, published_sampler
from engine.job import Job
from engine.pretrained import is_hub_model
from engine.pretrained.stored import base_of
from engine.runs.checkpoint import Checkpoint, read_header
from engine.runs.choice import choose_checkpoint
from engine.runs.folder import RunFolder
from engine.sampling.conversation import chat_model
from engine.sampling.generate import Sampler


def untuned_chat_model(source: str, device: str = "auto") -> Job[Sampler]:
    """`source` is a hub model, a run or an export."""
    if is_hub_model(source):
        return chat_model((yield from published_sampler(source, device)), source)
    if not Path(source).is_dir():
        raise UserError(f"There is no base to ask: finetune.base is {source}.")
    run = RunFolder.open_for_reading(Path(source))
    return chat_model(LoadedRun(run, choose_checkpoint(run, "auto")[0], device).sampler, source)


def base_chat_model(loaded: LoadedRun, device: str = "auto") -> Job[Sampler]:
    """For LoRA adapters, the very one that they were trained on."""
    source = loaded.config.get("finetune.base") or "none"
    if not loaded.config.lora_rank:
        return (yield from untuned_chat_model(source, device))
    path = loaded.run.checkpoint_file()
    base = yield from base_of(Checkpoint(path, read_header(path), {}, {}), loaded.config)
    return chat_model(pretrained_sampler(base, device), source)
