"""Using a run's checkpoint without training it. None of this takes the run's lock."""

from engine.config import Config
from engine.data.marked import MarkedTokenizer
from engine.errors import UserError
from engine.events import Scored, TaskResults
from engine.finetune.head import Head
from engine.finetune.predict import NOT_FINE_TUNED, Predictor
from engine.finetune.pretrained import blank_model
from engine.finetune.results import task_results
from engine.finetune.task import Task
from engine.models.gpt import GPT
from engine.models.sizes import parameter_count
from engine.runs.checkpoint import Checkpoint, read_checkpoint
from engine.runs.folder import RunFolder, Which
from engine.runs.relocation import relocated, require_data
from engine.sampling.generate import Speaker
from engine.training.objective import Job, Objective
from engine.training.runtime import choose_runtime
from engine.training.setup import build_objective


def portable_config(checkpoint: Checkpoint) -> Config:
    """A run from a GPU server can be looked at on a laptop."""
    config = relocated(checkpoint.header.config, RunFolder(checkpoint.path.parent))
    return config if config.device == "cpu" else config.with_values({"device": "auto"})


def load_speaker(checkpoint: Checkpoint) -> Speaker:
    """Needs nothing but the checkpoint, so it works after the data is gone."""
    config, tokenizer = portable_config(checkpoint), checkpoint.tokenizer()
    device = _sampling_device(config, len(tokenizer), str(checkpoint.path))
    model = blank_model(config.model, len(tokenizer))
    checkpoint.load_into(model, "model.")
    return Speaker(model.to(device), tokenizer, checkpoint.header.status.step)


def hub_speaker(source: str) -> Job[Speaker]:
    """A hub model as it was published, continuing running text."""
    from engine.hub.load import load_hub_model

    base = yield from load_hub_model(source)
    tokenizer = base.tokenizer.adapted([], bounded=False)
    device = _sampling_device(Config(model=base.settings), len(tokenizer), source)
    return Speaker(base.model(base.settings, tokenizer).to(device), tokenizer, 0)


def _sampling_device(config: Config, vocab_size: int, source: str) -> str:
    parameters = parameter_count(config.model, vocab_size)
    runtime = choose_runtime(config, 10 * parameters)
    runtime.require_memory(4 * parameters, f"The model in {source}", "")
    runtime.activate()
    return runtime.device


def load_objective(checkpoint: Checkpoint) -> Job[Objective]:
    config = portable_config(checkpoint)
    require_data(config, RunFolder(checkpoint.path.parent))
    return (yield from build_objective(config, checkpoint))


def load_predictor(checkpoint: Checkpoint) -> Predictor:
    """Needs neither the table nor the base."""
    header = checkpoint.header
    if "task" not in header.extras:
        raise UserError(NOT_FINE_TUNED)
    speaker = load_speaker(checkpoint)
    assert isinstance(speaker.model, GPT) and isinstance(speaker.tokenizer, MarkedTokenizer)
    head = Head(Task.model_validate(header.extras["task"]), header.config.model.embedding_dim, 0.0)
    checkpoint.load_into(head, "head.")
    head.to(speaker.model.embedding.weight.device)
    return Predictor(speaker.model, head, speaker.tokenizer, header.config.data)


def stored_results(checkpoint: Checkpoint) -> Job[TaskResults]:
    objective = yield from load_objective(checkpoint)
    return (yield from task_results(objective, checkpoint.header.status.step))


def score(run: RunFolder, split: str, which: Which = "latest") -> Job[Scored]:
    checkpoint = read_checkpoint(run.checkpoint_file(which))
    objective = yield from load_objective(checkpoint)
    metrics = yield from objective.score_whole(split)
    step = checkpoint.header.status.step
    if split == "test":
        run.record_test_score({"step": step, "metrics": metrics})
    scored = Scored(split, step, metrics, run.test_scores())
    yield scored
    return scored
