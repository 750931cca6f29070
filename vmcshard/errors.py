"""The exceptions by which a job ends early, each with its exit status."""


class InputError(ValueError):
    """The input is invalid, and nothing was changed. The message names the cause and the fix."""

    status = 2


class RunError(RuntimeError):
    """The run cannot go on. The message says what to change."""

    status = 1


class Interrupted(SystemExit):
    """A signal stopped the run after a checkpoint. Running it again goes on from there."""

    status = 75

    def __init__(self) -> None:
        super().__init__(self.status)
