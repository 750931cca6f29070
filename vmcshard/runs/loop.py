"""The optimisation loop: step, record, vote on what comes next, checkpoint."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from vmcshard.cluster.voting import Vote, vote
from vmcshard.config.run import Checkpointing
from vmcshard.engine.programs import Programs
from vmcshard.engine.simulation import Simulation
from vmcshard.engine.stage import LeadingStage
from vmcshard.engine.state import Info, Local, Samples, State
from vmcshard.errors import RunError
from vmcshard.files import strict
from vmcshard.parallel import activity, exchange, memory
from vmcshard.parallel.mesh import to_host
from vmcshard.planning.plan import StagePlan
from vmcshard.recovery.best_state import BLOCK, Recovery
from vmcshard.results.stability import Stability
from vmcshard.runs import phases, placement, resume
from vmcshard.runs.journal import Journal
from vmcshard.runs.monitor import Monitor
from vmcshard.runs.pace import Pace
from vmcshard.runs.progress_file import SLOW
from vmcshard.runs.term_watch import TermWatch
from vmcshard.runs.timetable import Timetable
from vmcshard.storage.checkpoint import Checkpoint
from vmcshard.storage.history import KEYS, OPTIONAL, History, Row
from vmcshard.trees import Arrays

Callback = Callable[[Row], Any]
"""A user's function that gets each step's row of the history, and returns False to stop the run."""
ADVICE = "Lower learning_rate, raise diag_shift, or start from smaller weights."


def failure(info: Info) -> str:
    """Return in words why a step's update was not applied."""
    if not np.isfinite([info.energy, info.variance, info.acceptance]).all():
        return "the model gave NaN or infinite amplitudes"
    return "the solve failed at every diagonal shift, or the update was not finite"


