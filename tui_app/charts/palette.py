"""What each colour means. The playground's themes decide how the named colours look."""

TRAIN = "cyan"
VALIDATION = "yellow"
REFERENCE = "magenta"
GOOD = "green"
BAD = "red"
ACCENT = "blue"
FAINT = "bright_black"
PLAIN = "white"  # the text's own colour, to undo another
MUTED = "dim"
SERIES = (TRAIN, VALIDATION, REFERENCE, GOOD, BAD, ACCENT)
