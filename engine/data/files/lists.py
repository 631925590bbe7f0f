"""Reads lists of items, such as names: one on a line, with or without bullets, or many on a line."""

import re
from collections.abc import Iterable
from itertools import islice
from statistics import median

from engine.config import DataSettings
from engine.data.files import format_3
from engine.data.files.delimiters import SAMPLE_LINES
from engine.data.files.reading import Document, plain_spaces, trimmed
from engine.errors import UserError
from engine.text import counted

SYMBOL = r"[-*+–—]\s+(?:\[[ xX]\]\s+)?|[•◦‣▪·●○■\uf0a7\uf0b7]\s*"  # with checkboxes and Word's bullets
NUMBER = r"#\d+[.:]?\s+|\(?\d+(?:[.)](?:\s+|(?=[^\W\d]))|[、:]\s*(?=\D)|\s+[-–]\s+)"  # but not 3.5 or 9:30
BULLET = re.compile(rf"(?:{SYMBOL}|{NUMBER})(?=\S)")
BARE_NUMBER = re.compile(r"(\d+)\s+(?=\S)")
HEADING = re.compile(r"#{1,6} |[-=*_]{3,}$|```")  # a Markdown heading, horizontal rule or code fence
MARKUP = re.compile(r"\*\*(.+?)\*\*|\[\[(.+?)\]\]|\[([^][]+)\]\(\S+\)")  # bold, and links
COUNT = re.compile(r"(?::|\s+[-–—])?\s+\(?\d[\d.,]*%?\)?$")  # a count after an item, as in "Emma (18,688)"
GROUPED_COUNT = re.compile(r"[^,;\t]*[^\d\s,;]\s+\(?\d{1,3}(,\d{3})*\)?")  # a line such as "Faro 100,000"
COMMAS = re.compile(r"[,;、]")


def find_form(document: Document) -> str | None:
    """Return "bullets" or "commas" if the list has that form, and None for a table or one item per line."""
    lines = [line for line in _tidied(islice(document.lines(), SAMPLE_LINES)) if not HEADING.match(line)]
    if not lines or document.delimiter or lines[0].startswith("{"):
        return None
    marked = sum(bool(BULLET.match(line)) for line in lines) / len(lines)
    if marked >= 0.8 and not any("\t" in BULLET.sub("", line, 1) for line in lines):
        return "bullets"
    if 0.4 <= marked < 0.8:
        raise UserError(
            f"{document.path} has a bullet or a number before {marked:.0%} of its lines. Set data.items to "
            '"bullets" for what follows those, or to "lines" for every line as it stands.'
        )
    return "commas" if _is_comma_separated(lines) else None


def read_list(document: Document, form: str, notes: list[str]) -> list[str]:
    """Return the items of a list. `form` is any value of data.items except "paragraphs"."""
    name = document.path.name
    lines = [line for chunk in document.chunks for line in map(str.strip, plain_spaces(chunk).splitlines())]
    items = list(filter(None, lines))
    if form in ("auto", "lines") and (blank := len(lines) - len(items)):
        notes.append(f"Skipped {counted(blank, 'blank line')} in {name}.")
    if form == "lines":
        return items
    if form == "bullets":
        return _without_counts(_after_bullets(_tidied(document.lines()), name, notes), name, notes)
    if any(sign in chunk for sign in ("# ", "```", ":\n", "\n---", "\n===") for chunk in document.chunks):
        items = _without_headings(items, name, notes)
    items = _without_markup(items)
    if form == "words":
        return [word for line in items for word in line.split()]
    if form == "commas":
        return _between_commas(items, name, notes)
    _point_out_paragraphs(lines[: 10 * SAMPLE_LINES], name, notes)
    _refuse_several_to_a_line(items[:SAMPLE_LINES], document)
    return _without_counts(_without_line_numbers(items, document, notes), name, notes)


def read_paragraphs(document: Document, settings: DataSettings) -> list[str]:
    text = "\n".join(line.rstrip() for chunk in document.chunks for line in plain_spaces(chunk).splitlines())
    if format_3.applies(settings):
        text = format_3.without_indentation(text)
    return list(filter(None, map(trimmed, re.split(r"\n\n+", text))))


def is_only_like_a_table(document: Document) -> bool:
    """Whether the commas belong to numbers (Faro 100,000) or to speech ("Yes," she said), not to columns."""
    lines = _tidied(islice(document.lines(), SAMPLE_LINES))
    counts = sum(bool(GROUPED_COUNT.fullmatch(line)) for line in lines)
    speech = sum(bool(re.search(r'[,.!?]" \w', line)) for line in lines)
    return bool(lines) and max(counts, 2 * speech) >= 0.9 * len(lines)


def _tidied(raw_lines: Iterable[str]) -> list[str]:
    """Remove blank lines and markup, and join each bullet that was wrapped over several lines."""
    lines: list[str] = []
    margin = None  # the indentation of the bullet that the next line may continue
    for raw in map(plain_spaces, raw_lines):
        line, indent = raw.strip(), len(raw) - len(raw.lstrip())
        if line and margin is not None and indent > margin and not BULLET.match(line):
            lines[-1] += f" {line}"
        else:
            if line:
                lines.append(line)
            margin = indent if BULLET.match(line) else None
    return _without_markup(lines)


