"""Putting users' text into messages."""

import re
from collections.abc import Iterable

_COMMAND_LIMIT = 100
_UNPRINTABLE = re.compile("[\x00-\x09\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str) -> str:
    """Spell out what a terminal would act on, and bytes that are not UTF-8. Newlines stay."""

    def spell(match: re.Match[str]) -> str:
        code = ord(match.group())
        code -= 0xDC00 if 0xDC80 <= code <= 0xDCFF else 0
        return f"\\x{code:02x}" if code < 256 else f"\\u{code:04x}"

    return _UNPRINTABLE.sub(spell, text)


def shorten(text: str) -> str:
    """One line of at most 100 characters."""
    line = " ".join(text.split())
    return line if len(line) <= _COMMAND_LIMIT else line[: _COMMAND_LIMIT - 3] + "..."


def suggest(word: str, choices: Iterable[str]) -> str:
    """`; did you mean ...?` for a near miss, else a full stop."""
    import difflib

    close = difflib.get_close_matches(word.lower(), list(choices), n=1)
    return f"; did you mean `{close[0]}`?" if close else "."


def plural(count: int, noun: str) -> str:
    return f"{count} {noun}" if count == 1 else f"{count} {noun}s"
