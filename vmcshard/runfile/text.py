"""Reads text files in the encodings in which editors and spreadsheets save them."""

import math
import re
from pathlib import Path

import charset_normalizer

from vmcshard.errors import InputError

MOST_BYTES = 32 * 2**20
# The likeliest encoding is first. A file of numbers has too few words for charset_normalizer to
# rank them: its `best()` reads the minus sign in a UTF-8 "0,1,−1" as three letters of cp1252.
_ENCODINGS = ["utf_8", "utf_16", "cp1252", "latin_1"]
# Concatenating files can leave byte-order marks anywhere. Read as Latin-1, such a mark is "ï»¿".
_INVISIBLE = re.compile("[\ufeff\u200b\u2060]|ï»¿")


def read_text(path: Path, what: str) -> str:
    """Return the file's text, without invisible marks and with plain newlines.

    `what` names the kind of file in error messages, such as "run file".
    """
    try:
        with path.open("rb") as file:
            data = file.read(MOST_BYTES + 1)
    except IsADirectoryError:
        raise InputError(f"The {what} {path} is a directory. Name a file.") from None
    except (OSError, ValueError) as error:
        reason = getattr(error, "strerror", None) or error
        raise InputError(f"Cannot read the {what} {path}: {reason}. Check the path.") from None
    if len(data) > MOST_BYTES:
        raise InputError(f"The {what} {path} exceeds the limit of {MOST_BYTES >> 20} MiB.")
    readings = charset_normalizer.from_bytes(data, cp_isolation=_ENCODINGS, threshold=math.inf)
    text = str(min(readings, key=lambda reading: _ENCODINGS.index(reading.encoding)))
    if "\0" in text:
        raise InputError(f"The {what} {path} is not a text file. Save it as plain UTF-8 text.")
    return re.sub(r"\r+\n?", "\n", _INVISIBLE.sub("", text))
