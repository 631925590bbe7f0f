"""A book from Project Gutenberg, without the notice before it and the licence after it."""

import re

from engine.data.files.reading import Document, as_document
from engine.text import counted

MARKER = re.compile(
    r"^\*\*\* ?(START|END) OF (?:THE|THIS) (?:COPYRIGHTED )?PROJECT GUTENBERG.*\n?", re.MULTILINE
)
LONGEST_LICENCE = 40_000  # characters; a longer stretch is another text that was joined to the book


def without_licence(document: Document, notes: list[str]) -> Document:
    """Several books may be joined in one file. A file without the markers stays as it is."""
    if not any("PROJECT GUTENBERG" in chunk for chunk in document.chunks):
        return document
    pieces = MARKER.split("".join(document.chunks))
    stretches, markers = pieces[::2], pieces[1::2]
    if not markers:
        return document
    kept, left_out = [], 0
    for before, stretch, after in zip([None, *markers], stretches, [*markers, None], strict=True):
        is_outside = before == "END" or (before is None and after == "START")
        if is_outside and len(stretch) <= LONGEST_LICENCE:
            left_out += len(stretch)
        else:
            kept.append(stretch.strip("\n") + "\n")
    notes.append(
        f"Left out {counted(left_out, 'character')} of {document.path.name} that stand outside Project "
        "Gutenberg's START and END lines. data.verbatim = true keeps them."
    )
    return as_document(document.path, "\n".join(kept))
