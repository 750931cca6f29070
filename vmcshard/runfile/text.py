"""Text files as editors and spreadsheets save them."""

import codecs
import re
from pathlib import Path

from vmcshard.errors import InputError

MOST_BYTES = 32 * 2**20


def read_text(path: Path, what: str) -> str:
    """The file's text, without a byte-order mark and with plain newlines."""
    try:
        if path.is_dir():
            raise InputError(f"The {what} {path} is a directory. Name a file.")
        with path.open("rb") as file:
            data = file.read(MOST_BYTES + 1)
    except (OSError, ValueError) as error:
        if isinstance(error, InputError):
            raise
        reason = getattr(error, "strerror", None) or error
        raise InputError(f"Cannot read the {what} {path}: {reason}. Check the path.") from None
    if len(data) > MOST_BYTES:
        raise InputError(f"The {what} {path} exceeds the limit of {MOST_BYTES >> 20} MiB.")
    wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    try:
        text = data.decode("utf-16" if wide else "utf-8-sig")
    except UnicodeDecodeError:
        text = data.decode("cp1252", errors="replace")
    if "\0" in text:
        raise InputError(f"The {what} {path} is not a text file. Save it as plain UTF-8 text.")
    return re.sub(r"\r+\n?", "\n", text)
