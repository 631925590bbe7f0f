"""Telling a header from a first row of data."""

from pathlib import Path

from engine.data.files.delimiters import NUMBER

HEADINGS = {
    *("name", "names", "first name", "last name", "surname", "surnames", "word", "words", "text", "title"),
    *("item", "items", "id", "label", "class", "category", "sentence", "review", "town", "city", "country"),
    *("vorname", "nachname", "nom", "prénom", "nombre", "nome", "naam"),
}


def headings_for(path: Path) -> set[str]:
    """Words that head a list rather than belong to it. The file's own name is one: towns.csv, Town."""
    stem = path.name.partition(".")[0].casefold()
    return (
        HEADINGS
        | {f"{noun} name" for noun in HEADINGS}
        | ({stem, stem[:-1]} if stem.endswith("s") else set())
    )


def looks_like_header(first: list[str], rest: list[list[str]]) -> bool:
    """Whether some cell of the first row is unlike the rest of its column."""
    for at, cell in enumerate(first):
        below = [cells[at] for cells in rest if at < len(cells) and cells[at]]
        if not cell or NUMBER.fullmatch(cell) or cell in below:
            continue
        over_numbers = len(below) >= 3 and all(map(NUMBER.fullmatch, below))
        over_classes = 0 < 5 * len(set(below)) <= len(below)
        other_case = len(below) >= 20 and all(_case(other) == -_case(cell) != 0 for other in below)
        if over_numbers or over_classes or other_case or cell.casefold().replace("_", " ") in HEADINGS:
            return True
    return False


def _case(cell: str) -> int:
    return cell[0].isupper() - cell[0].islower()
