"""Implements `init_from`, which takes weights from a run, a NetKet state, a file or a tree."""

import dataclasses
from collections.abc import Mapping
from pathlib import Path
from typing import Any, cast

import flax.serialization
import jax
import netket as nk
import numpy as np
from flax import nnx

from vmcshard import trees
from vmcshard.config.config import Config
from vmcshard.config.recipe import CUSTOM, Projection, Recipe
from vmcshard.config.stage import Stage
from vmcshard.engine.simulation import Simulation
from vmcshard.errors import InputError
from vmcshard.models.built_in import traits
from vmcshard.models.projected import LEARNED, Projected
from vmcshard.operators.signs import SignRule
from vmcshard.parallel import exchange, mesh
from vmcshard.planning import own_signs, records, wavefunction
from vmcshard.planning.problem import Problem
from vmcshard.planning.records import Record
from vmcshard.recipes import candidates, stages
from vmcshard.results.export import WaveFunction
from vmcshard.results.result import Result, final_state_of
from vmcshard.results.stored import Stored, read_once, same_amplitudes
from vmcshard.runs.journal import Journal
from vmcshard.storage.directory import RunDirectory
from vmcshard.symmetry.cells import Cells

KINDS = Result | nk.vqs.VariationalState | Mapping
"""The types that `init_from` may have, besides a path."""
# Trained weights need no pre-training, so their run has one stage unless the user gives more.
_ONE = (Stage(),)


def _fitted(arrays: trees.Arrays, simulation: Simulation, name: str, fix: str) -> trees.Arrays:
    """Return the arrays as weights of the simulation's model, or refuse them if they do not fit.

    Learned coefficients of a projection may be missing. `name` and `fix` go into the error.
    """
    own, arrays = trees.named(simulation.parameters), dict(arrays)
    own = {key: array for key, array in own.items() if key != LEARNED or key in arrays}
    if difference := trees.mismatch(arrays, own, "same_kind"):
        raise InputError(
            f"init_from: the parameters of {name} do not fit this model: {difference}. {fix}"
        )
    # Real values are a stationary point of complex parameters, so these keep their random phases.
    for key, fresh in own.items():
        if np.iscomplexobj(fresh) and not np.iscomplexobj(arrays[key]):
            arrays[key] = arrays[key] + 1j * fresh.imag
    return arrays


def _carried_sign(model: Record, kept: Recipe, problem: Problem) -> tuple | None:
    """Return the `Recipe.sign` to take over from a run whose model has the record `model`.

    If that run had a classical order and the Hamiltonian is now another, the order is found anew.
    """
    if model.get("classical_order") and kept.sign and not kept.sign[0].order:
        return candidates.classical(problem).sign, None
    return kept.sign


def _whole(last: Projection, model: Any, problem: Problem) -> Projection:
    """Return a stored projection, with the terms that the symmetries of its `model` had spared."""
    if not last.projector or last.projector.learned:
        return last
    own = wavefunction.invariance(wavefunction.fitted(model, problem, None), problem)
    return last._replace(projector=last.projector.expanded(*own))


def _has_lost_symmetry(model: Any, before: Any, simulation: Simulation) -> bool:
    """Return whether a projection now restores symmetries that the model `before` had by itself."""
    if not (model.larger_models() and simulation.ansatz.terms > 1):
        return False
    both: Any = model, wavefunction.fitted(before, simulation.problem, None)
    now, then = (len(each.invariance(simulation.problem.space)[0]) for each in both)
    return now < then


