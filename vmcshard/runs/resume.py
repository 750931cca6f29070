"""From a checkpoint to a state on whatever devices there are now, and back."""

import dataclasses
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import jax
import numpy as np

from vmcshard.errors import InputError
from vmcshard.parallel import exchange
from vmcshard.parallel.mesh import to_host
from vmcshard.planning import defaults, records, report, wavefunction
from vmcshard.planning.setup import Setup
from vmcshard.runs import checkpoint, history
from vmcshard.runs.checkpoint import Checkpoint
from vmcshard.runs.directory import RunDirectory
from vmcshard.runs.history import Row
from vmcshard.symmetry import search
from vmcshard.vmc import State

Say = Callable[[str], None]
_ELSEWHERE = "Use another output directory; init_from can start it from this run's parameters."


@dataclass
class Stored:
    """What a run directory holds. Rank 0 reads it, and every rank gets the same."""

    directory: RunDirectory
    settings: dict[str, Any]
    checkpoint: Checkpoint | None
    history: list[Row] = field(default_factory=list)

    @classmethod
    def read(cls, directory: RunDirectory, say: Say) -> "Stored":
        found = [b""]

        def read() -> tuple:
            settings = directory.read_settings()
            found[0] = checkpoint.newest(directory, say)
            return settings, history.read(directory.history)

        settings, rows = exchange.on_first_rank(read)
        data = exchange.broadcast(found[0])
        saved = Checkpoint.decode(data) if data else None
        return cls(
            directory, settings, saved, [r for r in rows if saved and r["step"] < saved.step]
        )

    def required_checkpoint(self) -> Checkpoint:
        if self.checkpoint is None:
            raise InputError(
                f"{self.directory.path} holds no checkpoint yet. Wait for the run to write one."
            )
        return self.checkpoint

    def check_problem(self, setup: Setup, fix: str = _ELSEWHERE) -> None:
        """Refuses to mix two runs in one directory."""
        path, old, new = self.directory.path, self.settings, report.settings(setup)
        if old["hamiltonian"]["fingerprint"] != new["hamiltonian"]["fingerprint"]:
            raise InputError(f"{path} holds a run of another Hamiltonian or sector. {fix}")
        if old["seed"] != new["seed"]:
            raise InputError(
                f"{path} holds a run with seed {old['seed']}, not {new['seed']}. Go on with that "
                "seed, or use another output directory."
            )
        if difference := self._model_difference(setup, new):
            raise InputError(f"{path} holds a run of another model: {difference}. {fix}")

    def _model_difference(self, setup: Setup, settings: dict[str, Any]) -> str | None:
        old, new = self.settings["model"], settings["model"]
        if old["sign_sites"] != new["sign_sites"]:
            return "its sign rule differs"
        if self.settings["symmetry"]["fingerprint"] != settings["symmetry"]["fingerprint"]:
            return "its symmetry sector differs"
        if self.checkpoint is None:
            changed = (
                f"{k} was {old.get(k)} and is now {new[k]}" for k in new if old.get(k) != new[k]
            )
            return next(changed, None)
        if difference := checkpoint.mismatch(self.checkpoint.parameters, setup.parameters):
            return difference
        parameters = checkpoint.restore(self.checkpoint.parameters, setup.parameters)
        probes = self.checkpoint.probes
        now = setup.log_psi(parameters, setup.problem.space.to_levels(probes["spins"]))
        tolerance = 1e-6 if np.finfo(setup.coordinates.dtype).bits == 64 else 1e-2
        # Compared as amplitudes, since the phase has branches; and only where ψ is not zero.
        size = np.nan_to_num(probes["log_psi"].real, nan=-np.inf, neginf=-np.inf)
        large = size > size.max() - 15
        change = np.abs(np.exp(np.clip((now - probes["log_psi"])[large] + 0j, None, 50)) - 1)
        if not (change < tolerance * (1 + np.abs(size[large]))).all():
            return "the same parameters give other amplitudes"
        return None


