"""From a table and a base to what a fine-tuning objective is made of."""

import numpy as np

from engine.config import Config
from engine.data.coverage import require_known_words
from engine.data.labelled import LabelledCorpus
from engine.data.marked import MarkedTokenizer
from engine.data.reading import counted
from engine.errors import UserError
from engine.events import Working
from engine.finetune.sequences import Encoded, encode_row
from engine.models.base import LanguageModel
from engine.training.objective import Job

ROWS_PER_YIELD = 1000


def encode_table(
    config: Config, corpus: LabelledCorpus, tokenizer: MarkedTokenizer
) -> Job[tuple[dict[str, list[Encoded]], list[str]]]:
    """Each split's rows as tokens, and a note if any were cut."""
    assert config.finetune
    if config.model.type != "gpt":
        raise UserError(f'A labelled task needs model.type = "gpt", not "{config.model.type}".')
    shape, context = config.finetune.task, config.model.block_size
    splits: dict[str, list[Encoded]] = {split: [] for split in corpus.splits}
    for split, rows in corpus.splits.items():
        for number, row in enumerate(rows):
            if number % ROWS_PER_YIELD == 0:
                yield Working(f"tokenizing {split}", number / len(rows))
            splits[split].append(encode_row(row, shape, tokenizer, context))
    some = {
        split: [token for row in rows[:1000] for token in row.sequences[0]] for split, rows in splits.items()
    }
    require_known_words(config, tokenizer, {split: np.array(tokens) for split, tokens in some.items()})
    cut = sum(row.truncated for rows in splits.values() for row in rows)
    note = (
        f"Truncated {counted(cut, 'row')} to the context of {context} tokens; each keeps its extract token."
    )
    return splits, [note] if cut else []


def freeze(model: LanguageModel, config: Config) -> None:
    mode = config.finetune.freeze if config.finetune else "none"
    if mode == "all" and config.data.kind != "labelled":
        raise UserError('finetune.freeze = "all" leaves only a new head to train, which needs labelled data.')
    for name, parameter in model.named_parameters():
        if mode == "all" or (mode == "blocks" and name.startswith(("blocks.", "hidden."))):
            parameter.requires_grad_(False)
