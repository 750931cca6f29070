"""Shows a run's progress to people: as a bar on a terminal, and as plain lines in a batch log."""

import sys
import time

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn, TimeRemainingColumn

from vmcshard import terminal
from vmcshard.quantities import format_measured
from vmcshard.storage.history import Row


def _summary(row: Row) -> str:
    energy = format_measured(row["energy"], row["error"])
    return f"energy {energy}  variance {row['variance']:.3g}"


class Display:
    """A run's output on standard error.

    It writes only if `active`, which is so on rank 0. If `quiet`, only `insist` writes.
    """

    def __init__(self, active: bool, quiet: bool) -> None:
        self.active, self.quiet = active, quiet
        self._bar: Progress | None = None
        self._started = time.monotonic()
        self._printed, self._has_steps = self._started, False
        self._pending: Row | None = None

    def say(self, text: str) -> None:
        """Show a line, unless the run is quiet."""
        if not self.quiet:
            self.insist(text)

    def insist(self, text: str) -> None:
        """Show a line, even if the run is quiet."""
        if self._bar:
            self._bar.console.print(text, markup=False, highlight=False, soft_wrap=True)
        elif self.active:
            terminal.tell(text)

    def step(self, row: Row, fraction: float) -> None:
        """Show a finished step, on the bar or as an occasional line.

        `fraction` is the share of the run that is done.
        """
        if self.quiet or not self.active:
            return
        if self._bar is None and terminal.stderr().isatty():
            self._bar = Progress(
                TextColumn("step {task.fields[step]}"),
                BarColumn(bar_width=None),
                TimeRemainingColumn(),
                TextColumn("{task.description}"),
                console=Console(file=terminal.stderr()),
                refresh_per_second=4,
                redirect_stdout=terminal.Forgiving(sys.stdout).isatty(),
            )
            self._bar.add_task("", total=1, step=row["step"])
            self._bar.start()
        if self._bar:
            task = self._bar.task_ids[0]
            self._bar.update(task, completed=fraction, description=_summary(row), step=row["step"])
            return
        is_first, self._pending, self._has_steps = not self._has_steps, row, True
        if self._is_time() or is_first:
            self._flush()

    def _is_time(self) -> bool:
        """Return whether a line is due: every two seconds at first, and later each minute."""
        now = time.monotonic()
        if is_due := now - self._printed > min(max((now - self._started) / 20, 2), 60):
            self._printed = now
        return is_due

    def remark(self, text: str) -> None:
        """Show the progress of a phase other than the optimisation, if a line is due."""
        if self._is_time():
            self.say(text)

    def _flush(self) -> None:
        """Print the latest step's line, unless it is printed already."""
        if row := self._pending:
            self._pending = None
            self.say(
                f"step {row['step']:>5}  {_summary(row)}  acceptance {row['acceptance']:.2f}  "
                f"{row['seconds']:.3f} s"
            )

    def close(self) -> None:
        if self._bar:
            self._bar.stop()
            self._bar = None
        self._flush()
