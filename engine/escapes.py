"""Spelling a character in ASCII."""


def unicode_escape(character: str) -> str:
    """In the form that TOML and Python both read."""
    code = ord(character)
    return f"\\u{code:04x}" if code <= 0xFFFF else f"\\U{code:08x}"