class _Run:
    """The weights in another run's checkpoint."""

    def __init__(self, stored: Stored) -> None:
        self.stored, self.saved, self.name = stored, stored.required_checkpoint(), stored.name

    def _smaller_lattice(self, problem: Problem) -> Cells | None:
        """Return the stored run's lattice if it is smaller than the problem's and fits into it.

        A lattice whose extent is not stored is taken to have the same shape.
        """
        large, stored = Cells.of(problem.graph), self.stored.settings["hamiltonian"]
        if large is None or stored["sites"] >= large.sites:
            return None
        if large.tilt or self.stored.settings["tilted"]:
            return None
        scale = (stored["sites"] / large.sites) ** (1 / len(large.extent))
        extent = self.stored.settings["extent"] or [round(n * scale) for n in large.extent]
        small = dataclasses.replace(large, extent=tuple(extent))
        fits = len(extent) == len(large.extent) and all(np.less_equal(extent, large.extent))
        return small if fits and small.sites == stored["sites"] else None

    def recipe(self, config: Config, problem: Problem) -> Recipe:
        """Return the run's sign rule and variables, and its model and symmetry where they serve.

        The last two are left out if the user names a model, or if the run's model is positive and
        the new Hamiltonian needs signs. A wider model of the same kind keeps the symmetry.
        """
        before, kept = self.stored.settings, self.stored.recipe(config, problem)
        kept = dataclasses.replace(kept, sign=_carried_sign(before["model"], kept, problem))
        weights = Recipe(stages=_ONE, variables=kept.variables, fixed=kept.fixed, sign=kept.sign)
        problem, last = problem.with_sign(*kept.sign) if kept.sign else problem, kept.symmetry
        if SignRule.from_record(before["model"]).axis != problem.sign.axis:
            raise InputError(
                f"init_from: {self.name} has its spins quantised along another axis than this run "
                "can have, so its weights are of no use. Give both runs the same sign, such as "
                '"none".'
            )
        positive = "float" in before["model"].get("dtype", "") or before["model"].get("positive")
        same = before["hamiltonian"]["fingerprint"] == problem.fingerprint
        if (
            same
            and type(config.model) is type(kept.model)
            and traits(config.model).is_wider_than(traits(kept.model))
        ):
            return dataclasses.replace(weights, symmetry=_whole(last, kept.model, problem))
        if config.model is not None or (positive and not same and not problem.is_stoquastic):
            return weights
        # Other couplings may have their ground state in another sector, so that is searched anew.
        projector = last.projector if same or CUSTOM in str(last.asked) else None
        # An even model is held in one sector of the spin flip, which must then be known.
        sector_known = problem.is_stoquastic or problem.is_small
        model, unsafe = kept.model, not same and (problem.breaks_spin_flip or not sector_known)
        if unsafe and traits(model).is_flip_even(problem.space):
            model = traits(model).without_flip_symmetry()
        symmetry = Projection(last.asked, projector, last.real)
        return dataclasses.replace(weights, model=model, symmetry=symmetry)

    def weights(self, simulation: Simulation, journal: Journal) -> trees.Arrays:
        """Return the run's weights, carried over to this model and to any larger lattice."""
        arrays, before = self.saved.parameters, self.stored.settings["model"]
        own, model = trees.named(simulation.parameters), cast(Any, simulation.plan.model)
        other, small = records.build_model(before), self._smaller_lattice(simulation.problem)
        nudges = False
        if other and type(other) is type(model) and hasattr(model, "graph"):
            other = other.clone(graph=small or model.graph)
            if small or model.is_wider_than(other) or model.larger_models():
                arrays = model.transfer_weights(other, arrays, own)
            nudges = not small and _has_lost_symmetry(model, other, simulation)
        arrays = traits(other).completed(arrays, own)
        fix = (
            "Use the same model and number of sites as that run, or more hidden units, CNN "
            "features or a larger cell. A larger lattice needs an invariant RBM, CNN or ViT, or a "
            "pair product with a cell."
        )
        parameters = _fitted(arrays, simulation, self.name, fix)
        parameters = (
            stages.nudged(parameters, simulation.plan.config.seed) if nudges else parameters
        )
        journal.say(f"starting from the parameters of {self.name} at step {self.saved.step}")
        if SignRule.from_record(before) != simulation.problem.sign and not small:
            journal.say(
                f"{self.name} has another sign rule, so the starting state has other signs than "
                "it had"
            )
        return parameters


def _arrays(tree: Any, name: str) -> trees.Arrays:
    """Return a tree's leaves as named host arrays, and refuse any that are not numbers."""
    tree = nnx.to_pure_dict(tree) if isinstance(tree, nnx.State) else tree
    gathered = jax.tree.map(
        lambda a: mesh.to_host(a) if isinstance(a, jax.Array) and not a.is_fully_addressable else a,
        tree,
    )
    arrays = trees.named(gathered)
    for key, array in arrays.items():
        if array.dtype.kind not in "biufc":
            raise InputError(f"{key} of {name} is no array of numbers. Give a model's weights.")
    return arrays


class _Weights:
    """A tree of parameters, or of all variables, for the model that the user names."""

    _FIX = "Pass the model that they were made for."

    def __init__(self, tree: Mapping, name: str) -> None:
        tree = tree.get("variables", tree)  # a file may hold a whole state
        tree = tree if "params" in tree else {"params": tree}
        self.name, self.arrays = name, _arrays(tree["params"], name)
        self.fixed = _arrays({key: tree[key] for key in tree if key != "params"}, name)
        if not all(np.isfinite(array).all() for array in self.arrays.values()):
            raise InputError(f"{name} holds NaN or infinite parameters. Start from earlier ones.")

    def recipe(self, config: Config, problem: Problem) -> Recipe:
        # Weights that come without a model can only be those of an earlier default model.
        return Recipe(stages=_ONE) if config.model is None else self._supplied(problem)

    def _supplied(self, problem: Problem) -> Recipe:
        """Return the choices for supplied weights: their fixed variables, and no sign rule."""
        sign = (SignRule(), own_signs.SUPPLIED) if problem.sign.sites else None
        return Recipe(stages=_ONE, fixed=self.fixed, sign=sign)

    def weights(self, simulation: Simulation, journal: Journal) -> trees.Arrays:
        parameters = _fitted(self.arrays, simulation, self.name, self._FIX)
        journal.say(f"starting from {self.name}")
        if missing := sorted(trees.named(simulation.ansatz.fixed).keys() - self.fixed.keys()):
            journal.warn(
                f"The model's variable {missing[0]} is not in {self.name}, so it has the value "
                "that the model gives it. If that is random, pass all variables as init_from."
            )
        return parameters


