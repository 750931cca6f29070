"""Where a long task leaves its progress, so that it can go on after a signal."""

from collections.abc import Callable
from typing import Protocol

from vmcshard.trees import Arrays


class Notes(Protocol):
    def recall(self, task: str) -> Arrays | None: ...

    def note(self, task: str, progress: Callable[[], Arrays]) -> None: ...

    def keep(self, task: str, found: Arrays) -> None: ...

    def show(self, progress: str) -> None: ...


class NoNotes:
    def recall(self, task: str) -> None:
        return None

    def note(self, task: str, progress: Callable[[], Arrays]) -> None:
        """Nothing is kept."""

    def keep(self, task: str, found: Arrays) -> None:
        """Nothing is kept."""

    def show(self, progress: str) -> None:
        """Nothing is shown."""
