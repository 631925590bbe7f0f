"""Loads an experiment's data and builds its tokenizer, whatever the kind of data."""

from engine.config import Config, DataSettings
from engine.data.corpus import Corpus, load_corpus
from engine.data.dataset import Memo
from engine.data.labelled import LabelledCorpus, load_labelled
from engine.data.pairs import PairCorpus, load_pairs
from engine.data.sources import Manifest
from engine.data.tokens.answering import PairTokenizer
from engine.data.tokens.base import Tokenizer
from engine.data.tokens.chat import ChatTokenizer, can_chat
from engine.data.tokens.making import Format3ChatTokenizer, fit_tokenizer
from engine.data.tokens.marked import MarkedTokenizer

Data = Corpus | LabelledCorpus  # A Corpus holds a list, running text, or prompts with answers.
TOKENIZER_SETTINGS = ("tokenizer", "vocab_size", "min_count", "special_tokens", "prompts")
_TOKENIZERS: Memo[Tokenizer] = Memo()


def load_data(config: Config, manifest: Manifest | None = None) -> Data:
    if config.data.kind == "labelled":
        return load_labelled(config.data, config.finetune, manifest)
    return load_unlabelled(config.data, manifest)


def load_unlabelled(settings: DataSettings, manifest: Manifest | None = None) -> Corpus:
    return (load_pairs if settings.kind == "pairs" else load_corpus)(settings, manifest)


def tokenizer_for(settings: DataSettings, data: Data) -> Tokenizer:
    def fit() -> Tokenizer:
        return with_added_tokens(fit_tokenizer(settings, data.texts()), data)

    options = tuple(getattr(settings, name) for name in TOKENIZER_SETTINGS)
    return _TOKENIZERS.of(data, options, fit) if isinstance(data, Corpus) else fit()


def tokenizer_from_base(base: Tokenizer, settings: DataSettings, data: Data) -> Tokenizer:
    """Extend the tokenizer of a pretrained base model to cover this data. Existing tokens keep their ids."""
    texts = ["".join(split) for split in data.texts().values()]
    return with_added_tokens(base.adapted(texts, bounded=settings.kind != "text"), data)


def with_added_tokens(tokenizer: Tokenizer, data: Data) -> Tokenizer:
    """Add the special tokens that separate a labelled row's texts, or a prompt from its answer."""
    if isinstance(data, PairCorpus) and can_chat(tokenizer):
        return (Format3ChatTokenizer if data.read_as_format else ChatTokenizer).of(tokenizer, data)
    if isinstance(data, PairCorpus):
        return PairTokenizer.of(tokenizer, data)
    return MarkedTokenizer(tokenizer) if isinstance(data, LabelledCorpus) else tokenizer