@dataclass
class Loop:
    """The optimisation of one start of a run, with the state and history that it has reached."""

    simulation: Simulation
    journal: Journal
    timetable: Timetable
    checkpointing: Checkpointing
    monitor: Monitor
    callback: Callback | None
    state: State
    history: History
    origin: float
    """The `time.perf_counter` reading at this start, moved back by the time of earlier ones."""
    saved_step: int | None
    """The step whose state is in the newest checkpoint, or None if the state is yet to be saved."""
    best: Arrays
    """The `Recovery.kept` that a stage begins with. That of a resumed run is the checkpoint's."""
    logged_shards: bool = False
    diverged_copies: bool = False
    """Whether the devices' copies of the parameters have differed at any checkpoint."""
    out_of_time: bool = False
    """Whether `max_time` ended the run before any limit on its steps did."""

    def __post_init__(self) -> None:
        self.step = int(to_host(self.state.step))
        self.limits = self.timetable.limits
        self._pace = Pace(self.journal.log)
        self._saved_at = self._stepped_at = time.perf_counter()
        self._watch()

    @property
    def _programs(self) -> LeadingStage | Programs:
        """The current stage's programs, which take and return the run's state."""
        return self.simulation.stages[self.timetable.index]

    def _watch(self) -> None:
        """Set up the current stage's checks and, for a steered run, its recovery.

        Separate stages may lie in different sectors, so their energies are not compared: `recent`
        then holds only the current stage's part of the history.
        """
        self.recent = self.history
        if self.simulation.plan.has_separate_stages and self.timetable.began:
            self.recent = self.history.since(self.timetable.began)
        problem, stage = self.simulation.problem, self._programs
        self._stability = Stability(self.recent, problem.energy_scale)
        self._terms = TermWatch(self.stage, self.history, self.journal.say)
        programs = stage.programs if isinstance(stage, LeadingStage) else stage
        # On its way to an excited state, the energy may well have to rise.
        is_watched = programs.engine.rule.steering and not problem.lower_states
        self.recovery = Recovery(programs, problem, self.best) if is_watched else None

    def _own(self, state: State) -> State:
        """Return the run's state in the form that the current stage's programs take."""
        return self._programs.own(state) if isinstance(self._programs, LeadingStage) else state

    def _change(self, change: Callable[[State], State]) -> None:
        """Apply `change` to the current stage's form of the state, and keep the result."""
        stage, after = self._programs, change(self._own(self.state))
        self.state = stage.whole(self.state, after) if isinstance(stage, LeadingStage) else after

    def _go_back(self, why: str) -> None:
        """Go back to the best state at half the rate, and tell the user why."""
        assert self.recovery
        self.journal.say(
            f"step {self.step}: {why}, so the run goes back to its state of step "
            f"{self.recovery.best_step}, at half the rate"
        )
        self._change(self.recovery.go_back)

    def _keep_on_course(self, before: State) -> None:
        """Check the step that began at `before`, and go back or stop if the run has gone wrong.

        A steered run that is on course looks for hidden peaks from time to time.
        """
        steps, recovery = self.step - self.timetable.began, self.recovery
        last = [self.history.column(key, -BLOCK) for key in ("energy", "error")]
        if recovery and recovery.observe(self._own(before), last[0], last[1], steps):
            self._go_back("the energy has jumped")
        elif recovery and self.limits.fraction(self.step, 0) < 1:
            self._change(lambda state: recovery.searched(state, steps))
        elif not recovery and (fault := self._stability.fault()):
            raise RunError(f"Stopped at step {self.step}: {fault}. {ADVICE} Use a new directory.")

    def _snapshot(self) -> Checkpoint:
        best = self.recovery.kept if self.recovery else None
        return resume.snapshot(self.simulation, self.state, self.facts, best)

    @property
    def stage(self) -> StagePlan:
        return self.simulation.plan.stages[self.timetable.index]

    @property
    def steps_of_last_stage(self) -> int:
        """The number of steps that the run's last stage has made."""
        return self.step - self.timetable.began if self.timetable.is_last else 0

    @property
    def facts(self) -> dict[str, Any]:
        """The run's seconds so far and its stage boundaries, as a checkpoint stores them."""
        boundaries = list(self.timetable.boundaries)
        return {"seconds": time.perf_counter() - self.origin, "boundaries": boundaries}

    def _advance(self, percent: int, starting: bool = False) -> None:
        """Move on to the next stage if the current one has ended, and announce it.

        `percent` is the share of `max_time` that has passed. With `starting`, the stage is
        announced even if it has not changed.
        """
        stage, count = self._programs, len(self.timetable.stages)
        if passed := self.timetable.advance(self.step, percent):
            if self.recovery and self.history and isinstance(stage, LeadingStage):
                last = self.history.row(-1)
                own = self.recovery.handed_on(
                    stage.own(self.state), last["energy"], last["error"] or 0
                )
                self.state = stage.whole(self.state, own)
            # The next stage has another wave function, but the same chains.
            kept = self.recovery.kept if self.recovery else {}
            self.best = {name: kept[name] for name in kept.keys() & {"exposed"}}
            self._watch()
        if count > 1 and (passed or starting):
            number, first = self.timetable.index + 1, self.timetable.began
            self.journal.log.write("stage", number=number, step=first, samples=self.stage.samples)
            self.journal.display.say(f"stage {number} of {count}, from step {first}")

    @property
    def fraction(self) -> float:
        """The share of the run that is done, by its steps or by this rank's clock."""
        return self.limits.fraction(self.step, time.perf_counter() - self.origin)

    @property
    def has_ended(self) -> bool:
        """Whether the run has reached its limits, and not only been stopped by a callback."""
        return self.out_of_time or self.limits.fraction(self.step, 0) >= 1

    def _vote(self, stop: bool, checkpoint: bool, overflow: bool = False) -> Vote:
        """Agree with the other ranks on whether to stop or to save, and on the time used."""
        percent = 100 * self.limits.time_fraction(time.perf_counter() - self.origin)
        done, is_slow = stop or self.fraction >= 1, time.perf_counter() - self._stepped_at > SLOW
        with self._pace.waiting():
            return vote(done, checkpoint, int(min(percent, 100)), overflow, is_slow)

    def _sample(
        self, stop: bool, due: bool, first: int
    ) -> tuple[Vote, tuple[Samples, Local] | None]:
        """Draw a step's samples, compute their local energies, and hold the step's one vote.

        Return the vote, and the samples with their local values, or None for these if the run ends
        here. All ranks wait for the slowest at this vote.

        Args:
            stop: whether the callback has asked to stop.
            due: whether this rank finds that a checkpoint is due.
            first: the step at which `run` began.
        """
        votes = []

        def agree(overflow: bool) -> bool:
            votes.append(self._vote(stop, due, overflow))
            return bool(votes[0].overflow and not self._ends(votes[0], first))

        half = self._programs.local_half(self.state, agree, self._distribution)
        return votes[0], None if self._ends(votes[0], first) else half

    def _ends(self, decision: Vote, first: int) -> bool:
        """Return whether the vote ends a `run` that began at the step `first`."""
        # A signal that came during start-up still lets one step through, so that a job whose
        # allocations are too short makes progress and is not requeued for ever.
        return bool(decision.done or (decision.signal and self.step > first))

    def run(self) -> None:
        """Make steps until a limit, the callback or a signal ends the run, and save the state.

        After a signal it raises `Interrupted`. All ranks must call this.
        """
        first, stop, due = self.step, False, False
        # No rank may compile a step unless all do.
        decision = self._vote(stop, due)
        if not decision.done:
            self.journal.discard_result()
            self._advance(decision.percent, starting=True)
            self.journal.show("optimisation")
        clock, peak = time.perf_counter(), memory.peak_resident()
        while not self._ends(decision, first):
            if self.step > first and (stop or self.fraction >= 1):
                decision = self._vote(True, due)
                break
            self._distribution = self._terms.distribution(self.step - self.timetable.began)
            half = None  # the last step's may hold a whole Jacobian
            decision, half = self._sample(stop, due, first)
            if half is None:
                break
            if decision.checkpoint:
                self.save()
            state, info = self._update(decision.percent, *half)
            if not info.applied:
                if not (self.recovery and self.recovery.can_go_back):
                    raise RunError(
                        f"Stopped at step {self.step}: {failure(info)}. The update was not "
                        f"applied, and earlier checkpoints are intact. {ADVICE}"
                    )
                self._go_back(failure(info))
                continue
            drawn = half[0], self._distribution
            measured = self.monitor.row(self.step, self.timetable.index, self.state, *drawn)
            earlier, before = self.state, clock
            self.state, self.step, clock = state, self.step + 1, time.perf_counter()
            activity.own.last_step = self.step - 1
            peak = memory.trim_if_peak_rose(peak)
            self.log_shards(half[0], self.stage)
            stop = self._record(info, clock - before, measured)
            self._keep_on_course(earlier)
            due = self.checkpointing.is_due(self.step, clock - self._saved_at)
            proposals = self.stage.sampling.proposals
            self._pace.tick(self.step - 1, clock - self.origin, half[0], proposals)
            stage = self.timetable.index
            self._advance(decision.percent)
            if decision.slow or stage != self.timetable.index:
                self.hold()
            self._stepped_at = time.perf_counter()
        self._pace.flush()
        self.out_of_time = decision.percent == 100 and self.limits.fraction(self.step, 0) < 1
        self.journal.display.close()
        if self.recovery and self.has_ended:
            self._change(self.recovery.for_measuring)
        self.save()
        if decision.signal and self.step > first:
            self.journal.interrupt(decision.signal, self.step)
        self._profile()

    def _profile(self) -> None:
        """Time the phases of a step and report them, if `compute.profile` asks for that."""
        if self.simulation.plan.compute.profile:
            times = phases.measure(self.simulation.programs, self.state)
            self.journal.log.write("phases", step=self.step, **times)
            shown = (f"{name.replace('_', ' ')} {1e3 * value:.1f}" for name, value in times.items())
            self.journal.display.say(f"milliseconds by phase: {', '.join(shown)}")

    def _update(self, percent: int, samples: Samples, local: Local) -> tuple[State, Info]:
        """Return the state after the optimiser's update, and the step's `Info` as host numbers."""
        if self.stage.follows_progress:
            progress = np.float64(self.timetable.progress(self.step, percent))
            self.state = self.state._replace(progress=self.simulation.programs.replicate(progress))
        state, info = self._programs.update(self.state, samples, local)
        return state, info.on_host()

    def log_shards(self, samples: Samples, stage: StagePlan) -> None:
        """Log which chains and parameters this rank's devices hold, on the first call only."""
        if self.journal.directory and not self.logged_shards:
            self.logged_shards = True
            layout = self.simulation.layout
            placement.log_shards(self.journal.log, layout, samples, stage.samples)
            if (method := self.simulation.resources.method) and method.sharded:
                rows = self.simulation.plan.last.sampling.samples * self.simulation.shapes.parts
                placement.log_gram_blocks(self.journal.log, layout, rows)
            placement.log_parameters(self.journal.log, layout, self.state, self.step)

    def _record(self, info: Any, seconds: float, measured: Row) -> bool:
        """Add the step's row to the history, and return whether the callback asked to stop."""
        numbers = {key: value for key, value in info._asdict().items() if key in KEYS}
        row = strict({"step": self.step - 1, **numbers, "seconds": seconds, **measured})
        row = {key: value for key, value in row.items() if value is not None or key not in OPTIONAL}
        if row["fallback_shift"] is not None:
            text = (
                f"step {row['step']}: the solve failed at the requested diag_shift; "
                f"fallback to diag_shift = {row['fallback_shift']:.3g}"
            )
            if self.history and self.history.row(-1)["fallback_shift"] is not None:
                self.journal.log.write("warning", text=text)
            else:
                self.journal.warn(text)
        self.history.append(row)
        if self.recent is not self.history:
            self.recent.append(row)
        self.journal.record(row)
        self.journal.display.step(row, min(self.fraction, 1))
        answer = self.callback(dict(row)) if self.callback else None
        return isinstance(answer, bool | np.bool_) and not answer

    def hold(self) -> None:
        """Keep the state on the host, to be saved if TERM cuts the next step short."""
        if self.journal.directory:
            saved = self._snapshot()
            self.journal.unsaved = lambda: self.journal.save(saved, self.checkpointing.keep)

    def end_at_best(self) -> None:
        """Replace the final state by the best one before it, and save that."""
        assert self.recovery
        self.journal.say(
            f"the last steps have raised the energy, so the result is the state of step "
            f"{self.recovery.best_step}"
        )
        self._change(self.recovery.at_best)
        self._change(self.recovery.for_measuring)
        self.recovery.kept, self.saved_step = {}, None
        self.save()

    def save(self) -> None:
        """Write a checkpoint unless this step has one, and compare the copies of the parameters.

        All ranks must call this.
        """
        if self.journal.directory is None or self.saved_step == self.step:
            return
        self.journal.save(self._snapshot(), self.checkpointing.keep)
        layout = self.simulation.layout
        own = placement.log_parameters(self.journal.log, layout, self.state, self.step)
        # Sharing also keeps the other ranks from running ahead of, or exiting before, the file.
        with self._pace.waiting():
            self.diverged_copies |= len({s for sums in exchange.share(own) for s in sums}) > 1
        self.saved_step, self._saved_at = self.step, time.perf_counter()
