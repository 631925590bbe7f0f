"""The [data] section of the settings. An item is one entry of a list, such as a name."""

from typing import Literal, Self

from pydantic import model_validator

from engine.config.fields import Section, setting

BUILT_IN_SOURCES = (
    *("names", "made-up-facts", "python-docs", "shakespeare", "makemore-names"),
    *("sorting-problems", "addition-problems", "modular-sums", "repeated-letters", "made-up-language"),
)
DOWNLOADED_SOURCES = ("shakespeare", "makemore-names")

# These are values for `only=`, which says which kinds of data a setting applies to.
LISTS: dict[str, tuple[str, ...]] = {"data.kind": ("lines", "pairs")}
RUNNING_TEXT: dict[str, tuple[str, ...]] = {"data.kind": ("text",)}
PAIRS: dict[str, tuple[str, ...]] = {"data.kind": ("pairs",)}
LABELLED: dict[str, tuple[str, ...]] = {"data.kind": ("labelled",)}
ITEMS: dict[str, tuple[str, ...]] = {"data.kind": ("lines", "pairs", "labelled")}

Column = int | str


class DataSettings(Section):
    source: str = setting(
        "names",
        f"A file, folder or zip, a pattern such as notes/**/*.md, or one of: {', '.join(BUILT_IN_SOURCES)}.",
        basic=True,
        min_length=1,
    )
    kind: Literal["lines", "text", "pairs", "labelled"] = setting(
        "lines",
        "lines: one item a line. text: running text. pairs: prompts and answers. labelled: rows of a table.",
        basic=True,
    )
    encoding: str = setting("utf-8", "The file's text encoding, such as latin-1 or gbk.")
    files: Literal["auto", "all"] = setting(
        "auto", "auto: read a folder's prose or its tables, skipping duplicate files. all: every text file."
    )
    items: Literal["auto", "lines", "bullets", "paragraphs", "commas", "words"] = setting(
        "auto",
        "What an item is: a whole line, the text after a bullet or a number, the lines up to a blank one, "
        "or what commas or spaces separate.",
        only=LISTS,
    )
    split: Literal["grouped", "shuffled", "ordered"] = setting(
        "grouped",
        "grouped: duplicates stay in the same split. shuffled: as in makemore. ordered: file order.",
        only=ITEMS,
    )
    stratify: bool = setting(True, "Put every class in both the train and validation splits.", only=LABELLED)
    fractions: list[float] = setting(
        [0.8, 0.1, 0.1], "The fractions for train, validation and test.", min_length=3, max_length=3
    )
    limit: int | None = setting(
        None, "Train on this many items (characters, for text). Validation and test stay whole.", ge=1
    )
    val_source: str | None = setting(None, "A separate validation file.")
    test_source: str | None = setting(None, "A separate test file.")
    allow_overlap: bool = setting(False, "Accept validation or test data that the run or its base trains on.")
    text_columns: list[Column] | None = setting(
        None,
        "A table's text columns: header names, or numbers from 1 if it has no header.",
        only={"data.kind": ("lines", "text", "labelled")},
        min_length=1,
    )
    prompt_column: Column | None = setting(
        None, "The column of prompts, which the model is given.", basic=True, only=PAIRS
    )
    answer_column: Column | None = setting(
        None, "The column of answers, which the model learns to write.", basic=True, only=PAIRS
    )
    prompts: Literal["auto", "categories", "text"] = setting(
        "auto",
        "categories: a token per prompt. text: tokenized. auto: categories, if prompts have many answers.",
        only=PAIRS,
    )
    choice_columns: list[Column] | None = setting(
        None, "The columns of candidate answers in a multiple-choice table.", only=LABELLED
    )
    label_column: Column | None = setting(None, "The column to predict.", basic=True, only=LABELLED)
    delimiter: Literal["auto", "comma", "semicolon", "tab", "pipe", "space", "none"] = setting(
        "auto", "What separates a table's columns. none: the file is not a table, so whole lines are read."
    )
    header: bool | None = setting(None, "Whether a list, or a table with numbered columns, has a header row.")
    sheet: str | None = setting(None, "The name of the workbook's sheet, or of the JSON array, to read.")
    line_breaks: Literal["keep", "space"] = setting(
        "keep", "Whether a line break inside a cell is kept, or becomes a space.", only=ITEMS
    )
    verbatim: bool = setting(
        False, "Skip cleaning: keep Gutenberg's licence, and read labels literally, so that 1 and 1.0 differ."
    )
    tokenizer: Literal["char", "word", "bpe"] = setting(
        "char", "What a token is: a character, a word, or a BPE subword.", basic=True
    )
    vocab_size: int = setting(
        1024, "The size of the BPE vocabulary.", only={"data.tokenizer": ("bpe",)}, ge=260, le=200_000
    )
    min_count: int = setting(
        4, "Words seen fewer times become the unknown token.", only={"data.tokenizer": ("word",)}, ge=1
    )
    special_tokens: bool = setting(
        True, "With word or BPE tokens, treat a marker such as <unk> or <|endoftext|> as a single token."
    )
    max_unknown: float = setting(
        0.7, "Refuse the data if more than this fraction of its words become the unknown token.", gt=0, le=1
    )
    # This is not a public setting. migration.py sets it so that runs up to 0.2.0 read data as they did then.
    read_as_format: Literal[3] | None = None

    @property
    def names_columns(self) -> bool:  # This is true if the user has said which columns to read.
        return bool(self.text_columns or self.prompt_column or self.answer_column)

    @model_validator(mode="after")
    def _fractions_add_up_to_one(self) -> Self:
        if min(self.fractions) < 0 or abs(sum(self.fractions) - 1) > 1e-6:
            raise ValueError(f"data.fractions must be three shares that add up to 1, not {self.fractions}.")
        return self