class _File(_Weights):
    """The weights in a .mpack file, as NetKet's `JsonLog` or `flax.serialization` writes it."""

    def __init__(self, path: Path) -> None:
        def read() -> bytes:
            try:
                return path.read_bytes()
            except OSError as error:
                raise InputError(f"Cannot read {path}: {error.strerror}. Check the path.") from None

        data = read_once(read)
        try:
            tree = dict(flax.serialization.msgpack_restore(data))
        except (ValueError, TypeError):
            raise InputError(
                f"{path} is neither a run directory nor a whole .mpack file. Name one that "
                "NetKet's JsonLog or flax.serialization wrote."
            ) from None
        super().__init__(tree, str(path))

    def recipe(self, config: Config, problem: Problem) -> Recipe:
        if config.model is None:
            raise InputError(f"init_from: {self.name} holds weights but no model. {self._FIX}")
        return self._supplied(problem)


class _NetKetState(_Weights):
    """The model and the weights of a NetKet variational state."""

    _FIX = "Leave the model out to use the state's own."

    def __init__(self, state: Any) -> None:
        if not isinstance(state, nk.vqs.MCState | nk.vqs.FullSumState):
            raise InputError(f"A {type(state).__name__} is no pure state. Pass an MCState.")
        super().__init__(state.variables, "the NetKet state")
        self.state = state

    def recipe(self, config: Config, problem: Problem) -> Recipe:
        own, other = problem.space.hilbert, self.state.hilbert
        if (own.size, set(own.local_states)) != (other.size, set(other.local_states)):
            raise InputError(
                f"init_from: the NetKet state lives in {other}, and the Hamiltonian acts on {own}. "
                "Build both on the same spins."
            )
        network = {"model": self.state.model, "variables": self.state.variables}
        return dataclasses.replace(self._supplied(problem), **network)

    def weights(self, simulation: Simulation, journal: Journal) -> trees.Arrays:
        """Return the state's weights, after checking that they give the same amplitudes here."""
        parameters, space = super().weights(simulation, journal), simulation.problem.space
        ansatz, exact = simulation.ansatz, trees.restore(self.arrays, simulation.parameters)
        if isinstance(ansatz, Projected):
            exact, ansatz = ansatz.own(exact), ansatz.inner
        probes = space.probes(8 * jax.device_count())
        theirs = mesh.to_host(self.state.log_value(space.to_values(probes)))
        with mesh.on_this_process():
            ours = np.asarray(jax.jit(ansatz.log_psi)(exact, probes))
        if not same_amplitudes(theirs, ours, simulation.coordinates.dtype):
            raise InputError(
                "init_from: with the NetKet state's parameters, this model gives other amplitudes "
                f"than the state does. {self._FIX}"
            )
        return parameters


WeightSource = _Run | _Weights
"""A source of starting weights.

Its `recipe` has the choices that a plan must keep for its model to take them, and `weights` returns
them as named arrays that fit the simulation's model.
"""


def weight_source(given: Any, journal: Journal) -> WeightSource:
    """Return the source of weights for `given`, which is a path or one of `KINDS`."""
    try:
        if isinstance(given, Result):
            return _Run(final_state_of(given).as_stored())
        if isinstance(given, Mapping):
            return _Weights(given, "the weights given")
        if not isinstance(given, Path):
            return _exported(given) or _NetKetState(given)
        if exchange.on_first_rank(lambda: given.is_file() or given.suffix == ".mpack"):
            return _File(given)
        return _Run(Stored.read(RunDirectory(given), journal.warn))
    except InputError as error:
        raise InputError(f"init_from: {error}") from None


def _exported(state: Any) -> WeightSource | None:
    """Return the run behind a state that `to_netket` wrapped, or None for any other state.

    The run keeps its sign rule and all other choices, but has the state's present weights.
    """
    function = getattr(getattr(state, "model", None), "apply", None)
    if not isinstance(function, WaveFunction):
        return None
    run = function.run()
    arrays = _arrays(state.parameters, "the NetKet state")
    saved = dataclasses.replace(run.required_checkpoint(), parameters=arrays)
    return _Run(dataclasses.replace(run, checkpoint=saved))
