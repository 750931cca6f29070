"""Tells which version of vmcshard this is, and from which commit it was made."""

import functools
import importlib.metadata
import subprocess
from pathlib import Path

_PACKAGE = Path(__file__).parent


def version() -> str:
    """Return the version in the installed package's metadata."""
    return importlib.metadata.version("vmcshard")


@functools.cache
def commit() -> str | None:
    """Return the commit of the checkout that this runs from or was built from, if that is known.

    It ends in "-dirty" if files had been changed since.
    """
    if not (_PACKAGE.parent / ".git").exists():
        built = _PACKAGE / "commit.txt"
        return built.read_text().strip() if built.is_file() else None
    command = ["git", "describe", "--always", "--dirty", "--exclude=*", "--abbrev=12"]
    try:
        return subprocess.check_output(
            command, cwd=_PACKAGE, stderr=subprocess.DEVNULL, text=True
        ).strip()
    except (OSError, subprocess.CalledProcessError):
        return None


def in_words() -> str:
    """Return a line such as "vmcshard 0.2.0 (commit 14955ca01234)"."""
    return f"vmcshard {version()}" + (f" (commit {commit()})" if commit() else "")