def snapshot(setup: Setup, state: State, facts: dict[str, Any]) -> Checkpoint:
    """All ranks must call this, since it gathers the chains."""
    parameters, optimizer = jax.tree.map(to_host, (state.parameters, state.optimizer))
    spins = setup.engine.layout.collect(state.spins)
    probes = spins[np.arange(8) % len(spins)]
    return Checkpoint(
        step=int(to_host(state.step)),
        parameters=checkpoint.named(parameters),
        optimizer=checkpoint.named(optimizer),
        spins=spins,
        probes={
            "spins": probes,
            "log_psi": setup.log_psi(parameters, setup.problem.space.to_levels(probes)),
        },
        facts={
            "seed": setup.request.seed,
            "hamiltonian": setup.problem.fingerprint,
            "optimizer": records.describe_optimizer(setup.optimizer)["kind"],
            **facts,
        },
    )


def resumed_state(setup: Setup, saved: Checkpoint, say: Say) -> State:
    engine = setup.engine
    parameters = checkpoint.restore(saved.parameters, setup.parameters)
    optimizer = setup.optimizer_state(parameters)
    same_kind = saved.facts["optimizer"] == records.describe_optimizer(setup.optimizer)["kind"]
    if same_kind and not checkpoint.mismatch(saved.optimizer, optimizer):
        optimizer = checkpoint.restore(saved.optimizer, optimizer)
    else:
        say("the optimizer has changed, so its state starts afresh")
    old, new = len(saved.spins), engine.layout.chains
    if new > old:
        say(f"the {old} saved chains are kept, and {new - old} new ones are warmed up")
    elif new < old:
        say(f"the first {new} of the {old} saved chains are kept")
    return setup.state(saved.step, parameters, optimizer, saved.spins)


def with_parameters_of(setup: Setup, source: Stored, say: Say) -> Any:
    """The parameters of another run, for `init_from`."""
    saved, path = source.required_checkpoint(), source.directory.path
    arrays, own = dict(saved.parameters), checkpoint.named(setup.parameters)
    if source.settings["model"].get("bias") is False:
        arrays = {name: np.zeros_like(own[name]) for name in own if name.endswith("bias")} | arrays
    if difference := checkpoint.mismatch(arrays, setup.parameters, "same_kind"):
        raise InputError(
            f"init_from: the parameters of {path} do not fit this model: {difference}. "
            "Use the same model and number of sites as that run."
        )
    say(f"starting from the parameters of {path} at step {saved.step}")
    if source.settings["model"]["sign_sites"] != list(setup.problem.sign.sites):
        say(f"{path} has another sign rule, so the starting state has other signs than it had")
    # Real values are a stationary point of complex parameters, so these keep their random phases.
    for name, fresh in own.items():
        if np.iscomplexobj(fresh) and not np.iscomplexobj(arrays[name]):
            arrays[name] = arrays[name] + 1j * fresh.imag
    return checkpoint.restore(arrays, setup.parameters)


def request_like(request: Any, source: Stored) -> Any:
    """If no model was asked for, takes that of the `init_from` run, unless it lacks the signs."""
    request = dataclasses.replace(request, opening_steps=0)
    before = source.settings
    positive = "float" in before["model"].get("dtype", "")
    same = before["hamiltonian"]["fingerprint"] == request.problem.fingerprint
    if request.model is not None or (positive and not same and not request.problem.is_stoquastic):
        return request
    symmetry = before["symmetry"]["asked"] if request.symmetry is None else request.symmetry
    kept = request.keeping(before)
    # Other couplings may have their ground state in another sector, so that is searched anew.
    projector = kept.projector if same or records.CUSTOM in str(symmetry) else None
    model, problem = kept.model, request.problem
    # Without biases an RBM is held in one sector of the spin flip, which must then be known.
    sector_known = problem.is_stoquastic or search.is_small(problem.rotated, problem.space)
    unsafe = not same and (problem.breaks_spin_flip or not sector_known)
    if unsafe and wavefunction.is_flip_even(model, problem):
        model = model.clone(bias=True)
    return dataclasses.replace(
        request,
        model=model,
        symmetry=symmetry,
        projector=projector,
        real=bool(kept.projector and kept.projector.real),
        sampler=defaults.fill(request.sampler, {"power": kept.sampler.power}),
    )
