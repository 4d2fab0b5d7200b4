"""Reading a text file as people save it."""

import codecs
from pathlib import Path

from skyiac.core.errors import InputError

MAX_BYTES = 5 * 2**20
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)


def read_text(path: Path, *, any_bytes: bool = False) -> str:
    """The file's text with `\\n` line ends. With `any_bytes`, what is not UTF-8 is kept as surrogates."""
    try:
        with path.open("rb") as file:
            data = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.", "Check the path.") from None
    if len(data) > MAX_BYTES:
        raise InputError(f"{path} is larger than 5 MB.", "Move scripts and data into the workdir.")
    try:
        text = data.decode(_encoding(data), "surrogateescape" if any_bytes else "strict")
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise InputError(f"{path}:{line}: this is not UTF-8 text.", "Save the file as UTF-8.") from None
    return text.replace("\r\n", "\n") if "\n" in text else text.replace("\r", "\n")


def _encoding(data: bytes) -> str:
    for mark, name in _MARKS:
        if data.startswith(mark):
            return name
    # UTF-16 without a mark: these files start with ASCII, so one byte of each pair is zero.
    if len(data) >= 4 and not any(data[1:4:2]):
        return "utf-16-le"
    if len(data) >= 4 and not any(data[0:4:2]):
        return "utf-16-be"
    return "utf-8-sig"
