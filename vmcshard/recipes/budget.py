"""Works out how much a run can compute, from which its model's size and its samples follow."""

import math
from dataclasses import dataclass
from typing import NamedTuple

from vmcshard.config.run import Limits
from vmcshard.parallel import exchange
from vmcshard.recipes import numbers


class Machine(NamedTuple):
    """The number and the speed of a job's devices. A run that its `steps` end uses the defaults."""

    devices: int = 1
    chains: int = 0
    """The fewest chains that keep all devices busy."""
    speed: float = 1
    """The speed of all devices together, in units of two standard cores (`numbers.YARDSTICK`)."""
    is_measured: bool = False

    @classmethod
    def of_cores(cls, cores: int, devices: int) -> "Machine":
        """Return a machine whose CPU cores form this number of devices, at an assumed speed."""
        chains = numbers.CHAINS_A_CORE * max(cores // devices, 1) * devices
        return cls(devices, chains).at(cores / 2)

    @classmethod
    def of_gpus(cls, count: int) -> "Machine":
        """Return a machine of `count` GPUs, at an assumed speed."""
        return cls(count, numbers.FEW_SAMPLES * count).at(numbers.GPU_SPEED * count)

    @property
    def batches(self) -> float:
        """The number of batches of `FEW_SAMPLES` chains that keep all devices busy, at least 1."""
        return max(self.chains / numbers.FEW_SAMPLES, 1)

    def at(self, speed: float) -> "Machine":
        """Return the machine at about that speed, rounded so that noise rarely changes a recipe.

        The speed for each of its `batches` becomes a power of two.
        """
        return self._replace(speed=2.0 ** round(math.log2(speed / self.batches)) * self.batches)


def is_timed(limits: Limits) -> bool:
    """Return whether `max_time` will end the run: it has no `steps`, or more than it can hold."""
    steps = math.inf if limits.steps is None else limits.steps
    return (limits.max_time or math.inf) / numbers.SHORT_SECONDS < steps / numbers.UNIT_STEPS


def _term_seconds(sites: int) -> float:
    """Return the seconds of two standard cores for one term's local energy in a pair product."""
    factor, power = numbers.PAIR_SECONDS
    return factor * sites**power


@dataclass(frozen=True)
class Budget:
    """The length of a new run and the machine that it runs on, which together size its recipe.

    Devices first go into the samples that fill them. The rest of the work goes into the model,
    and what the model cannot use into more samples. Unless the run `is_timed`, nothing depends on
    a clock or on the devices.
    """

    limits: Limits
    machine: Machine = Machine()  # noqa: RUF009

    @property
    def is_timed(self) -> bool:
        return is_timed(self.limits)

    def record(self) -> dict[str, float] | None:
        """Return what settings.json says of the machine, or None if that has no say."""
        return self.machine._asdict() if self.is_timed else None

    @property
    def _work(self) -> float:
        """The seconds that two standard cores would need for the work on one of the `batches`."""
        return (self.limits.max_time or math.inf) * self.machine.speed / self.machine.batches

    @property
    def _by_steps(self) -> float:
        return math.inf if self.limits.steps is None else self.limits.steps / numbers.UNIT_STEPS

    @property
    def growth(self) -> float:
        """The factor by which this run's RBM may cost more than that of a short run, at least 1."""
        return max(min(self._work / numbers.SHORT_SECONDS, self._by_steps) ** numbers.GROWTH, 1)

    @property
    def is_long(self) -> bool:
        """Whether the run is longer than a short one, by its work or by the clock.

        The recipes for long runs are better on a slow machine too, at their smallest size.
        """
        by_clock = (self.limits.max_time or math.inf) / numbers.SHORT_SECONDS
        return self.growth > 1 or min(by_clock, self._by_steps) > 1

    @property
    def length(self) -> float:
        """The run's work in units of five minutes on two cores, or of 1,000 steps if that is less.

        It sizes the trials and the pair product, as `growth` sizes the RBM.
        """
        return min(self._work / numbers.UNIT_SECONDS, self._by_steps)

    @property
    def room(self) -> float:
        """The factor by which a timed run's step may cost more than in a run whose `length` is 1.

        It is 1 for a shorter run, and for one that is not timed.
        """
        return max(self.length**numbers.GROWTH, 1) if self.is_timed else 1

    @property
    def starts(self) -> int:
        """The number of starts of each kind, such as random or mean-field, that get a trial."""
        return max(math.ceil(2 * math.sqrt(self.length)), 1)

    def trial_steps(self, full: int) -> int:
        """Return the steps of a trial, which are fewer than `full` in a run of few steps."""
        if self.is_timed:
            return full
        return math.ceil(full * min((self.limits.steps or 0) / numbers.OPEN_ENDED[0], 1))

    def lateness(self, seconds: float, compiling: float) -> float:
        """Return the `seconds` of some trials, divided by their share of `max_time`.

        The seconds of `compiling` do not count, up to as much again, so that a cold cache does not
        change the winner. Above 1 the time is up, and without `max_time` the result is 0. All
        ranks must call this, and get the largest of their values.
        """
        if not self.limits.max_time:
            return 0
        allowed = numbers.FIRST_SHARE * self.limits.max_time
        return max(exchange.share((seconds - min(compiling, allowed)) / allowed))

    def affordable_terms(self, sites: int, measured: float | None = None) -> float:
        """Return how many symmetry terms of a model fit into one step's time.

        `measured` is the seconds that the job takes for one term's local energy. Without it, the
        model is a pair product on so many `sites`.
        """
        seconds = measured * self.machine.speed if measured else _term_seconds(sites)
        # Where the steps are given, a dearer one only makes the user wait.
        allowed = self.length**numbers.GROWTH / (1 if self.is_timed else 2)
        return allowed / (numbers.FEW_SAMPLES * seconds)

    def all_terms(self, sites: int) -> float:
        """Return the local energies of one term of a pair product that fit into a timed run."""
        if not self.is_timed:
            return math.inf
        return (self.limits.max_time or math.inf) * self.machine.speed / _term_seconds(sites)

    def samples(self, usual: int, spare: float) -> int:
        """Return the samples of a step, if the run can afford `spare` times the `usual` ones.

        Half of what is spare is left for the solve, whose cost grows faster.
        """
        if (doublings := round(math.log2(max(spare, 1))) - 1) < 1:
            return usual
        filled = max(usual, self.machine.chains)
        return max(min(filled << doublings, numbers.MOST_SAMPLES), filled)
