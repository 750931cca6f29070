"""The physical problem: a checked Hamiltonian with its sign rule."""

import functools
import itertools
from dataclasses import dataclass, replace
from typing import Any

import netket as nk
import numpy as np

from vmcshard.config.registry import SIGN_RULES
from vmcshard.config.types import Graph, NetKetOperator
from vmcshard.errors import InputError
from vmcshard.operators import axis, connectivity, phases, properties, signs
from vmcshard.operators.algebra import Operator
from vmcshard.operators.convert import convert, space_of
from vmcshard.operators.space import Space
from vmcshard.operators.tables import Tables
from vmcshard.parallel import exchange
from vmcshard.planning.lower_state import LowerState
from vmcshard.quantities import choice
from vmcshard.recipes.numbers import LONGEST_PERIOD, MOST_SYMMETRIC_SITES
from vmcshard.symmetry import elements, rotations, search
from vmcshard.symmetry.cells import Cells


@dataclass(frozen=True)
class Problem:
    """A checked Hamiltonian with its space, lattice and sign rule, and any lower states."""

    space: Space
    hamiltonian: Operator
    """The Hamiltonian as the user wrote it, without the sign rule."""
    graph: Graph
    sign: signs.SignRule
    sign_is_open: bool = False
    """Whether the rule is that of "auto", and the model may yet turn out to need none."""
    own_signs: str | None = None
    """The reason why the model gets no sign rule although the Hamiltonian has one, in words."""
    lower_states: tuple[LowerState, ...] = ()
    """The states that ψ is to be orthogonal to."""
    sz_is_open: bool = False
    """Whether the space's total Sz is only a first guess, and trials are to find the lowest."""
    needs_z: bool = False
    """Whether the run reads configurations as spins along z, which rules out any other axis."""

    @classmethod
    def of(cls, hamiltonian: NetKetOperator, graph: Graph, sign: str) -> "Problem":
        """Return the problem of a NetKet operator, with the sign rule that `sign` names."""
        return cls.checked(space_of(hamiltonian), convert(hamiltonian), graph, sign)

    @classmethod
    def checked(cls, space: Space, operator: Operator, graph: Graph, sign: str) -> "Problem":
        """Check the Hamiltonian and the graph, and return the problem with the named rule."""
        properties.check_hamiltonian(operator, space)
        if graph is not None:
            if not isinstance(graph, nk.graph.AbstractGraph):
                raise InputError(f"graph must be a NetKet graph, not {type(graph).__name__}.")
            if graph.n_nodes != space.sites:
                raise InputError(
                    f"The graph has {graph.n_nodes} sites and the Hamiltonian {space.sites}. "
                    "Pass the graph that the Hamiltonian was built on."
                )
        sign = choice("sign", sign, SIGN_RULES)
        if sign != "axial":
            rule = signs.sign_rule(sign, operator, space.sites, graph)
        elif not (rule := signs.SignRule(axis=rotations.axis_of(operator, space))).axis:
            raise InputError(
                'sign = "axial" needs a free total Sz, and a symmetry that turns the spins with '
                'the lattice about another axis than z. None was found. Use sign = "auto".'
            )
        return cls(space, operator, graph, rule, sign == "auto")

    def with_sign(self, sign: signs.SignRule, own_signs: str | None = None) -> "Problem":
        """Return the problem with this sign rule, unless its rule is settled already.

        A rule is settled if the user named it, or after an earlier call of this method.
        """
        if not self.sign_is_open:
            return self
        return replace(self, sign=sign, sign_is_open=False, own_signs=own_signs)

    def without_sign(self, reason: str) -> "Problem":
        """Return the problem with no sign rule for this `reason`, unless its rule is settled."""
        return self.with_sign(signs.SignRule(), reason)

    @functools.cached_property
    def rotated(self) -> Operator:
        """The Hamiltonian under the sign rule, which is the one that the model sees."""
        return self.sign.rotate(self.hamiltonian)

    @functools.cached_property
    def unsigned(self) -> Operator:
        """The Hamiltonian on the model's configurations, without the signs of the rule."""
        return axis.along(self.sign.axis, self.hamiltonian)

    @property
    def may_leave_z(self) -> bool:
        """Whether the model's spins could be quantised along another axis."""
        return not self.needs_z and rotations.are_possible(self.hamiltonian, self.space)

    def require_z(self, what: str) -> None:
        """Refuse something that needs configurations of the spins along z, if ψ has others."""
        if self.sign.axis:
            raise InputError(
                f"{what} needs the spins along z, and this state has them along "
                f"{axis.in_words(self.sign.axis)}, the axis of a symmetry. Measure an operator, "
                'which may be any, or run again with sign = "none".'
            )

    @functools.cached_property
    def varying(self) -> Operator:
        """The Hamiltonian as written, without the terms that are constant in this space."""
        written = self.hamiltonian
        if self.space.total is not None:
            return properties.without_uniform_field(written, self.space.sites)
        return Operator(written.local_size, {s: c for s, c in written.terms.items() if s})

    @property
    def energy_scale(self) -> float:
        """The sum of the off-diagonal coefficients, against which an error of the energy counts.

        Unlike the energy itself, it is the same with a constant or a large diagonal term.
        """
        return self.hamiltonian.off_diagonal or self.varying.norm or 1.0

    @functools.cached_property
    def is_stoquastic(self) -> bool:
        """Whether no off-diagonal matrix element is positive or complex under the sign rule."""
        return signs.is_stoquastic(self.rotated)

    @functools.cached_property
    def is_sign_free(self) -> bool:
        """Whether some sign rule, be it the model's or not, leaves no sign problem."""
        rule = signs.sign_rule("auto", self.unsigned, self.space.sites)
        is_cured = self.is_stoquastic or signs.is_stoquastic(rule.rotate(self.unsigned))
        return is_cured and signs.has_known_signs(self.unsigned)

    @functools.cached_property
    def sectors(self) -> connectivity.Sectors:
        """The parts of the space between which the Hamiltonian may have no matrix element."""
        return connectivity.sectors(self.unsigned, self.space)

    @property
    def is_positive(self) -> bool:
        """Whether the state that is sought is positive under the sign rule."""
        return self.is_stoquastic and not self.lower_states

    @property
    def is_small(self) -> bool:
        """Whether the space, and that of every lower state, takes Lanczos only seconds."""
        spaces = self.space, *(other.ansatz.space for other in self.lower_states)
        return all(search.is_small(self.rotated, space) for space in spaces)

    @functools.cached_property
    def competing_phases(self) -> np.ndarray:
        """The visible biases of each phase that competes for a large positive ground state.

        Usually there are none. All ranks must ask for them together.
        """
        space, cells = self.space, Cells.of(self.graph)
        is_large = space.sites <= MOST_SYMMETRIC_SITES and not self.is_small
        if not (self.is_positive and is_large and self.rotated.off_diagonal) or space.constraint:
            return np.zeros(0)
        periods = range(2, LONGEST_PERIOD + 1)
        about = self.rotated, space, list(map(cells.places, periods)) if cells else []
        return exchange.from_first_rank(lambda: {"biases": phases.competing(*about)})["biases"]

    @functools.cached_property
    def fingerprint(self) -> str:
        """A checksum of the Hamiltonian and its space, by which a stored run is recognised."""
        return properties.fingerprint(self.hamiltonian, self.space)

    @functools.cached_property
    def has_free_total_sz(self) -> bool:
        """Whether the Hamiltonian moves spins and conserves a total Sz that is not fixed."""
        if self.space.total is not None or not any(self.hamiltonian.by_change):
            return False
        return not properties.commutator_strings(self.hamiltonian, "Z")

    @functools.cached_property
    def looks_rotated(self) -> bool:
        """Whether this is an antiferromagnet on which a Marshall rotation was made already."""
        if properties.commutator_strings(self.hamiltonian, "Z"):
            return False
        return self.hamiltonian.local_size == 2 and signs.looks_marshall_rotated(self.hamiltonian)

    @functools.cached_property
    def isotropic_frame(self) -> tuple[signs.SignRule, Operator] | None:
        """A sign rule that makes the Hamiltonian isotropic, and the Hamiltonian under it.

        The rule undoes a Marshall rotation, if the Hamiltonian seems to have had one. The result is
        None if the total spin is not conserved even then.
        """
        frame = signs.undoing_marshall(self.hamiltonian) if self.looks_rotated else signs.SignRule()
        physical = frame.rotate(self.varying)
        is_whole = not self.space.constraint and any(physical.by_change)
        return (frame, physical) if is_whole and properties.is_isotropic(physical) else None

    @functools.cached_property
    def bond_graph(self) -> Any:
        """The user's graph, or without one a graph that joins the sites of each term."""
        if self.graph is not None:
            return self.graph
        pairs = (itertools.pairwise(site for site, _ in s) for s in self.hamiltonian.terms)
        return nk.graph.Graph(sorted(set(itertools.chain(*pairs))), n_nodes=self.space.sites)

    @property
    def translations(self) -> np.ndarray:
        """The lattice's translations as site permutations, or only the identity without one."""
        cells = Cells.of(self.graph)
        return cells.translations if cells else np.arange(self.space.sites)[None]

    def has_translations(self, cells: Cells) -> bool:
        """Return whether the Hamiltonian under the sign rule has the translations of `cells`."""
        steps = elements.of(cells.steps)
        return all(elements.is_symmetry(step, self.rotated, self.space) for step in steps)

    @functools.cached_property
    def breaks_spin_flip(self) -> bool:
        """Whether a flip of all spins stays within the space and changes the Hamiltonian."""
        flip = elements.spin_flip(self.space.sites)
        return not self.space.total_sz and not elements.is_symmetry(flip, self.rotated, self.space)

    def observable(self, operator: NetKetOperator | Operator) -> Operator:
        """Return a NetKet operator as an `Operator`, and refuse one that acts on other spins."""
        if isinstance(operator, Operator):
            return operator
        other = space_of(operator)
        if (other.sites, other.local_size) != (self.space.sites, self.space.local_size):
            raise InputError(
                f"The observable acts on {operator.hilbert}, but the state lives in "
                f"{self.space.hilbert}. Build it on the Hamiltonian's Hilbert space."
            )
        return convert(operator)

    def tables(self, operator: Operator) -> Tables:
        """Return the term tables of an operator under the sign rule."""
        return Tables.of(self.sign.rotate(operator), self.space)
