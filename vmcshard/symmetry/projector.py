"""A projector as the terms of φ_P(σ) = Σ_k c_k (−1)^(m_k · levels) φ(σ[p_k]).

φ is the model, under the sign rule. The masks m_k are what is left of that rule where it lacks
the symmetry; for Marshall's rule in a sector of total Sz they vanish. With the `angles` of a
classical order, φ also has the phase exp(i angles · levels), with levels counted from their middle.
A term of a conserved product of σˣ or σʸ also flips some spins of σ, before it permutes them.
A term that turns the spins about z, as in rotations.py, adds its turn to all the angles.
"""

import dataclasses
import hashlib
from dataclasses import dataclass
from typing import Any

import numpy as np

from vmcshard.operators.paulis import Product
from vmcshard.operators.signs import SignRule
from vmcshard.operators.space import Space
from vmcshard.symmetry import elements as group_elements

STEP = np.pi / 6
"""The unit of a term's turn. A lattice allows only multiples of it."""
_BY_TERM = ("elements", "coefficients", "masks", "toggles", "turns")


@dataclass(frozen=True, eq=False)
class Projector:
    """A projection of the model φ onto a symmetry sector, with the terms of the sum above."""

    elements: np.ndarray
    """The permutation p_k and the spin flip of each term, shape (terms, sites + 2)."""
    coefficients: np.ndarray
    masks: np.ndarray
    """The masks m_k, which are 1 on the sites whose levels give a sign, shape (terms, sites)."""
    description: str
    """The words that name the sector to the user."""
    learned: bool = False
    """Whether each coefficient is multiplied by a parameter, so that no sector is imposed."""
    real: bool = False
    """Whether only the real part of the sum is kept, which is the projection for time reversal."""
    angles: np.ndarray | None = None
    """The angle of each spin in a classical order whose phases φ is given, if there is one."""
    toggles: np.ndarray | None = None
    """The single spins 1/2 that each term flips, shape (terms, sites), if any term does."""
    turns: np.ndarray | None = None
    """The angle by which each term turns all spins about z, in units of `STEP`, if any does."""

    @classmethod
    def plain(
        cls, elements: np.ndarray, coefficients: Any, description: str, turns: Any = None
    ) -> "Projector":
        """Return the projector whose elements act on the model φ itself. It has no masks."""
        values = np.round(np.asarray(coefficients, complex), 15) + 0
        if (np.abs(values.imag) < 1e-12).all():
            values = values.real
        masks, turns = np.zeros_like(elements[:, 2:], np.int8), _unless_zero(turns)
        return cls(elements, values, masks, description, turns=turns)

    @classmethod
    def identity(cls, sites: int) -> "Projector":
        return cls.plain(group_elements.of(np.arange(sites)[None]), [1], "no projection")

    @classmethod
    def as_written(
        cls, elements: np.ndarray, characters: Any, description: str, sign: SignRule, space: Space
    ) -> "Projector":
        """Return the projector whose elements act on ψ = s φ, where s is the sign rule.

        The sector is thus one of the Hamiltonian as written. Each term gains the sign s(σ) s(σ[p]),
        which goes into its mask and its coefficient.
        """
        signed = np.array(sign.sites, int)
        masks = np.zeros_like(elements[:, 2:], np.int8)
        np.put_along_axis(masks, elements[:, signed], 1, axis=1)
        masks[:, signed] ^= 1
        parity = group_elements.flips(elements) * len(signed) * (space.local_size - 1)
        if space.total is not None:
            whole = masks.all(axis=1)
            parity, masks[whole] = parity + whole * space.total, 0
        plain = cls.plain(elements, characters * (-1.0) ** parity, description)
        return dataclasses.replace(plain, masks=masks)

    def __len__(self) -> int:
        return len(self.elements)

    def _only(self, kept: np.ndarray, **changes: Any) -> "Projector":
        """Return the projector with these of its terms."""
        arrays = {name: getattr(self, name) for name in _BY_TERM}
        chosen: dict[str, Any] = {
            name: array[kept] for name, array in arrays.items() if array is not None
        }
        chosen["turns"] = _unless_zero(chosen.get("turns"))
        return dataclasses.replace(self, **chosen | changes)

    def in_sector(self, characters: np.ndarray, description: str) -> "Projector":
        """Return the projector with these coefficients, and without the terms whose one is 0."""
        kept = self._only(characters != 0)
        return self.plain(kept.elements, characters[characters != 0], description, kept.turns)

    @property
    def flipped(self) -> np.ndarray:
        """Return whether each term flips the spin on each site of σ, shape (terms, sites)."""
        toggles = np.zeros(self.masks.shape, bool) if self.toggles is None else self.toggles > 0
        return toggles ^ group_elements.flips(self.elements)[:, None]

    def act(self, levels: Any, count: int) -> Any:
        """Return the image of levels (n, sites) under each term, shape (n, terms, sites).

        `count` is the number of levels of a spin.
        """
        moved = group_elements.act(self.elements, levels, count)
        if self.toggles is None:
            return moved
        return moved ^ np.take_along_axis(self.toggles, self.elements[:, :-2], axis=1)

    @property
    def phases(self) -> np.ndarray | None:
        """Return the angle that each term gains for each level of its image, if any gains one.

        It comes from the classical order and the turns, and has the shape (terms, sites).
        """
        if self.angles is None and self.turns is None:
            return None
        angles = np.zeros(self.masks.shape) + (0 if self.angles is None else self.angles)
        return angles + (0 if self.turns is None else STEP * self.turns[:, None])

    @property
    def is_complex(self) -> bool:
        """Return whether the terms get complex factors, from their coefficients or their phases."""
        return np.iscomplexobj(self.coefficients) or self.phases is not None

    @property
    def factors(self) -> np.ndarray:
        """Return the factor that each term gains when a site's level rises by one.

        It comes from the masks and the phases, and has the shape (terms, sites).
        """
        signs = 1 - 2 * self.masks.astype(np.int8)
        if (phases := self.phases) is None:
            return signs
        return signs * np.exp(1j * _by_site(phases, self.elements, self.flipped))

    def weights(self, space: Space) -> np.ndarray:
        """Return the number that multiplies each term where all levels are 0."""
        if (phases := self.phases) is None:
            return self.coefficients
        sums = _by_site(phases, self.elements, self.flipped).sum(axis=1)
        return self.coefficients * np.exp(-1j * space.spin * sums)

    @property
    def is_positive(self) -> bool:
        """Return whether all terms have positive factors, and no real part is taken of the sum."""
        if self.real or self.is_complex:
            return False
        return bool((self.coefficients > 0).all()) and not self.masks.any()

    @property
    def is_identity(self) -> bool:
        return len(self) == 1 and self.is_positive

    def real_part(self) -> "Projector":
        """Return the projector that keeps only the real part of this one's sum."""
        words = ", ".join(filter(None, [self.description, "real part"]))
        return dataclasses.replace(self, real=True, description=words)

    def with_products(self, values: dict[Product, int]) -> "Projector":
        """Return the projector times 1 + value · P, for each conserved product P."""
        elements, coefficients, masks = self.elements, self.coefficients, self.masks
        toggles = np.zeros_like(masks)
        for product, value in values.items():
            x, z = product.arrays(masks.shape[1])
            factors = value * product.phase * (1 - 2 * (masks @ x % 2))
            coefficients = np.concatenate([coefficients, factors * coefficients])
            elements = np.vstack([elements, elements])
            masks, toggles = np.vstack([masks, masks ^ z]), np.vstack([toggles, toggles ^ x])
        words = f"{len(values)} conserved product{'s' * (len(values) > 1)} of Pauli matrices fixed"
        if list(values) == [parity := Product(0, 2 ** masks.shape[1] - 1)]:
            words = f"Πσᶻ = {values[parity]:+d}"
        found = self.plain(elements, coefficients, f"{self.description}, with {words}")
        return dataclasses.replace(found, masks=masks, toggles=_unless_zero(toggles))

    @property
    def unpermuted(self) -> "Projector | None":
        """Return the projector of the conserved products alone, or None if there are none.

        It has the terms that neither permute the sites nor flip all spins.
        """
        kept = (self.elements == np.arange(self.elements.shape[1])).all(axis=1)
        values = self.coefficients[kept]
        changes = {"description": "conserved products", "real": False, "learned": False}
        values = values if values.imag.any() else values.real
        return self._only(kept, coefficients=values, **changes) if kept.sum() > 1 else None

    def cosets(self, invariance: np.ndarray, signs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Group the terms that are multiples of each other because of the model's symmetries.

        The elements `invariance` change the model only by the phases `signs`. Return two arrays
        with an entry for each term: the index of the first term of its coset, and the factor by
        which it differs from that term, coefficients aside.
        """
        firsts: dict[tuple, tuple[int, complex]] = {}
        indices, multiples = [], []
        labels = self.masks if self.toggles is None else self.masks + 2 * self.toggles
        turns = np.zeros(len(self), int) if self.turns is None else self.turns
        senses = 1 - 2 * group_elements.flips(invariance)
        for index, (element, mask) in enumerate(zip(self.elements, labels, strict=True)):
            least = np.lexsort((element[invariance[:, -2]], element[invariance[:, 0]]))[0]
            key = (
                element[invariance[least]].tobytes(),
                mask.tobytes(),
                turns[index] * senses[least] % 12,
            )
            first, its_sign = firsts.setdefault(key, (index, signs[least]))
            indices.append(first)
            multiples.append(its_sign / signs[least])
        return np.array(indices), np.array(multiples)

    def reduced(self, invariance: np.ndarray, signs: np.ndarray | None = None) -> "Projector":
        """Return the projector with one term for each of the `cosets`, which is cheaper.

        The coefficients of a coset are added up, and cosets that cancel are dropped. So no term is
        left if the model's own symmetry rules out the sector.
        """
        signs = np.ones(len(invariance)) if signs is None else signs
        firsts, multiples = self.cosets(invariance, signs)
        terms = self.coefficients * (1 if self.learned else multiples)
        sums = np.zeros_like(terms)
        np.add.at(sums, firsts, terms)
        kept = np.abs(sums) > 1e-9
        return self._only(kept, coefficients=sums[kept] / np.abs(sums[kept]).max(initial=1e-9))

    def expanded(self, invariance: np.ndarray, signs: np.ndarray) -> "Projector":
        """Undo `reduced`: return the projector with each term's whole coset, for any model."""
        whole = self._only(np.repeat(np.arange(len(self)), len(invariance)))
        elements = self.elements[:, invariance].reshape(len(whole), -1)
        coefficients = np.outer(self.coefficients, np.conj(signs)).ravel()
        senses = 1 - 2 * group_elements.flips(invariance)
        turns = None if self.turns is None else np.outer(self.turns, senses).ravel() % 12
        return dataclasses.replace(whole, elements=elements, coefficients=coefficients, turns=turns)

    def within(self, members: np.ndarray, description: str) -> "Projector":
        """Return the projector with only the terms of the subgroup `members`, and no angles."""
        known = {member.tobytes() for member in members}
        kept = np.array([element.tobytes() in known for element in self.elements])
        return self._only(kept, description=description, angles=None)

    def record(self) -> dict[str, Any]:
        """Return the projector as JSON values, which `from_record` reads back.

        Each term is one string: its coefficient, spin flip, permutation, mask, and any toggles and
        turn. The angles are not stored.
        """
        terms = []
        for k, value in enumerate(self.coefficients.astype(complex).tolist()):
            element = self.elements[k]
            parts = [[value.real, value.imag], [int(group_elements.flips(element))], element[:-2]]
            parts += [np.flatnonzero(a[k]) for a in (self.masks, self.toggles) if a is not None]
            if self.turns is not None:
                parts += [[]] * (self.toggles is None) + [[self.turns[k]]]
            terms.append("|".join(" ".join(map(str, part)) for part in parts))
        return {
            "sector": self.description,
            "learned": self.learned,
            "real": self.real,
            "terms": terms,
        }

    @classmethod
    def from_record(cls, record: dict[str, Any]) -> "Projector":
        rows = [[part.split() for part in line.split("|")] for line in record["terms"]]
        values = np.array([complex(*map(float, row[0])) for row in rows])
        flips = np.array([row[1] == ["1"] for row in rows])
        elements = group_elements.of(np.array([row[2] for row in rows], int), flips)
        masks, toggles = np.zeros((2, *elements[:, 2:].shape), np.int8)
        for term, row in enumerate(rows):
            for array, sites in zip((masks, toggles), row[3:], strict=False):
                array[term, np.array(sites, int)] = 1
        values = values if values.imag.any() else values.real
        about = record["sector"], record["learned"], record["real"]
        turns = _unless_zero([int(*row[5]) if row[5:] else 0 for row in rows])
        return cls(elements, values, masks, *about, toggles=_unless_zero(toggles), turns=turns)

    @property
    def fingerprint(self) -> str:
        """Return a hash of the terms and of `learned` and `real`. The angles are no part of it."""
        values = np.round(self.coefficients.astype(complex) * np.pi, 9) + 0
        arrays = [self.elements, values, self.masks, np.array([self.learned, self.real])]
        arrays += [array for array in (self.toggles, self.turns) if array is not None]
        return hashlib.sha256(b"".join(a.tobytes() for a in arrays)).hexdigest()[:16]


def _unless_zero(numbers: Any) -> np.ndarray | None:
    """Return small whole numbers as an array, or None if none differs from 0."""
    return np.asarray(numbers, np.int8) if np.any(numbers) else None


def keeping_order(
    angles: np.ndarray, space: Space, invariance: np.ndarray, signs: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the symmetries that a model keeps once it has the phases of a classical order.

    `invariance` holds the model's own symmetries, and `signs` the factor that each gives it. The
    result is such a pair too: the elements that are left, and the phase that each gives ψ.
    """
    turns = _by_site(angles[None], invariance, group_elements.flips(invariance)[:, None]) - angles
    # Where the spins' sum is fixed, a turn of them all is a constant.
    uniform = turns[:, :1] if space.total is not None else 0
    kept = (np.abs(np.exp(1j * (turns - uniform)) - 1) < 1e-9).all(axis=1)
    phases = np.exp(1j * turns[kept] @ (space.probes(1)[0] - space.spin))
    return invariance[kept], signs[kept] * np.round(phases, 12)


def _by_site(phases: np.ndarray, elements: np.ndarray, flipped: np.ndarray) -> np.ndarray:
    """Return the phase angle that each element's term gains when a site's level rises by one.

    `phases` are those of the levels of its image. The shape is (elements, sites).
    """
    slots = np.argsort(elements[:, :-2], axis=1)
    return np.take_along_axis(phases, slots, axis=1) * (1 - 2 * flipped)