def _without_markup(lines: list[str]) -> list[str]:
    sample = lines[:SAMPLE_LINES]
    if 2 * sum(bool(MARKUP.search(line)) for line in sample) <= len(sample):
        return lines
    return [MARKUP.sub(lambda found: found[1] or found[2] or found[3], line) for line in lines]


def _is_comma_separated(lines: list[str]) -> bool:
    """Whether short items fill one line, or lines that wrap after a comma and have a space after each."""
    parts = [[part for part in COMMAS.split(line) if part.strip()] for line in lines]
    if not _are_short([part for line in parts for part in line]):
        return False
    if len(lines) == 1:
        return len(parts[0]) > 3
    wrapped = sum(bool(COMMAS.match(line[-1])) for line in lines[:-1]) >= 0.9 * (len(lines) - 1)
    has_inner_commas = any(COMMAS.search(line[:-1]) for line in lines)
    is_like_csv = any(re.search(r"[,;]\S", line) for line in lines)
    return wrapped and has_inner_commas and not is_like_csv


def _are_short(parts: list[str]) -> bool:
    """Whether the parts are as short as names, as opposed to the clauses of a sentence."""
    return bool(parts) and median(len(part.split()) for part in parts) <= 2


def _after_bullets(lines: list[str], name: str, notes: list[str]) -> list[str]:
    items = [line[mark.end() :] for line in lines if (mark := BULLET.match(line) or BARE_NUMBER.match(line))]
    others = len(lines) - len(items)
    skipped = f", and skipped {counted(others, 'line')} that had none" if others else ""
    notes.append(
        f'Took the bullets or numbers off the items of {name}{skipped}. data.items = "lines" keeps all.'
    )
    return items


def _between_commas(lines: list[str], name: str, notes: list[str]) -> list[str]:
    text = ",".join(lines).removeprefix("[").removesuffix("]").removesuffix(".")
    text = text[:-80] + re.sub(r" and (?=[^,;]*$)", ",", text[-80:], count=1)  # Faro, Lagos and Sines.
    parts = filter(None, map(str.strip, COMMAS.split(text)))
    items = [part[1:-1] if len(part) > 2 and part[0] == part[-1] in "'\"" else part for part in parts]
    notes.append(f"Read {name} as {counted(len(items), 'item')} between commas.")
    return items


def _without_headings(lines: list[str], name: str, notes: list[str]) -> list[str]:
    titled = _are_short(lines[:SAMPLE_LINES])  # Among sentences, a final colon does not mark a heading.
    items = [line for line in lines if not (HEADING.match(line) or (titled and line.endswith(":")))]
    if not len(lines) / 2 < len(items) < len(lines):
        return lines
    notes.append(
        f'Skipped {counted(len(lines) - len(items), "heading")} in {name}. data.items = "lines" keeps all.'
    )
    return items


def _without_line_numbers(lines: list[str], document: Document, notes: list[str]) -> list[str]:
    """Remove leading numbers if they are sorted, as ranks and counts are. A lone "12 Angry Men" is kept."""
    if len(lines) < 5 or not all(map(BARE_NUMBER.match, lines)):
        return lines
    numbers, items = zip(*(line.split(maxsplit=1) for line in lines), strict=True)
    ranks = list(map(float, numbers))
    if ranks not in (sorted(ranks), sorted(ranks, reverse=True)):
        raise UserError(
            f"Every line of {document.path} starts with a number. Set data.items to "
            '"bullets" to leave those out, or to "lines" to keep them.'
        )
    notes.append(f'Took the numbers off the items of {document.path.name}. data.items = "lines" keeps them.')
    return list(items)


def _without_counts(lines: list[str], name: str, notes: list[str]) -> list[str]:
    """Remove a count after each item, unless that makes items equal, as with Apollo 11 and Apollo 12."""
    sample = lines[:SAMPLE_LINES]
    if len(sample) < 3 or sum(bool(COUNT.search(line[-40:])) for line in sample) < 0.9 * len(sample):
        return lines
    items = [line[:-40] + COUNT.sub("", line[-40:]) for line in lines]
    ending = f"The lines of {name} end in numbers"
    if len(set(items)) < 0.9 * len(items):
        notes.append(
            f"{ending}, which count as part of the items. If they are a column, set data.text_columns."
        )
        return lines
    notes.append(f'{ending}, which were taken for counts and left out. data.items = "lines" keeps them.')
    return items


def _point_out_paragraphs(lines: list[str], name: str, notes: list[str]) -> None:
    groups = re.split(r"\n\n+", "\n".join(lines).strip())
    if len(groups) >= 3 and sum("\n" in group for group in groups) >= 0.8 * len(groups):
        notes.append(
            f"Each line of {name} is an item. If blank lines separate the items, as they do poems, "
            'set data.items = "paragraphs".'
        )


def _refuse_several_to_a_line(lines: list[str], document: Document) -> None:
    crowded = [parts for line in lines if len(parts := COMMAS.split(line)) > 2]
    if len(crowded) > 0.6 * len(lines) and _are_short([part for parts in crowded for part in parts]):
        raise UserError(
            f"Most lines of {document.path} hold several short parts between commas. Set data.items to "
            '"commas" if each part is an item, or to "lines" if each line is one.'
        )
    if len(lines) == 1 and len(lines[0].split()) > 3:
        raise UserError(
            f'{document.path} is a single line. Set data.items = "words" if each word is an item, '
            'or data.kind = "text" for running text.'
        )
