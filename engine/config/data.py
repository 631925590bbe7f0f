"""The [data] section."""

from typing import Literal, Self

from pydantic import model_validator

from engine.config.fields import Section, setting

BUILT_IN_SOURCES = (
    *("names", "made-up-facts", "python-docs", "shakespeare", "makemore-names"),
    *("sorting-problems", "addition-problems", "modular-sums", "repeated-letters", "made-up-language"),
)
DOWNLOADED_SOURCES = ("shakespeare", "makemore-names")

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
        leads=True,
        min_length=1,
    )
    kind: Literal["lines", "text", "pairs", "labelled"] = setting(
        "lines",
        "lines: one item a line. text: running text. pairs: prompts and answers. labelled: rows of a table.",
        leads=True,
    )
    encoding: str = setting("utf-8", "How the file's bytes spell text, such as latin-1 or gbk.")
    files: Literal["auto", "all"] = setting(
        "auto", "Of a folder. auto: its prose or its tables, each once. all: every plain-text file in it."
    )
    items: Literal["auto", "lines", "bullets", "paragraphs", "commas", "words"] = setting(
        "auto",
        "What an item is: a whole line, the text after a bullet or a number, the lines up to a blank one, "
        "or what commas or spaces separate.",
        only=LISTS,
    )
    split: Literal["grouped", "shuffled", "ordered"] = setting(
        "grouped",
        "grouped: equal items stay on one side. shuffled: makemore's split. ordered: file order.",
        only=ITEMS,
    )
    stratify: bool = setting(True, "Move rows so that no class misses train or validation.", only=LABELLED)
    fractions: list[float] = setting(
        [0.8, 0.1, 0.1], "Shares for train, validation and test.", min_length=3, max_length=3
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
        None, "The column that the model is given.", leads=True, only=PAIRS
    )
    answer_column: Column | None = setting(
        None, "The column that it learns to write.", leads=True, only=PAIRS
    )
    prompts: Literal["auto", "categories", "text"] = setting(
        "auto",
        "categories: each is one token. text: spelt out. auto: categories, if each has many answers.",
        only=PAIRS,
    )
    choice_columns: list[Column] | None = setting(
        None, "The candidate answers of a multiple-choice table.", only=LABELLED
    )
    label_column: Column | None = setting(None, "The column to predict.", leads=True, only=LABELLED)
    delimiter: Literal["auto", "comma", "semicolon", "tab", "pipe", "space", "none"] = setting(
        "auto", "What separates a table's columns. none: the file is no table, so take whole lines."
    )
    header: bool | None = setting(None, "Whether a list, or a table with numbered columns, has a header row.")
    sheet: str | None = setting(None, "Which sheet of a workbook, or which array of a JSON object, by name.")
    line_breaks: Literal["keep", "space"] = setting(
        "keep", "What becomes of a line break inside a cell.", only=ITEMS
    )
    verbatim: bool = setting(
        False,
        "Tidy nothing: labels 1 and 1.0 differ, NaN and tag lists are classes, and a book keeps its licence.",
    )
    tokenizer: Literal["char", "word", "bpe"] = setting(
        "char", "What a token is: a character, a word, or a learned piece of a word.", leads=True
    )
    vocab_size: int = setting(
        1024, "How many pieces to learn.", only={"data.tokenizer": ("bpe",)}, ge=260, le=200_000
    )
    min_count: int = setting(
        4, "Words seen less often than this become one token.", only={"data.tokenizer": ("word",)}, ge=1
    )
    special_tokens: bool = setting(
        True, "Among words or pieces, a mark such as <unk> or <|endoftext|> is a single token."
    )
    max_unknown: float = setting(
        0.7, "Refuse data of which a larger share of the words has no token of its own.", gt=0, le=1
    )
    # This is no setting. Only the migration gives it a value, to a run whose data was read by older rules.
    read_as_format: Literal[3] | None = None

    @property
    def names_columns(self) -> bool:
        return bool(self.text_columns or self.prompt_column or self.answer_column)

    @model_validator(mode="after")
    def _fractions_make_a_whole(self) -> Self:
        if min(self.fractions) < 0 or abs(sum(self.fractions) - 1) > 1e-6:
            raise ValueError(f"data.fractions must be three shares that add up to 1, not {self.fractions}.")
        return self
