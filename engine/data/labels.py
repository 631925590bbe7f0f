"""What a label is: when two are the same, when one is missing, and whether they are classes or a score."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Hashable

from engine.config import FinetuneSettings
from engine.errors import UserError

MAX_CLASSES = 1000
MANY_NUMBERS = 12
MISSING = re.compile(r"nan|<na>|#n/?[avd]|#[\w/]+[!?]", re.IGNORECASE)  # and a spreadsheet's errors
WITH_UNIT = re.compile(r"[$€£¥]?\s?([-−+]?\d[\d.]*)\s?[%$€£¥]?")
# These can be real classes among words: None for a severity, NA for North America.
MISSING_AMONG_NUMBERS = {"na", "n/a", "null", "none", "?", "-", "–"}
TAG_SEPARATOR = re.compile(r"\s*[,;|]\s*")


def is_number(label: str) -> bool:
    try:
        return math.isfinite(float(label))
    except ValueError:
        return False


def plain_number(label: str) -> str:
    """79% as 79, and a typeset minus as a plain one."""
    return number[1].replace("−", "-") if (number := WITH_UNIT.fullmatch(label)) else label


def meaning(label: str) -> Hashable:
    """Equal for 1 and 1.0, and for TRUE and True. Single letters keep their case."""
    if is_number(label) and abs(float(label)) < 2**53:  # beyond that, a float merges different codes
        return float(label)
    return " ".join(label.casefold().split()) if len(label) > 1 else label


def missing_labels(labels: Collection[str]) -> set[str]:
    words = {label for label in labels if not is_number(label)}
    missing = {word for word in words if MISSING.fullmatch(word)}
    among_numbers = len(labels) - len(words) > 1
    if among_numbers and all(word.casefold() in MISSING_AMONG_NUMBERS for word in words - missing):
        return words
    return missing


def usual_spellings(labels: Counter[str], notes: list[str]) -> dict[str, str]:
    """For each label, the commonest spelling of those that mean the same."""
    alike = defaultdict(list)
    for label in sorted(labels, key=lambda label: (-labels[label], len(label), label)):
        alike[meaning(label)].append(label)
    for spellings in [each for each in alike.values() if len(each) > 1][:3]:
        notes.append(f"The labels {' and '.join(map(repr, spellings))} count as one.")
    return {label: spellings[0] for spellings in alike.values() for label in spellings}


def refuse_tag_lists(labels: Collection[str]) -> None:
    """A class such as Washington, DC has a comma too, so it takes a second sign."""
    tags = {label: frozenset(tag.strip("[]'\" ") for tag in TAG_SEPARATOR.split(label)) for label in labels}
    spellings = Counter(tags.values())
    numbers = all(re.fullmatch(r"-?\d+(,\d+)?", label) for label in labels)
    for label in sorted(label for label in labels if len(tags[label]) > 1):
        alone = [frozenset([tag]) in spellings for tag in tags[label]]
        if numbers:
            cause = "is a number with a decimal comma, or two classes. Write a decimal point, or keep one"
        elif spellings[tags[label]] > 1 or all(alone) or (any(alone) and ", " not in label):
            cause = "lists several tags, and a classifier gives one label to a text. Keep one tag a row"
        else:
            continue
        raise UserError(
            f"The label {label!r} {cause}. To make each spelling a class, set data.verbatim = true."
        )


def are_scores(labels: Collection[str], finetune: FinetuneSettings) -> bool:
    """`labels` are the distinct ones. Otherwise they are classes."""
    words = sorted(label for label in labels if not is_number(label))
    if finetune.labels == "score" and words:
        raise UserError(f'finetune.labels = "score", but the label {words[0]!r} is not a number.')
    if finetune.labels != "auto":
        return finetune.labels == "score"
    if not words and len(labels) > 2:  # noqa: SIM102
        if finetune.task == "similarity" or not all(float(label).is_integer() for label in labels):
            return True
    if len(labels) > MANY_NUMBERS and 0 < len(words) <= len(labels) / 10:
        raise UserError(
            f"The labels look like scores, but {words[0]!r} is not a number. "
            'Correct it, or set finetune.labels = "classes".'
        )
    if len(labels) > MAX_CLASSES:
        raise UserError(
            f"data.label_column has {len(labels):,} different values. If it is the right column, "
            'set finetune.labels to "classes" or "score".'
        )
    return False
