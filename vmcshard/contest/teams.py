"""Divides the ranks into teams that hold trials side by side, where a trial cannot use them all."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

import jax
import numpy as np

from vmcshard import trees
from vmcshard.cluster.voting import vote
from vmcshard.engine.progress_store import ProgressStore
from vmcshard.errors import InputError, RunError
from vmcshard.parallel import exchange, mesh
from vmcshard.recipes import numbers
from vmcshard.recipes.budget import Machine
from vmcshard.trees import Arrays

# At a meeting, every team's trials pass to the rank that saves them, so both are kept few.
_MOST_TEAMS, _BETWEEN_MEETINGS = 16, 60.0


class Team(NamedTuple):
    """A group of ranks that holds its own part of a contest. `teams` is the number of groups."""

    number: int = 0
    teams: int = 1

    @property
    def ranks(self) -> range:
        """The ranks that form this team. They are neighbours, so they tend to share a node."""
        size = jax.process_count()
        return range(self.number * size // self.teams, (self.number + 1) * size // self.teams)

    def part_of(self, candidate: int, candidates: int) -> tuple[int, int] | None:
        """Return this team's place among those that try a candidate, and how many these are.

        It is None if other teams try that candidate.
        """
        groups = min(self.teams, candidates)
        alike = range(candidate % groups, self.teams, groups)
        return (alike.index(self.number), len(alike)) if self.number in alike else None


def count(machine: Machine) -> int:
    """Return how many teams the ranks can form, each with a chain for every sample of a trial."""
    return max(min(machine.chains // numbers.FEW_SAMPLES, jax.process_count(), _MOST_TEAMS), 1)


@dataclass
class _TeamProgress:
    """The `ProgressStore` of a team. Saving or stopping the run takes a meeting of all teams."""

    store: ProgressStore
    everyone: list[Team]
    _unsent: dict[str, Arrays] = field(default_factory=dict)
    _met_at: float = field(default_factory=time.monotonic)

    @property
    def can_stop(self) -> bool:
        return self.store.can_stop

    def recall(self, task: str) -> Arrays | None:
        return self._unsent.get(task) or self.store.recall(task)

    def note(self, task: str, progress: Callable[[], Arrays]) -> None:
        decision = vote(checkpoint=time.monotonic() - self._met_at > _BETWEEN_MEETINGS)
        if decision.checkpoint or (decision.signal and self.can_stop):
            self.keep(task, progress())
            with mesh.as_team(None):
                self.meet(is_working=True)

    def keep(self, task: str, found: Arrays) -> None:
        self._unsent[task] = found

    def show(self, progress: str) -> None:
        self.store.show(progress)

    def meet(self, is_working: bool) -> bool:
        """Pass what each team has kept to the run's store, and return whether any is still working.

        All ranks must call this. The store then saves a checkpoint if one is due, and stops the run
        if a signal has come.
        """
        for sender in (team.ranks[0] for team in self.everyone):
            names = exchange.on_first_rank(lambda: list(self._unsent), sender)
            sent = exchange.from_first_rank(lambda: trees.named([*self._unsent.values()]), sender)
            for index, name in enumerate(names):
                self.store.keep(name, trees.part(sent, str(index)))
        self.store.note("teams", lambda: {"count": np.array(len(self.everyone))})
        is_working = exchange.anywhere(is_working)
        self._unsent, self._met_at = {}, time.monotonic()
        return is_working


def side_by_side(
    teams: int, progress: ProgressStore, work: Callable[[Team, ProgressStore], Arrays]
) -> list[Arrays]:
    """Let each of so many teams do its `work` as a job of its own, and return what each has found.

    All ranks must call this, and all get every result. An error in one team is raised on all.
    """
    everyone = [Team(number, teams) for number in range(teams)]
    own = next(team for team in everyone if jax.process_index() in team.ranks)
    shared = _TeamProgress(progress, everyone)
    found: Arrays | Exception
    try:
        with mesh.as_team(own.ranks):
            exchange.connect("team")
            found = work(own, shared)
    except (InputError, RunError) as error:
        found = error
    while shared.meet(is_working=False):
        pass

    def outcome() -> Arrays:
        if isinstance(found, Exception):
            raise found
        return found

    return [exchange.from_first_rank(outcome, team.ranks[0]) for team in everyone]
